//! The blame and wording of the growth check.

use super::evidence::{never_frees, sizes};
use super::library_cache::GrowingCache;
use crate::model::frameworks::Fact;
use crate::model::{Rule, SignedBytes, Size, StepId, signed, size};
use crate::report::Violation;
use crate::report::blame::{Blame, Inputs};
use crate::report::sites::SiteShare;
use crate::report::text::plural;

/// `no_growth` fails at the first gain, when it cannot know whether that will go on.
const OFFER_NO_LEAK: &str = "if this growth has a bound, as a cache's does, use `rule = \"no_leak\"`, or \
    wrap it in `gpu_guard::allow_up_to(reason, size, || …)`";

/// The level is `excess` above that of step `since`. Older blocks that were freed hide a further `offset`.
pub(super) fn blame(
    inputs: &Inputs,
    cache: Option<GrowingCache>,
    excess: Size,
    since: StepId,
    offset: Size,
) -> Blame {
    let mut sites = (cache.as_ref())
        .map_or(&inputs.sites.all, |it| &it.sites)
        .clone();
    for site in &mut sites {
        let usage = &mut site.usage;
        if usage.settled.bytes > usage.baseline.bytes {
            usage.baseline = usage.settled;
        }
        site.share = usage.live.bytes - usage.baseline.bytes;
        site.blocks = usage.live.blocks.saturating_sub(usage.baseline.blocks);
    }
    cancel_moves(&mut sites, signed(offset));
    clear_oversized(&mut sites, signed(excess));
    let rule = inputs.rules.rule;
    let mut blame = Blame::new(inputs, excess, sites, |it| {
        it.usage.live.bytes.max(it.share)
    });
    let is_cache = cache.is_some_and(|it| it.lead(&mut blame, inputs));
    blame.fail_if(
        |bytes| bytes >= inputs.rules.large(inputs.place),
        move |violation, blame, _| {
            let (bytes, at) = (violation.bytes, violation.at());
            if violation.place.counts_objects() {
                return violation.explain_growth_of_objects();
            }
            violation.message = format!("memory grew by {bytes} {at} in steady state");
            match is_cache {
                true => violation.explain_growing_cache(blame),
                false => violation.explain_growth(since, blame),
            }
            violation
                .help
                .extend((rule == Rule::NoGrowth).then(|| OFFER_NO_LEAK.to_owned()));
        },
    )
}

impl Violation {
    fn explain_growth(&mut self, since: StepId, blame: &Blame) {
        let top = blame.top();
        let start = top.map_or(since.0.saturating_add(1), |site| site.rising_since.0);
        let steps = self.step.saturating_sub(start) + 1;
        let a_step = |bytes: Size| Size::bytes(bytes.get() / steps);
        let kept_before = top
            .is_some_and(|site| site.warm_up_kept > 0 && site.baseline.blocks > site.warm_up_kept);
        let rate = match steps {
            1 if kept_before => format!("{} a step", self.bytes),
            1 => format!("{} in one step", self.bytes),
            _ => format!("{} a step over {steps} steps", a_step(self.bytes)),
        };
        let Some(site) = top else {
            self.notes.push(format!("that is {rate}"));
            self.help.push(self.help_with_kept_blocks().to_owned());
            return;
        };
        self.compare_with_warm_up(site, &blame.same_line, site.last_size);
        let grown = size(site.live.bytes - site.baseline.bytes);
        let is_unseen = |size: &&Size| !site.warm_up_sizes.values.contains(size);
        let has_new_sizes = site.later_sizes.values.iter().filter(is_unseen).count()
            > usize::from(site.warm_up.blocks == 0);
        // Nothing but dropping a tensor frees it, so no path can skip its free.
        let frees_as_a_rule = site.live.blocks * 2 < site.allocations
            && site.warm_up_kept == 0
            && self.framework_that(Fact::AllocatesEveryTensor).is_none();
        let (note, help) = if let Some(help) = self.framework_help() {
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
                self.longer_warm_up(),
            )
        } else if never_frees(site) && has_new_sizes && !site.size_recurs {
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
                self.help_with_kept_blocks().to_owned(),
            )
        };
        self.notes.push(note);
        self.help.push(help);
    }
}

/// Clears a site that gained exactly what another lost, or what blocks from before the guard did:
/// those bytes moved, as parameters do when another line replaces them.
fn cancel_moves(sites: &mut [SiteShare], offset: SignedBytes) {
    let losses = sites.iter().map(|each| -each.share).chain([offset]);
    let losses: Vec<SignedBytes> = losses.filter(|&loss| loss > 0).collect();
    for loss in losses {
        // If several gained as much, the one that moved is the one that also frees.
        let gained = sites.iter_mut().filter(|each| each.share == loss);
        if let Some(moved) =
            gained.max_by_key(|each| each.usage.allocations - each.usage.live.blocks)
        {
            moved.share = 0;
        }
    }
}

/// Clears the sites that gained far more than the whole excess, if the others account for it: what the
/// large ones gained was freed somewhere else.
fn clear_oversized(sites: &mut [SiteShare], excess: SignedBytes) {
    let shares = sites.iter().map(|each| each.share);
    if shares
        .filter(|share| (0..=2 * excess).contains(share))
        .sum::<SignedBytes>()
        >= excess
    {
        let oversized = sites.iter_mut().filter(|each| each.share > 2 * excess);
        oversized.for_each(|each| each.share = 0);
    }
}
