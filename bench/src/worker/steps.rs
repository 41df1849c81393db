//! The jobs whose steps do nothing.

use std::hint::black_box;

use gpu_guard::alloc::Host;
use gpu_guard::{Guard, Source, Watch, guarded, steady_state};

use super::{ensure_judged, gpu, serve_turns, time};
use crate::protocol::{Form, Mode, Outcome, failed};

/// Enough to hide the start of a loop's guard, and few enough to fit in a time slice.
const STEPS: usize = 4000;

#[steady_state]
fn annotated_function(step: usize) {
    black_box(step);
}

#[guarded]
fn annotated_loop() {
    #[steady_state]
    for step in 0..STEPS {
        black_box(step);
    }
}

fn bare_step(step: usize) {
    black_box(step);
}

pub fn empty_step(form: Form) -> Outcome {
    // Something to watch.
    let _host = Host::new();
    let serve = |steps: &dyn Fn()| {
        serve_turns("", |mode| {
            time(STEPS, || {
                match mode {
                    Mode::Bare => (0..STEPS).for_each(bare_step),
                    Mode::Watched => steps(),
                }
                Ok(())
            })
        })
    };
    let with_guard = |watch, source| {
        let guard = Guard::builder().watch(watch).build();
        serve(&|| (0..STEPS).for_each(|step| guard.step(|| bare_step(step))))?;
        ensure_judged(&guard.finish(), |watched| *watched == source)
    };
    let with_attribute = |steps| {
        let (served, reports) = gpu_guard::collect(|| serve(steps));
        served?;
        ensure_judged(&reports.last().cloned().unwrap_or_default(), |_| true)
    };
    match form {
        Form::Closure => with_guard(Watch::Auto, Source::Allocators),
        Form::Function => with_attribute(&|| (0..STEPS).for_each(annotated_function)),
        Form::Loop => with_attribute(&annotated_loop),
        Form::Counters => {
            let stream = gpu::context()?.default_stream();
            let _in_the_pool = stream.alloc_zeros::<u8>(1 << 20).map_err(failed)?;
            with_guard(Watch::Counters, Source::Counters)
        }
    }
}
