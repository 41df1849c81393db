//! What the wording of every check can say of a site.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::engine::{FirstFew, StackUsage};
use crate::model::frameworks::Fact;
use crate::model::{
    Clock, DeviceUsage, Frame, Layer, Memory, Place, Reach, Size, Source, StepId, framework_facts,
};
use crate::report::Violation;
use crate::report::sites::SiteShare;
use crate::report::text::list;

pub(super) const IF_BOUNDED: &str = "nothing can tell a leak from a cache that is still filling: if this has a \
    bound, wrap it in `gpu_guard::allow_up_to(reason, size, || …)`";

pub(super) const LOOK_FOR_A_COLLECTION: &str =
    "look for a collection that is added to and never cleared";

pub(super) const FOR_LINES: &str = "for files and lines, set `debug = \"line-tables-only\"` and `strip = false` in the Cargo profile";

pub(super) const NO_BACKTRACE: &str = "there is no backtrace and no user frame";

/// What a violation says about its guard, whatever the alarm.
#[derive(Default)]
pub(crate) struct GuardInfo {
    pub name: String,
    /// The warm-up in a few words.
    pub warm_up: String,
    pub watched: Vec<Source>,
    pub threads: Reach,
    pub devices: Vec<DeviceUsage>,
    pub is_injected: bool,
    pub clock: Option<Clock>,
    /// Under `watch = "adaptive"`, the step from which stacks were last taken, if any.
    pub window: Option<Option<StepId>>,
}

impl GuardInfo {
    /// What excuses growth that has a bound.
    pub(super) fn excuse(&self) -> &'static str {
        match self.is_injected {
            true => "an entry in the file that `GPU_GUARD_SUPPRESSIONS` names",
            false => "`gpu_guard::allow_up_to`",
        }
    }
}

pub(super) fn gauge_of(place: Place, watched: &[Source]) -> Option<&Source> {
    let Layer::Gauge(number) = place.layer else {
        return None;
    };
    let mut gauges = watched
        .iter()
        .filter(|it| matches!(it, Source::Gauge { .. }));
    gauges.nth(number.into())
}

/// A place with its preposition, as in `on cuda:0`.
pub(super) fn whereabouts(place: Place, watched: &[Source]) -> String {
    match place.layer {
        Layer::Gauge(_) => {
            gauge_of(place, watched).map_or("in a gauge".to_owned(), |gauge| format!("in {gauge}"))
        }
        Layer::Lent | Layer::Counters => format!("in {place}"),
        Layer::PoolReserve => format!("in {}", place.at(Layer::Counters)),
        _ if place.is_remainder() => format!("in {place}"),
        Layer::Tracker(_) => format!("on {place}"),
        _ if matches!(place.memory, Memory::Pinned | Memory::Managed) => format!("in {place}"),
        _ => format!("on {}", place.at(Layer::Held)),
    }
}

pub(super) fn sizes(sizes: &FirstFew<Size>) -> String {
    let mut values = sizes.values.clone();
    values.sort();
    some_of(
        values.iter().map(Size::to_string),
        sizes.more,
        "other sizes",
    )
}

fn some_of(names: impl IntoIterator<Item = String>, has_more: bool, rest: &str) -> String {
    list(names.into_iter().chain(has_more.then(|| rest.to_owned())))
}

pub(super) fn never_frees(site: &StackUsage) -> bool {
    site.allocations == site.live.blocks
}

/// Whether the warm-up ran the site, but never with a size.
pub(super) fn is_new_size(site: &StackUsage, size: Size) -> bool {
    let seen = &site.warm_up_sizes;
    site.warm_up.blocks > 0 && !seen.more && !seen.values.contains(&size)
}

impl Violation {
    pub(super) fn at(&self) -> String {
        whereabouts(self.place, &self.watched)
    }

    /// `same_line` stands in for a site that the warm-up did not reach through the same callers.
    pub(super) fn compare_with_warm_up(
        &mut self,
        site: &StackUsage,
        same_line: &StackUsage,
        size: Size,
    ) {
        let (site, caller) = match (site.warm_up.blocks, same_line.warm_up.blocks) {
            (0, 1..) => (same_line, ", through another caller,"),
            _ => (site, ""),
        };
        let them = if site.warm_up.blocks == 1 {
            "it"
        } else {
            "them"
        };
        let piles_up = site.live.blocks > site.baseline.blocks.max(site.warm_up_kept);
        let fate = match site.warm_up_kept {
            0 => format!("freed {them}"),
            _ if !piles_up && site.allocations - site.live.blocks >= site.warm_up.blocks => {
                format!("freed {them} later")
            }
            kept if kept >= site.warm_up.blocks => format!("kept {them}"),
            kept => format!("kept {kept} of {}", site.warm_up.blocks),
        };
        let subject = if self.location().is_some() {
            "this line"
        } else {
            "this site"
        };
        let seen = sizes(&site.warm_up_sizes);
        self.warm_up += &match site.warm_up.blocks {
            0 => format!("; {subject} allocated nothing there"),
            _ if is_new_size(site, size) => {
                format!("; {subject}{caller} allocated {seen} there, never {size}")
            }
            _ => format!("; {subject}{caller} allocated {seen} there too, and {fate}"),
        };
    }

