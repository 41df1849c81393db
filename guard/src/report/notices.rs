//! The words of notices and advice.

use std::fmt::Display;

use super::text::plural;
use super::{Notice, NoticeKind};
use crate::engine::Judge;
use crate::model::{Block, Exemption, Frame, Place, Rule, Size, Source, Symbols, Worker};

impl NoticeKind {
    pub(crate) fn saying(self, message: String) -> Notice {
        Notice {
            kind: self,
            message,
        }
    }
}

pub(crate) fn no_steady_step(name: &str, judge: &Judge) -> Notice {
    if judge.rules().finds_steps {
        return NoticeKind::NoSteadyStep.saying(format!(
            "`{name}` judged nothing: the program did too little work after its set-up. Have it repeat \
             its work for a second or more, and at least 20 times"
        ));
    }
    let ran = plural(judge.ended_steps(), "step");
    let first = judge.unjudged_steps().saturating_add(1);
    if judge.ended_steps() >= first {
        return NoticeKind::NoSteadyStep.saying(format!(
            "`{name}` judged nothing: it ran {ran}, but each began before the warm-up had ended. Let the \
             first steps end before you start the others"
        ));
    }
    let remedy = match judge.ended_steps() {
        0 => "Run its steps to their end, outside `allow`",
        1 => {
            "If the attribute is on a function that holds the whole loop, move it to the loop and put \
             `#[guarded]` on the function; otherwise run more steps"
        }
        _ if judge.rules().rule == Rule::NoLeak => {
            "That is too few to tell a leak from set-up. Run more steps, or put all the epochs inside \
             the one `#[guarded]` call that holds the loop"
        }
        _ if judge.rules().rule == Rule::NoGrowth && first == 3 => "Run at least 3 steps",
        _ => "Run more steps, or shorten the warm-up",
    };
    NoticeKind::NoSteadyStep.saying(format!(
        "`{name}` judged nothing: it ran {ran}, and judging starts at step {first}. {remedy}"
    ))
}

pub(crate) fn unused_warm_up(name: &str) -> Notice {
    NoticeKind::NoSteadyStep.saying(format!(
        "nothing was judged after the warm-up `{name}`. Run a `#[steady_state]` function or loop after \
         it, in the same `#[guarded]` call or on the same thread"
    ))
}

pub(crate) fn no_guard(test: &str) -> Notice {
    NoticeKind::NoSteadyStep.saying(format!(
        "`{test}` judged nothing: no guard ran in it. Put `#[steady_state]` on its loop or on the step \
         function that it calls"
    ))
}

/// `cuda` says why the driver shows nothing.
pub(crate) fn nothing_watched(name: &str, cuda: &str) -> Notice {
    NoticeKind::NothingWatched.saying(format!(
        "`{name}` had nothing to watch: {cuda}, and no other source sees the memory that it judges. To \
         judge a CPU run, add `#[global_allocator] static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();`"
    ))
}

/// " at FILE:LINE", where a block's stack has a line of the user's.
fn at_line(block: &Block, symbols: &dyn Symbols) -> String {
    let frames = symbols.frames(block.stack);
    let line = Frame::to_blame(&frames).map(|it| format!(" at {it}"));
    line.unwrap_or_default()
}

pub(crate) fn unjudged_thread(
    name: &str,
    thread: &Worker,
    block: &Block,
    symbols: &dyn Symbols,
) -> Notice {
    let (Block { size, place, .. }, at) = (block, at_line(block, symbols));
    NoticeKind::UnjudgedThread.saying(format!(
        "thread `{thread}` allocated {size} on {place}{at} during a step of `{name}`, which does not judge \
         it. If it works for the step, adopt it with `gpu_guard::Adopter`, or use `#[guarded_test]` or \
         `threads = \"all\"`; if not, `threads = \"current\"` silences this"
    ))
}

pub(crate) fn gaining_thread(
    thread: &Worker,
    block: &Block,
    held: Size,
    symbols: &dyn Symbols,
) -> Notice {
    let (place, at) = (block.place, at_line(block, symbols));
    NoticeKind::UnjudgedThread.saying(format!(
        "thread `{thread}` keeps gaining on {place}{at}, by {held} when this was noticed. No guard judges \
         it, since other tests may share this process. Use `#[guarded_test]` or nextest to have it judged"
    ))
}

