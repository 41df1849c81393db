//! The adapter on libtorch. Each case runs on the CPU, and with `--ignored` on CUDA.

#[path = "../examples/train/model.rs"]
mod model;

use gpu_guard::{Check, Report, Rule, Size, Violation, guarded_test};
use gpu_guard_tch::{Error, try_watch, watch};
use support::child::in_child;
use support::verdict::*;
use support::{judge, live};
use tch::{Device, Kind, Tensor};

use model::Trainer;

macro_rules! on_each_device {
    ($($case:ident),* $(,)?) => {
        mod cpu {$(
            #[gpu_guard::guarded_test]
            fn $case() {
                super::$case(tch::Device::Cpu)
            }
        )*}
        #[cfg(feature = "cuda")]
        mod cuda {$(
            #[gpu_guard::guarded_test]
            #[ignore = "needs a GPU"]
            fn $case() {
                super::$case(tch::Device::Cuda(0))
            }
        )*}
    };
}

on_each_device![
    a_tensor_is_a_block_with_its_line,
    a_gradient_has_the_line_of_backward,
    a_kept_loss_leaks,
    inference_without_no_grad_leaks_its_graph,
    healthy_training_is_silent_and_unchanged,
    tensors_that_are_older_or_dropped_on_another_thread_do_no_harm,
];

fn place(device: Device) -> &'static str {
    if device.is_cuda() { "tch:0" } else { "tch:cpu" }
}

fn bytes(count: usize, device: Device) -> Tensor {
    Tensor::zeros([count as i64], (Kind::Uint8, device)) // blame: bytes
}

/// The one violation among the tensors. On CUDA, the pages that hold them may have another.
#[track_caller]
fn violation(report: &Report, device: Device) -> &Violation {
    let all = report.violations.iter();
    let found: Vec<_> = all
        .filter(|it| it.place.to_string() == place(device))
        .collect();
    assert_eq!(found.len(), 1, "{report}");
    found[0]
}

fn a_tensor_is_a_block_with_its_line(device: Device) {
    let _watches = [watch(device), watch(device)];
    let report = judge(Rule::Strict, 2, |_| drop(bytes(3 * MIB, device)));
    assert_verdict(violation(&report, device), Check::Allocation, 2, 3 * MIB);
    assert_blames(violation(&report, device), "bytes");
    assert_eq!(violation(&report, device).count, 1);
}

fn a_gradient_has_the_line_of_backward(device: Device) {
    let _watch = watch(device);
    let leaf = || Tensor::zeros([1 << 20], (Kind::Float, device)).set_requires_grad(true);
    let mut sums = [leaf(), leaf()].map(|it| it.sum(None)).into_iter();
    let report = judge(Rule::Strict, 2, |_| {
        sums.next().unwrap().backward(); // blame: backward
    });
    assert_verdict(violation(&report, device), Check::Allocation, 2, 4 * MIB);
    assert_blames(violation(&report, device), "backward");
}

fn a_kept_loss_leaks(device: Device) {
    let _watch = watch(device);
    let (mut trainer, mut total) = (Trainer::new(device, 64, 32), Tensor::from(0f32).to(device));
    let report = judge(Rule::NoLeak, 100, |_| {
        trainer.step();
        total = &total + trainer.loss();
    });
    assert_eq!(violation(&report, device).check, Check::Leak);
    assert_blames(violation(&report, device), "forward");
}

fn inference_without_no_grad_leaks_its_graph(device: Device) {
    let _watch = watch(device);
    let (trainer, mut outputs) = (Trainer::new(device, 256, 4), Vec::new());
    let mut infer = |_| outputs.push(trainer.logits());
    // The outputs alone come to 16 KB, which is under the threshold.
    assert_silent(&tch::no_grad(|| judge(Rule::NoLeak, 100, &mut infer)));
    let report = judge(Rule::NoLeak, 100, &mut infer);
    assert_eq!(violation(&report, device).check, Check::Leak);
    assert_blames(violation(&report, device), "forward");
}

fn healthy_training_is_silent_and_unchanged(device: Device) {
    let losses = || {
        tch::manual_seed(1);
        let mut trainer = Trainer::new(device, 64, 32);
        move || trainer.step()
    };
    let plain: Vec<f64> = std::iter::repeat_with(losses()).take(100).collect();
    let _watch = watch(device);
    let (mut step, mut watched) = (losses(), Vec::new());
    let report = judge(Rule::NoLeak, 100, |_| watched.push(step()));
    assert_silent(&report);
    // The first layer's gradient and its two moments are made in the first step.
    assert!(live(&report, place(device)) > Size::bytes(3 * 784 * 64 * 4));
    assert_eq!(watched, plain);
}

fn tensors_that_are_older_or_dropped_on_another_thread_do_no_harm(device: Device) {
    let mut older: Vec<_> = (0..40).map(|_| bytes(MIB, device)).collect();
    let _watch = watch(device);
    let report = judge(Rule::NoLeak, 40, |_| {
        let sent = (bytes(MIB, device), bytes(0, device), older.pop());
        std::thread::spawn(move || drop(sent)).join().unwrap();
    });
    assert_silent(&report);
    assert_eq!(live(&report, place(device)), Size::ZERO);
}

#[guarded_test]
fn a_watch_ends_when_it_is_dropped_and_can_start_again() {
    let sees_a_tensor = || {
        let report = judge(Rule::Strict, 2, |_| drop(bytes(MIB, Device::Cpu)));
        !report.violations.is_empty()
    };
    let other = gpu_guard::Tracker::new("other");
    other.host();
    drop(watch(Device::Cpu));
    assert!(!sees_a_tensor());
    let _watch = watch(Device::Cpu);
    assert!(sees_a_tensor());
}

#[test]
fn a_device_that_cannot_be_watched_is_an_error_that_says_what_to_change() {
    let error = try_watch(Device::Mps).err().unwrap();
    assert!(matches!(error, Error::Unsupported(Device::Mps)));
    let advice = match cfg!(feature = "cuda") {
        true => "cannot make a tensor on Cuda(99); check that the device exists",
        false => "turn on the feature `cuda`",
    };
    assert_says(&panic_of(|| watch(Device::Cuda(99))), &[advice]);
}

#[test]
fn with_the_guard_off_a_watch_touches_no_device() {
    let ran = in_child(&[("GPU_GUARD", "off")], || drop(watch(Device::Cuda(99))));
    assert!(ran.succeeded(), "{ran:?}");
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn another_cuda_allocator_fails_the_probe() {
    for variable in [
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
    ] {
        let ran = in_child(&[variable], || drop(watch(Device::Cuda(0))));
        assert_says(&ran.stderr, &["a probe tensor on Cuda(0) went unseen"]);
    }
}

fn train_with_no_marked_loop(keeps: bool) {
    let _watch = watch(Device::Cpu);
    let (mut trainer, mut losses) = (Trainer::new(Device::Cpu, 64, 32), Vec::new());
    for _ in 0..200 {
        trainer.step();
        losses.push(trainer.loss());
        losses.retain(|_| keeps);
    }
}

#[gpu_guard::no_leak]
#[test]
fn training_with_no_marked_loop_is_silent() {
    train_with_no_marked_loop(false);
}

#[gpu_guard::no_leak]
#[test]
#[should_panic(expected = "a second leaks on tch:cpu")]
fn a_kept_loss_leaks_with_no_marked_loop() {
    train_with_no_marked_loop(true);
}
