//! The adapter on ONNX Runtime's CUDA provider. `ORT_DYLIB_PATH` must name a build that has it.

#[path = "../examples/serve/model.rs"]
mod model;

use gpu_guard::{Check, Layer, Rule, guarded_test};
use gpu_guard_ort::{Watch, session_builder, watch_cuda};
use ort::inputs;
use ort::memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType};
use ort::session::Session;
use ort::value::DynValue;
use support::child::in_child;
use support::judge;
use support::verdict::*;

use model::{network, request};

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

fn on_cuda() -> (Session, Watch) {
    let environment = ort::init().with_telemetry(false).build().unwrap();
    let cuda = ort::ep::CUDA::default().build().error_on_failure();
    let builder = session_builder(&environment).unwrap();
    let session = network(builder.with_execution_providers([cuda]).unwrap()).unwrap();
    let watch = watch_cuda(&session, 0).unwrap();
    (session, watch)
}

/// Runs a request, and leaves its output on the GPU.
fn run_bound(session: &mut Session, step: u64) -> DynValue {
    let (kind, memory) = (AllocatorType::Device, MemoryType::Default);
    let device = MemoryInfo::new(AllocationDevice::CUDA, 0, kind, memory).unwrap();
    let mut binding = session.create_binding().unwrap();
    binding.bind_input("x", &request(step)).unwrap();
    binding.bind_output_to_device("y", &device).unwrap();
    let mut outputs = session.run_binding(&binding).unwrap();
    outputs.remove("y").unwrap()
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_server_with_varying_shapes_is_silent_and_right() {
    let (mut session, _watch) = on_cuda();
    let report = judge(Rule::NoLeak, 500, |step| {
        drop(run_bound(&mut session, step));
        let outputs = session.run(inputs![request(step)]).unwrap();
        let (_, numbers) = outputs[0].try_extract_tensor::<f32>().unwrap();
        assert!(numbers.iter().all(|&it| it == 1.));
    });
    assert_silent(&report);
    assert_says(&report, &["ONNX Runtime's arena on cuda:0"]);
}

#[guarded_test]
#[ignore = "needs a GPU"]
fn a_kept_output_leaks_at_the_run_that_made_it() {
    let ((mut session, _watch), mut kept) = (on_cuda(), Vec::new());
    let report = judge(Rule::NoLeak, 100, |step| {
        let mut outputs = session.run(inputs![request(step)]).unwrap(); // blame: run
        kept.push(outputs.remove("y").unwrap());
    });
    let mut leaks = report.violations.iter();
    let leak = leaks.find(|it| it.place.to_string() == "ort:cpu");
    assert_blames(leak.unwrap_or_else(|| panic!("{report}")), "run");
}

#[test]
#[ignore = "needs a GPU"]
fn an_output_that_is_kept_on_the_gpu_leaks_and_its_keeper_leads_the_report() {
    let ran = in_child(&[("GPU_GUARD_KEEPERS", "1")], || {
        let ((mut session, _watch), mut kept) = (on_cuda(), Vec::new());
        let report = judge(Rule::NoLeak, 100, |step| {
            kept.push(run_bound(&mut session, step));
        });
        let mut all = report.violations.iter();
        let leak = all.find(|it| matches!(it.place.layer, Layer::Gauge(_)));
        let leak = leak.unwrap_or_else(|| panic!("{report}"));
        assert_eq!(leak.check, Check::Leak);
        let keeper = leak.keepers.first().and_then(|it| it.source.as_deref());
        assert!(keeper.is_some_and(|it| it.contains("kept.push(")), "{leak}");
    });
    assert!(ran.succeeded(), "{}", ran.stderr);
}