    pub(super) fn longer_warm_up(&self) -> String {
        format!(
            "if this is one-time set-up, such as optimiser state, `warmup = {}` covers it; if it \
             recurs by design, as a checkpoint does, wrap it in `gpu_guard::allow`",
            self.step
        )
    }

    /// Whether several sites grow together in a framework whose tensors keep what they were made from.
    pub(super) fn may_be_a_graph(&self) -> bool {
        self.sites.len() > 1 && self.framework_that(Fact::KeepsGraphs).is_some()
    }

    pub(super) fn help_with_kept_blocks(&self) -> &'static str {
        match self.may_be_a_graph() {
            true => {
                "look for a collection that is added to and never cleared. Several sites grow \
                 together, as they do when a kept tensor keeps its graph: if so, keep its value or a \
                 detached copy"
            }
            false => LOOK_FOR_A_COLLECTION,
        }
    }

    fn top_frames(&self) -> &[Frame] {
        self.sites.first().map_or(&[], |site| &site.frames)
    }

    /// A framework that the first site goes through, and of which the fact holds.
    pub(super) fn framework_that(&self, fact: Fact) -> Option<&'static str> {
        framework_facts(self.top_frames()).find_map(|(name, it)| (it == fact).then_some(name))
    }

    /// The help for memory that a known framework keeps for itself, on a thread of its own.
    pub(super) fn framework_help(&self) -> Option<String> {
        framework_facts(self.top_frames()).find_map(|(_, fact)| match fact {
            Fact::KernelCache { help, .. } if self.place == Place::HEAP => Some(help.to_owned()),
            Fact::Pool { help } => Some(help.replace("{step}", &self.step.to_string())),
            Fact::WorkerScratch { help } if self.location().is_none() => Some(help.to_owned()),
            _ => None,
        })
    }

    /// Says where the allocation ran, and why no line of the user's is shown if none is.
    pub(super) fn provenance(&mut self, top: Option<&SiteShare>) {
        let Some(top) = top else {
            let reason = match self.place.layer {
                Layer::Counters => {
                    "the counters give only the whole process's total; CUPTI gives backtraces"
                }
                Layer::Gauge(_) => {
                    "a gauge gives only a total, and the blocks lie inside the framework's own pool"
                }
                _ => "no one site accounts for it",
            };
            self.notes.push(format!("{NO_BACKTRACE}: {reason}"));
            return;
        };
        let (site, frames) = (&top.usage, &top.frames);
        let quoted = |name: &dyn Display| format!("`{name}`");
        let names: BTreeSet<_> = site.workers.values.iter().map(|it| quoted(it)).collect();
        if !names.is_empty() {
            let noun = if names.len() == 1 {
                "thread"
            } else {
                "threads"
            };
            let names = some_of(names, site.workers.more, "others");
            self.notes.push(format!("it ran on {noun} {names}"));
        }
        if !site.labels.values.is_empty() {
            let labels = site.labels.values.iter().map(|it| quoted(it));
            let labels = some_of(labels, site.labels.more, "others");
            self.notes.push(format!("its blocks are labelled {labels}"));
        }
        if site.captured {
            self.notes.push(
                "a stream capture recorded this allocation into a CUDA graph; it takes effect \
                 whenever that graph is launched"
                    .to_owned(),
            );
        }
        if frames
            .iter()
            .any(|frame| frame.function.contains("print_to_buffer_if_capture_used"))
        {
            self.help = vec![
                "this is the test harness's buffer of captured output; use `#[guarded_test]` or \
                 `--nocapture`, or print less"
                    .to_owned(),
            ];
        }
        let has_lines = match self.location() {
            Some(frame) => frame.line.is_some(),
            None => frames.iter().any(|frame| frame.line.is_some()),
        };
        if !has_lines {
            self.help.push(FOR_LINES.to_owned());
        } else if self.location().is_none() {
            self.notes.push(
                "there is no user frame in this stack: a library allocated on a thread of its own"
                    .to_owned(),
            );
        }
    }
}
