//! The words of a violation. The help follows from the evidence.

mod allocation;
mod evidence;
mod growth;
mod keepers;
mod leak;
mod peak;
#[cfg(test)]
mod tests;

pub(crate) use leak::possible_leak;

use super::blame::Blame;
use super::sites::SiteShare;
use super::{Site, Violation};
use crate::engine::{Alarm, Cause};
use crate::model::{Frame, Layer, Memory, Place, Reach, Rule, Size, Source, StepId, size};

/// A whole stack takes tens of kilobytes, so the sites after this many keep only the line to blame.
const MOST_STACKS: usize = 1000;

/// What a violation says about its guard, whatever the alarm.
pub(crate) struct GuardInfo {
    pub name: String,
    pub rule: Rule,
    /// The warm-up in a few words.
    pub warm_up: String,
    pub watched: Vec<Source>,
    pub threads: Reach,
    /// Under `watch = "adaptive"`, the step from which stacks were last taken, if any.
    pub window: Option<Option<StepId>>,
}

/// `room` gives what is free in the alarm's place, if that can be known.
pub(crate) fn violation(
    guard: &GuardInfo,
    alarm: &Alarm,
    blame: &Blame,
    room: impl FnOnce() -> Option<Size>,
) -> Violation {
    let Alarm {
        step, place, cause, ..
    } = *alarm;
    let bytes = blame.bytes(alarm);
    let at = whereabouts(place, &guard.watched);
    let (count, message) = match cause {
        Cause::Allocation { count, .. } => (count, format!("{bytes} allocated {at}")),
        Cause::Growth { .. } if place.counts_graphs() => (
            1,
            format!("{} more CUDA graphs are alive {at}", bytes.get()),
        ),
        Cause::Growth { .. } => (1, format!("memory grew by {bytes} {at}")),
        Cause::Spike { .. } => (1, format!("memory spiked by {bytes} {at}")),
        Cause::Leak { .. } | Cause::Peak { .. } => (1, String::new()),
    };
    let sites = blame.sites.iter().enumerate();
    let mut violation = Violation {
        guard: guard.name.clone(),
        check: cause.check(),
        step: step.0,
        last_step: step.0,
        count,
        place,
        bytes,
        leak: None,
        message: format!("{message} in steady state"),
        sites: sites
            .map(|(rank, share)| site(share, rank, cause))
            .collect(),
        keepers: Vec::new(),
        was_searched: false,
        warm_up: guard.warm_up.clone(),
        notes: blame.over_cap.clone(),
        help: Vec::new(),
        watched: guard.watched.clone(),
        threads: guard.threads,
    };
    let top = blame.sites.first();
    let usage = top.map(|top| &top.usage);
    match cause {
        Cause::Allocation { first, .. } => {
            violation.explain_allocation(&first, top, &blame.same_line)
        }
        Cause::Growth { since, .. } => {
            violation.explain_growth(since, usage, &blame.same_line);
            if guard.rule == Rule::NoGrowth && !place.counts_graphs() {
                violation.offer_no_leak();
            }
        }
        Cause::Spike { rise, baseline } => {
            violation.explain_spike(rise, baseline, usage, &blame.same_line)
        }
        Cause::Peak { step, limit, .. } => violation.explain_peak(&at, step, limit, blame),
        Cause::Leak { .. } => {
            violation.explain_leak(&at, blame.leaks(alarm).collect(), usage, room())
        }
    }
    violation.provenance(top);
    match guard.window {
        Some(Some(start)) if place.is_drivers() => violation.notes.push(format!(
            "the driver's total was rising, so stacks were taken from step {}; it began earlier",
            start.0
        )),
        Some(_) if place.layer == Layer::Counters => violation.help.push(
            "`watch = \"adaptive\"` names a line only for growth that goes on; `GPU_GUARD_WATCH=auto` \
             takes a stack for every block"
                .to_owned(),
        ),
        _ => {}
    }
    violation
}

fn whereabouts(place: Place, watched: &[Source]) -> String {
    match place.layer {
        Layer::Gauge(number) => {
            let mut gauges = watched
                .iter()
                .filter(|source| matches!(source, Source::Gauge { .. }));
            gauges
                .nth(number.into())
                .map_or("in a gauge".to_owned(), |gauge| format!("in {gauge}"))
        }
        Layer::Lent | Layer::Counters => format!("in {place}"),
        Layer::Tracker(_) => format!("on {place}"),
        _ if matches!(place.memory, Memory::Pinned | Memory::Managed) => format!("in {place}"),
        _ => format!("on {}", place.at(Layer::Held)),
    }
}

/// `rank` is its position among the violation's sites.
fn site(share: &SiteShare, rank: usize, cause: Cause) -> Site {
    let site = &share.usage;
    Site {
        bytes: size(share.share),
        blocks: match cause {
            Cause::Allocation { .. } => 1,
            Cause::Growth { .. } => site.live.blocks.saturating_sub(site.baseline.blocks),
            Cause::Spike { .. } => site.at_peak.blocks.saturating_sub(site.at_start.blocks),
            Cause::Peak { .. } => site.at_new_peak.blocks,
            Cause::Leak { .. } => share.leak.map_or(0, |gain| gain.blocks),
        },
        threads: site
            .workers
            .values
            .iter()
            .map(ToString::to_string)
            .collect(),
        labels: site.labels.values.clone(),
        frames: match rank < MOST_STACKS {
            true => share.frames.to_vec(),
            false => Frame::to_blame(&share.frames)
                .into_iter()
                .cloned()
                .collect(),
        },
        source: None,
    }
}
