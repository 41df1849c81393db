//! The adapter on ONNX Runtime's CPU provider.

#[path = "../examples/serve/model.rs"]
mod model;

use gpu_guard::{Check, Rule, Size, guarded_test};
use gpu_guard_ort::{session_builder, watch_cuda};
use ort::environment::Environment;
use ort::inputs;
use ort::value::Tensor;
use support::child::in_child;
use support::verdict::*;
use support::{judge, live};

use model::{network, request};

fn environment() -> Environment {
    ort::init().with_telemetry(false).build().unwrap()
}

#[guarded_test]
fn a_kept_output_leaks_at_the_run_that_made_it() {
    let environment = environment();
    let session = || network(session_builder(&environment).unwrap()).unwrap();
    let (mut first, mut second, mut kept) = (session(), session(), Vec::new());
    let report = judge(Rule::NoLeak, 100, |step| {
        drop(first.run(inputs![request(step)]).unwrap());
        let mut outputs = second.run(inputs![request(step)]).unwrap(); // blame: run
        kept.push(outputs.remove("y").unwrap());
    });
    let [leak] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_eq!((leak.check, leak.sites.len()), (Check::Leak, 1), "{leak}");
    assert_blames(leak, "run");
    let sizes = kept.iter().map(|it| it.shape().num_elements() as u64 * 4);
    assert_eq!(live(&report, "ort:cpu"), Size::bytes(sizes.sum()));

    // An output may outlive its session and its environment.
    drop((first, second, environment));
    assert_eq!(kept[0].try_extract_tensor::<f32>().unwrap().1[0], 1.);
}

#[guarded_test]
fn a_server_with_varying_shapes_is_silent_and_right() {
    let mut session = network(session_builder(&environment()).unwrap()).unwrap();
    let report = judge(Rule::NoLeak, 500, |step| {
        let outputs = session.run(inputs![request(step)]).unwrap();
        let (_, numbers) = outputs[0].try_extract_tensor::<f32>().unwrap();
        assert!(numbers.iter().all(|&it| it == 1.));
    });
    assert_silent(&report);
    assert_eq!(live(&report, "ort:cpu"), Size::ZERO);
}

#[test]
fn running_out_of_memory_is_still_an_error_of_the_run() {
    let ran = in_child(&[], || {
        let builder = session_builder(&environment()).unwrap();
        let outer_sum: [(_, &[_], _); _] = [("Transpose", &["x"], "t"), ("Add", &["x", "t"], "y")];
        let mut session = model::session(builder, &outer_sum).unwrap();
        let column = |rows| inputs![Tensor::from_array(([rows, 1], vec![0f32; rows])).unwrap()];
        // The sum would take 256 TiB, which is more than a process can address.
        let error = session.run(column(1 << 23)).err().unwrap();
        assert_says(&error, &["Failed to allocate"]);
        assert!(session.run(column(2)).is_ok());
    });
    assert!(ran.succeeded(), "{ran:?}");
}

#[test]
fn a_session_that_is_not_on_cuda_is_an_error_that_says_what_to_change() {
    let ran = in_child(&[], || {
        let session = network(session_builder(&environment()).unwrap()).unwrap();
        let error = watch_cuda(&session, 0).err().unwrap();
        assert_says(&error, &["on cuda:0", "give the session the CUDA provider"]);
    });
    assert!(ran.succeeded(), "{ran:?}");
}

#[test]
fn with_the_guard_off_a_session_is_a_plain_one() {
    let ran = in_child(&[("GPU_GUARD", "off")], || {
        let mut session = network(session_builder(&environment()).unwrap()).unwrap();
        assert!(watch_cuda(&session, 0).is_ok());
        // Only a session's own arena can be shrunk.
        let mut options = ort::session::RunOptions::new().unwrap();
        options
            .set("memory.enable_memory_arena_shrinkage", "cpu:0")
            .unwrap();
        session
            .run_with_options(inputs![request(1)], &options)
            .unwrap();
    });
    assert!(ran.succeeded(), "{ran:?}");
}

/// Those of a library that builds its own session, with fastembed's methods.
#[derive(Default)]
struct Options(Option<Environment>, Vec<(String, String)>);

impl Options {
    fn with_environment(self, environment: Environment) -> Self {
        Self(Some(environment), self.1)
    }

    fn with_session_config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.1.push((key.into(), value.into()));
        self
    }

    fn build(self) -> ort::session::Session {
        let mut builder = ort::session::Session::builder(&self.0.unwrap()).unwrap();
        for (key, value) in self.1 {
            builder = builder.with_config_entry(key, value).unwrap();
        }
        network(builder).unwrap()
    }
}

#[guarded_test]
fn a_session_that_a_library_builds_is_watched() {
    let options = gpu_guard_ort::watch!(Options::default(), &environment()).unwrap();
    let (mut session, mut kept) = (options.build(), Vec::new());
    let report = judge(Rule::NoLeak, 100, |step| {
        let mut outputs = session.run(inputs![request(step)]).unwrap(); // blame: library
        kept.push(outputs.remove("y").unwrap());
    });
    assert_eq!(report.violations[0].place.to_string(), "ort:cpu");
    assert_blames(&report.violations[0], "library");
}
