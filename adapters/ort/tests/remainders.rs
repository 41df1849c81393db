//! ONNX Runtime beside `Heap`, which sees its memory only as a remainder.

#[path = "../examples/serve/model.rs"]
mod model;

use gpu_guard::{Report, Rule};
use ort::inputs;
use ort::session::Session;
use support::verdict::*;
use support::{alone, assert_asks_for_adapter, judge};

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

/// The reports of a healthy run, and of one that keeps its outputs.
fn serve(has_adapter: bool) -> [Report; 2] {
    let environment = ort::init().with_telemetry(false).build().unwrap();
    let builder = match has_adapter {
        true => gpu_guard_ort::session_builder(&environment).unwrap(),
        false => Session::builder(&environment).unwrap(),
    };
    let (mut session, mut kept) = (model::network(builder).unwrap(), Vec::new());
    [false, true].map(|keeps| {
        judge(Rule::NoLeak, 300, |step| {
            let mut outputs = session.run(inputs![model::request(step)]).unwrap(); // blame: run
            kept.extend(outputs.remove("y").filter(|_| keeps));
        })
    })
}

#[test]
fn kept_outputs_fail_without_the_adapter_and_the_report_names_it() {
    alone(|| {
        let [healthy, leaking] = serve(false);
        assert_silent(&healthy);
        assert_asks_for_adapter(&leaking, "ort");
    });
}

#[test]
fn with_the_adapter_they_are_one_report_at_their_line() {
    alone(|| {
        let [healthy, report] = serve(true);
        assert_silent(&healthy);
        assert_eq!(report.violations.len(), 1, "{report}");
        assert_blames(&report.violations[0], "run");
    });
}
