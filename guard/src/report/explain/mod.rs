//! From an alarm to a violation. Each check has a file with its blame and its wording, in which the
//! help follows from the evidence.

mod allocation;
mod evidence;
mod generation;
mod growth;
mod injected;
mod keepers;
mod leak;
mod library_cache;
mod objects;
mod peak;
mod remainder;
mod request;
mod spike;
#[cfg(test)]
mod tests;
mod warning;

pub(crate) use leak::{LeakingSite, possible_leak};
pub(crate) use warning::{NAMED_SITES, Warning};

use super::blame::{Blame, Inputs};
use super::sites::{SiteShare, Sites};
use super::{Site, Violation};
use crate::config::{Rules, Suppressions};
use crate::engine::{Alarm, Cause};
use crate::model::{Frame, Layer, Size, Symbols, size};
pub(crate) use evidence::GuardInfo;
use library_cache::GrowingCache;

/// A whole stack takes tens of kilobytes, so the sites after this many keep only the line to blame.
const MOST_STACKS: usize = 1000;

impl Blame {
    pub fn assign(
        alarm: &Alarm,
        sites: &Sites,
        rules: &Rules,
        (suppressions, guard): (&Suppressions, &GuardInfo),
        symbols: &dyn Symbols,
    ) -> Self {
        let inputs = &Inputs {
            place: alarm.place,
            sites,
            rules,
            suppressions,
            watched: &guard.watched,
            clock: guard.clock.as_ref(),
            is_librarys: &|site| objects::are_the_librarys(site, alarm.place, alarm.cause.check()),
        };
        match alarm.cause {
            Cause::Allocation { first, count, .. } => {
                allocation::blame(inputs, first, count, symbols)
            }
            Cause::Growth {
                excess,
                since,
                offset,
            } => {
                let cache = GrowingCache::find(alarm, inputs, symbols);
                growth::blame(inputs, cache, excess, since, offset)
            }
            Cause::Spike { rise, baseline } => spike::blame(inputs, rise, baseline),
            Cause::Peak { bytes, step, limit } => peak::blame(inputs, bytes, step, limit),
            Cause::Leak { span, of_total, .. } => leak::blame(inputs, span, of_total),
        }
    }
}

/// `room` gives what is free in the alarm's place, if that can be known.
pub(crate) fn violation(
    guard: &GuardInfo,
    alarm: &Alarm,
    blame: &Blame,
    room: impl Fn() -> Option<Size>,
) -> Violation {
    let mut violation = Violation {
        guard: guard.name.clone(),
        check: alarm.cause.check(),
        step: alarm.step.0,
        last_step: alarm.step.0,
        count: 1,
        place: alarm.place,
        bytes: blame.bytes,
        leak: None,
        message: String::new(),
        sites: blame.sites.iter().enumerate().map(site).collect(),
        keepers: Vec::new(),
        was_searched: false,
        warm_up: guard.warm_up.clone(),
        notes: blame.over_cap.clone(),
        help: Vec::new(),
        watched: guard.watched.clone(),
        threads: guard.threads,
    };
    if let Some(wording) = &blame.wording {
        wording(&mut violation, blame, &room);
    }
    if !alarm.place.is_remainder() {
        violation.provenance(blame.sites.first());
    }
    if violation.leak.is_some() {
        violation.divide_device(guard);
    }
    // The last verdict on a leak may rest on an earlier window than the latest.
    let window = guard.window.map(|latest| match alarm.cause {
        Cause::Leak { span, .. } => Some(span.first_step()),
        _ => latest,
    });
    match window {
        Some(Some(start)) if alarm.place.is_from_driver() => violation.notes.push(format!(
            "the driver's total was rising, so stacks were taken from step {}; it began earlier",
            start.0
        )),
        Some(_) if alarm.place.layer == Layer::Counters => violation.help.push(
            "`watch = \"adaptive\"` names a line only for growth that goes on; `GPU_GUARD_WATCH=auto` \
             takes a stack for every block"
                .to_owned(),
        ),
        _ => {}
    }
    if guard.is_injected {
        violation.advise_without_a_rebuild(guard);
    }
    violation
}

/// `rank` is its position among the violation's sites.
fn site((rank, share): (usize, &SiteShare)) -> Site {
    let workers = share.usage.workers.values.iter();
    Site {
        bytes: size(share.share),
        blocks: share.blocks,
        threads: workers.map(ToString::to_string).collect(),
        labels: share.usage.labels.values.clone(),
        frames: match rank < MOST_STACKS {
            true => share.frames.to_vec(),
            false => Vec::from_iter(Frame::to_blame(&share.frames).cloned()),
        },
        source: None,
    }
}
