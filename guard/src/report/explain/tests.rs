//! The help for evidence that only a framework gives.

use super::*;
use crate::engine::StackUsage;
use crate::model::{Frames, Place, SignedBytes, StackId, StepId};

/// A site that has held more than its baseline since step 3, in blocks of 1 MiB.
fn site(allocations: u64, baseline: u64, live: u64) -> StackUsage {
    let mut site = StackUsage::default();
    (site.first_step, site.rising_since) = (StepId(1), StepId(3));
    (site.allocations, site.warm_up.blocks) = (allocations, allocations / 3);
    site.warm_up_kept = baseline / 2;
    site.last_size = Size::mib(1);
    site.warm_up_sizes.add(&site.last_size);
    for (holding, blocks) in [(&mut site.baseline, baseline), (&mut site.live, live)] {
        (holding.blocks, holding.bytes) = (blocks, (blocks << 20) as SignedBytes);
    }
    site
}

/// Every stack is one frame of this library.
struct Library(&'static str);

impl Symbols for Library {
    fn frames(&self, _: StackId) -> Frames {
        let library = Some(self.0.to_owned());
        Frames::from_iter([Frame {
            library,
            ..Frame::default()
        }])
    }
}

/// What is said of its growth in step 3, where it allocates through `library`.
fn explained(library: &'static str, site: &StackUsage) -> String {
    let (excess, since) = (size(site.live.bytes - site.baseline.bytes), StepId(2));
    let alarm = Alarm {
        step: StepId(3),
        place: Place::device(0),
        cause: Cause::Growth {
            excess,
            since,
            offset: Size::ZERO,
        },
        stacks: [site.clone()].into(),
    };
    let (symbols, (rules, suppressions, guard)) = (Library(library), Default::default());
    let sites = Sites::of_alarm(&alarm, &rules, &suppressions, &symbols);
    let blame = Blame::assign(&alarm, &sites, &rules, (&suppressions, &guard), &symbols);
    let found = violation(&guard, &alarm, &blame, || None);
    [vec![found.warm_up], found.notes, found.help]
        .concat()
        .join("\n")
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}

#[test]
fn a_line_that_keeps_some_blocks_of_every_step_has_not_skipped_a_free() {
    let text = explained("std", &site(90, 12, 18));
    assert_says(
        &text,
        &["kept 6 of 30", "6.00 MiB a step", "look for a collection"],
    );
}

#[test]
fn candle_cannot_skip_a_free() {
    let kept_once = site(90, 0, 6);
    assert_says(&explained("cudarc", &kept_once), &["skips the free"]);
    let text = explained("candle-core", &kept_once);
    assert_says(&text, &["look for a collection"]);
    assert!(!text.contains("graph"), "one site is no graph: {text}");
}

#[test]
fn a_page_of_burns_pool_points_to_a_gauge() {
    let text = explained("cubecl-runtime", &site(3, 2, 3));
    assert_says(&text, &["`gpu_guard::gauge`", "`warmup = 3`"]);
}

#[test]
fn blocks_that_grow_together_are_counted_together() {
    let mut layers = site(6, 2, 2);
    layers.live.bytes += 2 << 20;
    layers.rising_since = StepId(2);
    let text = explained("candle-core", &layers);
    assert_says(
        &text,
        &["its 2 blocks now total 4.00 MiB and grow by 1.00 MiB a step"],
    );
}

#[test]
fn the_scratch_space_of_gemms_workers_points_to_the_current_thread() {
    let text = explained("gemm-common", &site(3, 2, 3));
    assert_says(&text, &["`threads = \"current\"`"]);
}
