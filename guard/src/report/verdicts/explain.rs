//! The words of a violation. The help follows from the evidence.

use super::blame::{Blame, Suspect};
use super::{Heading, notices};
use crate::engine::{self, Block, Cause, Few, Finding, StepId, size};
use crate::report::text::{list, plural};
use crate::{Check, Layer, Memory, Place, Site, Size, Source, Violation};

const USE_NO_GROWTH: &str = "use `rule = \"no_growth\"`";

pub(super) fn violation(heading: &Heading, finding: &Finding, blame: &Blame) -> Violation {
    let Finding {
        step, place, cause, ..
    } = *finding;
    let bytes = blame.bytes(finding);
    let at = whereabouts(place, &heading.watched);
    let (check, count, message) = match cause {
        Cause::Allocation { count, .. } => {
            (Check::Allocation, count, format!("{bytes} allocated {at}"))
        }
        Cause::Growth { .. } if place.counts_graphs() => (
            Check::Growth,
            1,
            format!("{} more CUDA graphs are alive {at}", bytes.get()),
        ),
        Cause::Growth { .. } => (Check::Growth, 1, format!("memory grew by {bytes} {at}")),
        Cause::Spike { .. } => (Check::Spike, 1, format!("memory spiked by {bytes} {at}")),
    };
    let mut violation = Violation {
        guard: heading.name.clone(),
        check,
        step: step.0,
        last_step: step.0,
        count,
        place,
        bytes,
        message: format!("{message} in steady state"),
        sites: blame
            .suspects
            .iter()
            .map(|suspect| site(suspect, cause))
            .collect(),
        warm_up: heading.warm_up.clone(),
        notes: blame.over_cap.clone(),
        help: Vec::new(),
        watched: heading.watched.clone(),
        threads: heading.threads,
    };
    let top = blame.suspects.first();
    match cause {
        Cause::Allocation { first, .. } => violation.allocation(&first, top, &blame.same_line),
        Cause::Growth { since, .. } => violation.growth(since, top.map(|top| &top.site)),
        Cause::Spike { rise, baseline } => {
            violation.spike(rise, baseline, top.map(|top| &top.site))
        }
    }
    violation.provenance(top);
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
        _ if matches!(place.memory, Memory::Pinned | Memory::Managed) => format!("in {place}"),
        _ => format!("on {}", place.at(Layer::Held)),
    }
}

fn site(suspect: &Suspect, cause: Cause) -> Site {
    let site = &suspect.site;
    Site {
        bytes: size(suspect.share),
        blocks: match cause {
            Cause::Allocation { .. } => 1,
            Cause::Growth { .. } => site.live.blocks.saturating_sub(site.baseline.blocks),
            Cause::Spike { .. } => site.at_peak.blocks.saturating_sub(site.at_start.blocks),
        },
        threads: site
            .workers
            .values
            .iter()
            .map(ToString::to_string)
            .collect(),
        frames: suspect.frames.to_vec(),
        source: None,
    }
}

fn sizes(sizes: &Few<Size>) -> String {
    let mut values = sizes.values.clone();
    values.sort();
    let named = values.iter().map(Size::to_string);
    list(named.chain(sizes.more.then(|| "other sizes".to_owned())))
}

fn never_frees(site: &engine::Site) -> bool {
    site.allocations == site.live.blocks
}

/// Whether the warm-up ran the site, but never with a size.
fn is_new_size(site: &engine::Site, size: Size) -> bool {
    let seen = &site.warm_up_sizes;
    site.warm_up.blocks > 0 && !seen.more && !seen.values.contains(&size)
}

