//! What the wording of every check can say of a site.

use std::collections::BTreeSet;

use crate::engine::{FirstFew, StackUsage};
use crate::model::{Layer, Place, Size, StepId};
use crate::report::Violation;
use crate::report::sites::SiteShare;
use crate::report::text::list;

pub(super) const NO_BACKTRACE: &str = "there is no backtrace and no user frame";

pub(super) fn sizes(sizes: &FirstFew<Size>) -> String {
    let mut values = sizes.values.clone();
    values.sort();
    let named = values.iter().map(Size::to_string);
    list(named.chain(sizes.more.then(|| "other sizes".to_owned())))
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

    pub(super) fn longer_warm_up(&self, step: StepId) -> String {
        format!(
            "if this is one-time set-up, such as optimiser state, `warmup = {}` covers it; if it \
             recurs by design, as a checkpoint does, wrap it in `gpu_guard::allow`",
            step.0
        )
    }

    pub(super) fn help_with_graphs(&mut self) {
        self.help.push(
            "each graph holds driver memory: capture once and launch it every step, or destroy \
             the old graph when you capture a new one"
                .to_owned(),
        );
    }

    /// Whether several sites grow together in a framework whose tensors keep what they were made from.
    pub(super) fn may_be_a_graph(&self) -> bool {
        self.sites.len() > 1 && ["candle", "tch"].iter().any(|it| self.goes_through(it))
    }

    pub(super) fn help_with_kept_blocks(&self) -> &'static str {
        match self.may_be_a_graph() {
            true => {
                "look for a collection that is added to and never cleared. Several sites grow \
                 together, as they do when a kept tensor keeps its graph: if so, keep its value or a \
                 detached copy"
            }
            false => "look for a collection that is added to and never cleared",
        }
    }

    /// Whether the first site has a frame in a crate of that family.
    pub(super) fn goes_through(&self, family: &str) -> bool {
        let mut frames = self.sites.iter().take(1).flat_map(|site| &site.frames);
        frames.any(|frame| frame.family() == Some(family))
    }

    /// The help for memory that a known library keeps for itself, on a thread of its own.
    pub(super) fn librarys_own(&self) -> Option<String> {
        if self.goes_through("cubecl") && self.place == Place::HEAP {
            Some(
                "burn keeps each kernel that it compiles, so look for shapes or operations that \
                 differ in every step; to find tensors that are kept, watch its pool with \
                 `gpu-guard-burn`"
                    .to_owned(),
            )
        } else if self.goes_through("cubecl") {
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

    /// Says where the allocation ran, and why no line of the user's is shown if none is.
    pub(super) fn provenance(&mut self, top: Option<&SiteShare>) {
        let Some(SiteShare {
            usage: site,
            frames,
            ..
        }) = top
        else {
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
        if !site.workers.values.is_empty() {
            let names = site
                .workers
                .values
                .iter()
                .map(|worker| format!("`{worker}`"));
            let names: BTreeSet<_> = names.collect();
            let noun = if names.len() == 1 {
                "thread"
            } else {
                "threads"
            };
            let names = list(
                names
                    .into_iter()
                    .chain(site.workers.more.then(|| "others".to_owned())),
            );
            self.notes.push(format!("it ran on {noun} {names}"));
        }
        if !site.labels.values.is_empty() {
            let labels = site.labels.values.iter().map(|label| format!("`{label}`"));
            let labels = list(labels.chain(site.labels.more.then(|| "others".to_owned())));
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
