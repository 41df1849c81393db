//! libtorch beside `Heap`, which sees its memory only as a remainder.

#[path = "../examples/train/model.rs"]
mod model;

use gpu_guard::{Report, Rule};
use support::verdict::*;
use support::{alone, assert_asks_for_adapter, judge};
use tch::Device;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

fn train(has_adapter: bool, keeps: bool) -> Report {
    let _watch = has_adapter.then(|| gpu_guard_tch::watch(Device::Cpu));
    let (mut trainer, mut kept) = (model::Trainer::new(Device::Cpu, 64, 32), Vec::new());
    judge(Rule::NoLeak, 100, |_| {
        trainer.step();
        kept.extend(keeps.then(|| trainer.loss()));
    })
}

#[test]
fn kept_losses_fail_without_the_adapter_and_the_report_names_it() {
    alone(|| {
        assert_silent(&train(false, false));
        assert_asks_for_adapter(&train(false, true), "tch");
    });
}

#[test]
fn with_the_adapter_they_are_one_report() {
    alone(|| {
        assert_silent(&train(true, false));
        let report = train(true, true);
        assert_eq!(report.violations.len(), 1, "{report}");
        assert!(report.violations[0].location().is_some(), "{report}");
    });
}