impl Violation {
    fn compare_with_warm_up(&mut self, site: &engine::Site, size: Size) {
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
                format!("; {subject} allocated {seen} there, never {size}")
            }
            _ => format!("; {subject} allocated {seen} there too, and {fate}"),
        };
    }

    fn longer_warm_up(&self, step: StepId) -> String {
        format!(
            "if this is one-time set-up, such as optimiser state, `warmup = {}` covers it; if it \
             recurs by design, as a checkpoint does, wrap it in `gpu_guard::allow`",
            step.0
        )
    }

    /// Whether the first site has a frame in a crate of that family.
    fn goes_through(&self, family: &str) -> bool {
        let frames = self.sites.iter().take(1).flat_map(|site| &site.frames);
        let mut libraries = frames.filter_map(|frame| frame.library.as_deref());
        libraries.any(|name| name.split('-').next() == Some(family))
    }

    /// The help for memory that a known library keeps for itself, on a thread of its own.
    fn librarys_own(&self) -> Option<String> {
        if self.goes_through("cubecl") {
            Some(format!(
                "burn's pool took a new page, which can be long after a leak began: a \
                 `gpu_guard::gauge` of the pool finds that step; if this is one-time set-up, \
                 `warmup = {}` covers it",
                self.step
            ))
        } else if self.goes_through("gemm") && self.location().is_none() {
            Some(
                "each of rayon's workers takes scratch space at its first matrix product, which can \
                 come in any step; `threads = \"current\"` leaves the workers out"
                    .to_owned(),
            )
        } else {
            None
        }
    }

    fn allocation(&mut self, block: &Block, top: Option<&Suspect>, same_line: &engine::Site) {
        let own = top
            .map(|top| &top.site)
            .filter(|site| site.warm_up.blocks > 0);
        let site = own.unwrap_or(same_line);
        self.compare_with_warm_up(site, block.size);
        let outgrows = site
            .warm_up_sizes
            .values
            .iter()
            .all(|&seen| seen < block.size);
        self.help.push(if self.goes_through("candle") {
            format!("candle allocates and frees every tensor by design; {USE_NO_GROWTH}, which reports only leaks and spikes")
        } else if let Some(help) = self.librarys_own() {
            help
        } else if site.warm_up.blocks == 0 {
            self.longer_warm_up(StepId(self.step))
        } else if is_new_size(site, block.size) && outgrows {
            "the size has grown since the warm-up: allocate for the largest size once and use a view \
             of it, or run the largest batch in the warm-up"
                .to_owned()
        } else if is_new_size(site, block.size) {
            "the warm-up never saw this size: use a view of the larger buffer, or a cache that reuses \
             a buffer whenever the shape fits"
                .to_owned()
        } else if never_frees(site) {
            "this line has freed none of its blocks: allocate the buffer once and reuse it, or drop \
             it when the step is done with it"
                .to_owned()
        } else {
            format!(
                "keep the buffer across steps or take it from a pool; if per-step allocation is \
                 intended, {USE_NO_GROWTH}"
            )
        });
        if block.marks.refilled && !never_frees(site) {
            self.notes.push(notices::refills(self.place));
        }
    }

    fn growth(&mut self, since: StepId, top: Option<&engine::Site>) {
        let start = top.map_or(since.0.saturating_add(1), |site| site.rising_since.0);
        let steps = self.step.saturating_sub(start) + 1;
        let a_step = |bytes: Size| Size::bytes(bytes.get() / steps);
        if self.place.counts_graphs() {
            self.help.push(
                "each graph holds driver memory: capture once and launch it every step, or destroy \
                 the old graph when you capture a new one"
                    .to_owned(),
            );
            return;
        }
        let kept_before = top
            .is_some_and(|site| site.warm_up_kept > 0 && site.baseline.blocks > site.warm_up_kept);
        let rate = match steps {
            1 if kept_before => format!("{} a step", self.bytes),
            1 => format!("{} in one step", self.bytes),
            _ => format!("{} a step over {steps} steps", a_step(self.bytes)),
        };
        let Some(site) = top else {
            self.notes.push(format!("that is {rate}"));
            self.help
                .push("look for a collection that keeps something from every step".to_owned());
            return;
        };
        self.compare_with_warm_up(site, site.last_size);
        let grown = size(site.live.bytes - site.baseline.bytes);
        let is_unseen = |size: &&Size| !site.warm_up_sizes.values.contains(size);
        let has_new_sizes = site.later_sizes.values.iter().filter(is_unseen).count()
            > usize::from(site.warm_up.blocks == 0);
        // Nothing but dropping a tensor frees it, so in candle no path can skip a free.
        let frees_as_a_rule = site.live.blocks * 2 < site.allocations
            && site.warm_up_kept == 0
            && !self.goes_through("candle");
        let (note, help) = if let Some(help) = self.librarys_own() {
            (format!("that is {rate}"), help)
        } else if site.live.blocks <= site.baseline.blocks && steps == 1 {
            (
                format!("it now holds {}, {grown} more than before this step", size(site.live.bytes)),
                "if it grows every step, allocate for the largest size once and write into it; if the \
                 shape has changed for good, cover that in the warm-up or call `Guard::rearm`"
                    .to_owned(),
            )
        } else if site.live.blocks <= site.baseline.blocks {
            let (held, rate) = (size(site.live.bytes), a_step(grown));
            (
                match site.live.blocks {
                    1 => format!("its block is now {held} and grows by {rate} a step"),
                    blocks => {
                        format!("its {blocks} blocks now total {held} and grow by {rate} a step")
                    }
                },
                "allocate for the largest size once and write into it, instead of copying into a \
                 larger block each step"
                    .to_owned(),
            )
        } else if site.first_step.0 == self.step {
            (
                format!("this is the first step in which it allocated; it kept {grown}"),
                self.longer_warm_up(site.first_step),
            )
        } else if never_frees(site) && has_new_sizes {
            (
                format!(
                    "it has allocated {}, and freed none",
                    sizes(&site.later_sizes)
                ),
                "a cache keyed by size keeps a block for every size: bound it, round sizes up, or \
                 use a view of one largest block"
                    .to_owned(),
            )
        } else if frees_as_a_rule && steps == 1 {
            (
                format!(
                    "it has freed {} of its {}, but not this step's",
                    site.allocations - site.live.blocks,
                    plural(site.allocations, "block")
                ),
                "look for a path that skips the free, such as `?` or an early `return`, or for one \
                 that keeps the block on some steps"
                    .to_owned(),
            )
        } else {
            (
                format!(
                    "that is {rate}; the site now holds {}",
                    plural(site.live.blocks, "block")
                ),
                "look for a collection that keeps something from every step; a kept loss tensor \
                 keeps its whole graph, so keep its value instead"
                    .to_owned(),
            )
        };
        self.notes.push(note);
        self.help.push(help);
    }

    fn spike(&mut self, rise: Size, baseline: Size, top: Option<&engine::Site>) {
        if let Some(site) = top {
            self.compare_with_warm_up(site, site.last_size);
        }
        self.notes.push(format!(
            "this is a spike, not a leak: the step rose by {rise}, and the baseline by at most {baseline}"
        ));
        self.help.push(
            "run the largest batch in the warm-up, or work in chunks; for batches of varying shape, \
             set `spike` to a larger size or to `\"off\"`"
                .to_owned(),
        );
    }

    /// Says where the allocation ran, and why no line of the user's is shown if none is.
    fn provenance(&mut self, top: Option<&Suspect>) {
        let Some(Suspect { site, frames, .. }) = top else {
            let reason = match self.place.layer {
                Layer::Counters => {
                    "the counters give only the whole process's total; CUPTI gives backtraces"
                }
                Layer::Gauge(_) => {
                    "a gauge gives only a total, and the blocks lie inside the framework's own pool"
                }
                _ => "no one site accounts for it",
            };
            self.notes
                .push(format!("there is no backtrace and no user frame: {reason}"));
            return;
        };
        if !site.workers.values.is_empty() {
            let names = site
                .workers
                .values
                .iter()
                .map(|worker| format!("`{worker}`"));
            let names = list(names.chain(site.workers.more.then(|| "others".to_owned())));
            let noun = if site.workers.values.len() == 1 {
                "thread"
            } else {
                "threads"
            };
            self.notes.push(format!("it ran on {noun} {names}"));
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
            self.help.push(
                "for files and lines, set `debug = \"line-tables-only\"` and `strip = false` in the \
                 Cargo profile"
                    .to_owned(),
            );
        } else if self.location().is_none() {
            self.notes.push(
                "there is no user frame in this stack: a library allocated on a thread of its own"
                    .to_owned(),
            );
        }
    }
}

#[cfg(test)]
mod tests;