/// `remedy` is the notice that says why.
pub(crate) fn cannot_judge(name: &str, rule: Rule, remedy: &Notice) -> String {
    format!(
        "`{name}` cannot apply `{rule}` to the GPU, so it fails rather than pass blind. {}. \
         To accept what the counters show, write `watch = \"counters\"` or set `GPU_GUARD_WATCH=counters`",
        remedy.message
    )
}

pub(crate) fn no_cupti(why: &impl Display) -> Notice {
    NoticeKind::NoCupti.saying(format!(
        "{why}. Until then only the counters of the driver's pool are watched. They show growth and \
         spikes of `cuMemAllocAsync` memory, but no backtraces, no single allocations for `strict`, and \
         no `cuMemAlloc`, pinned or managed memory"
    ))
}

pub(crate) fn shared_counters(name: &str) -> Notice {
    NoticeKind::NoCupti.saying(format!(
        "`{name}` does not judge the driver: without CUPTI there is one total for the process, and other \
         guards or tasks run beside this one. Use `#[guarded_test]`, or `threads = \"all\"` to judge that total"
    ))
}

pub(crate) fn blind_counters(name: &str) -> Notice {
    NoticeKind::NoCupti.saying(format!(
        "`{name}` is blind to the GPU: it watches the counters of the driver's pool, and the program \
         has taken nothing from that pool. Memory from `cuMemAlloc` or `cudaMalloc`, and any on a device \
         that has no pool, is seen only through CUPTI, with `watch = \"auto\"`"
    ))
}

pub(crate) fn unused_suppression(entry: &impl Display) -> Notice {
    NoticeKind::UnusedSuppression.saying(format!(
        "{entry} excused nothing. Remove it, or check its pattern against a report's frames"
    ))
}

pub(crate) fn over_allowance(name: &str, exemption: &Exemption, place: Place) -> Notice {
    NoticeKind::OverAllowance.saying(format!(
        "what `{}` holds on {place} has reached the {} of its `allow_up_to`, so `{name}` judges \
         its further blocks like any others",
        exemption.reason,
        exemption.limit.unwrap_or_default()
    ))
}

pub(crate) fn hook_panicked(name: &str, gauge: Option<Source>) -> Notice {
    let hook = gauge.map_or("a flush".to_owned(), |gauge| gauge.to_string());
    let message = format!("{hook} panicked, so `{name}` carries on without it");
    NoticeKind::Panicked.saying(message)
}

pub(crate) fn tracker_replaced(name: &str, tracker: &str) -> Notice {
    NoticeKind::TrackerReplaced.saying(format!(
        "the tracker `{tracker}` was dropped and made anew while `{name}` ran, so what it held by then \
         counts as freed. Make it, or its adapter's `watch`, once, outside all the loops"
    ))
}

/// `is_off` says that the framework has been told to use no pool.
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) fn pool_of_tensors(framework: &str, is_off: bool) -> Notice {
    NoticeKind::PooledTensors.saying(match is_off {
        true => format!(
            "{framework} would take most of the card as a pool, and the guard would see the pool and not each \
             tensor. So it ran with `XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async`, which takes each from the driver"
        ),
        false => format!(
            "{framework} keeps its tensors in a pool of its own, so the guard sees the pool and not each tensor. A \
             leak shows only once it has made the pool grow several times"
        ),
    })
}

pub(crate) fn lost_event() -> Notice {
    let message = "a fault in gpu-guard itself lost an allocation or a free, so this verdict may be \
        wrong. Please report it, with the panic message that was printed";
    NoticeKind::Panicked.saying(message.to_owned())
}

pub(crate) fn refills(place: Place) -> String {
    format!(
        "the driver's pool on {place} hands its memory back at each synchronisation and refills in the \
         next step, which is slow. Reuse the buffers, or have the pool keep freed memory with \
         `gpu_guard::alloc::Budget`"
    )
}
