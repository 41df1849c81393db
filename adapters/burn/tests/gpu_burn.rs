//! The adapter on burn with fusion: on wgpu, or with `--features classifier/cuda` on CUDA with autotune.

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::prelude::*;
use burn::train::metric::LossMetric;
use burn::train::{
    ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
};
use classifier::{Mlp, Trainer};
use gpu_guard::{Check, Layer, Report, Rule, Violation, guarded, guarded_test, steady_state};
use gpu_guard_burn::watch;
use support::child::in_child;
use support::judge;
use support::verdict::*;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

/// Small, and the same in each test, since autotune's results are kept on disk by shape.
const BATCH: usize = 32;
const WIDTH: usize = 32;

#[track_caller]
fn violation_in_the_pool(report: &Report) -> &Violation {
    let mut all = report.violations.iter();
    let found = all.find(|it| matches!(it.place.layer, Layer::Gauge(_)));
    found.unwrap_or_else(|| panic!("{report}"))
}

#[guarded_test]
fn healthy_training_is_silent() {
    let device = classifier::device();
    let _watch = watch!(&device);
    let mut trainer = Trainer::new(BATCH, WIDTH, &device);
    let report = judge(Rule::NoLeak, 60, |_| _ = trainer.step());
    assert_silent(&report);
    assert_says(&report, &["the gauge `burn's device pools`"]);
}

#[guarded_test]
fn a_tensor_that_fusion_has_only_queued_counts_in_its_own_step() {
    let device = classifier::device();
    let _watch = watch!(&device);
    let mut kept = Vec::new();
    let report = judge(Rule::NoGrowth, 10, |step| {
        let tensor = || Tensor::<1>::ones([MIB / 2], &device);
        match step {
            5 => kept.push(gpu_guard::allow("a cache", tensor)),
            10 => kept.push(tensor()),
            _ => drop(tensor()),
        }
    });
    assert_verdict(violation_in_the_pool(&report), Check::Growth, 10, 2 * MIB);
}

#[test]
fn a_kept_loss_leaks_and_its_keeper_leads_the_report_beside_a_growing_log() {
    let ran = in_child(&[("GPU_GUARD_KEEPERS", "1")], || {
        let device = classifier::device();
        let _watch = watch!(&device);
        let mut trainer = Trainer::new(BATCH, WIDTH, &device);
        let (mut losses, mut log) = (Vec::new(), Vec::new());
        let report = judge(Rule::NoLeak, 75, |step| {
            log.push(format!("step {step}: loss {}", trainer.step()));
            losses.push(trainer.loss());
        });
        let leak = violation_in_the_pool(&report);
        assert_eq!(leak.check, Check::Leak);
        println!("{leak}");
    });
    assert!(ran.succeeded(), "{}", ran.stderr);
    let first_quoted_line = ran.stdout.lines().find(|line| line.contains(" | "));
    let leads_with_the_push = first_quoted_line.is_some_and(|line| line.contains("losses.push("));
    assert!(leads_with_the_push, "{}", ran.stdout);
}

type Batch = (Tensor<2>, Tensor<1, Int>);

struct Noise;

impl Batcher<(), Batch> for Noise {
    fn batch(&self, items: Vec<()>, device: &Device) -> Batch {
        classifier::noise([items.len(), WIDTH], device)
    }
}

#[derive(Module, Debug)]
struct Model {
    mlp: Mlp,
}

impl Model {
    fn classify(&self, (inputs, labels): Batch) -> ClassificationOutput {
        let logits = self.mlp.logits(inputs);
        let loss = classifier::cross_entropy(logits.clone(), labels.clone());
        ClassificationOutput::new(loss, logits, labels)
    }
}

impl TrainStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    #[steady_state(rule = "no_leak")]
    fn step(&self, batch: Self::Input) -> TrainOutput<Self::Output> {
        let output = self.classify(batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

impl InferenceStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Self::Input) -> Self::Output {
        self.classify(batch)
    }
}

#[guarded]
fn learn(folder: &std::path::Path) {
    let device = classifier::device();
    let _watch = watch!(&device);
    let items = |batches| InMemDataset::new(vec![(); batches * BATCH]);
    let training = DataLoaderBuilder::new(Noise)
        .set_device(device.clone())
        .batch_size(BATCH)
        .build(items(15));
    let validation = DataLoaderBuilder::new(Noise)
        .set_device(device.clone())
        .batch_size(BATCH)
        .build(items(5));
    let mlp = Mlp::new(WIDTH, &device);
    let optimizer = burn::optim::AdamWConfig::new().init();
    SupervisedTraining::new(folder, training, validation)
        .metric_train_numeric(LossMetric::new())
        .metric_valid_numeric(LossMetric::new())
        .num_epochs(4)
        .launch(Learner::new(Model { mlp }, optimizer, 1e-3));
}

#[guarded_test]
fn a_learner_with_validation_is_silent() {
    let folder = tempfile::tempdir().unwrap();
    let report = report_of(|| learn(folder.path()));
    assert_silent(&report);
    assert_eq!(report.steps, 60);
    assert_says(&report, &["the gauge `burn's device pools`"]);
}

fn train_with_no_marked_loop(keeps: bool) {
    let device = classifier::device();
    let _watch = watch!(&device);
    let (mut trainer, mut losses) = (Trainer::new(BATCH, WIDTH, &device), Vec::new());
    for _ in 0..100 {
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
#[should_panic(expected = "burn's device pools")]
fn a_kept_loss_leaks_with_no_marked_loop() {
    train_with_no_marked_loop(true);
}
