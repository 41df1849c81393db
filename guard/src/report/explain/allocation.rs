//! The blame and wording of the allocation check.

use super::evidence::{is_new_size, never_frees};
use crate::model::frameworks::Fact;
use crate::model::{Block, Symbols, signed};
use crate::report::blame::{Blame, Inputs};
use crate::report::sites::SiteShare;
use crate::report::{Violation, notices};

const USE_ANOTHER_RULE: &str =
    "use `rule = \"no_growth\"` for fixed shapes, or `rule = \"no_leak\"` for any";

/// One stack made `count` large allocations, of which `first` was the first.
pub(super) fn blame(inputs: &Inputs, first: Block, count: u64, symbols: &dyn Symbols) -> Blame {
    let frames = symbols.frames(first.stack);
    let entry = inputs.suppressions.matching(&frames);
    let mut site = inputs.sites.of(frames, entry);
    (site.share, site.blocks) = (signed(first.size), 1);
    let matched = entry.and_then(|entry| inputs.sites.matched.get(&entry));
    // The block may have been freed by now, and counts against the cap all the same.
    let held = |it: &SiteShare| matched.unwrap_or(&0) + (it.share - it.usage.live.bytes).max(0);
    Blame::new(inputs, first.size, vec![site], held).fail_if(
        |bytes| bytes == first.size,
        move |violation, blame, _| violation.explain_allocation(&first, count, blame),
    )
}

impl Violation {
    fn explain_allocation(&mut self, block: &Block, count: u64, blame: &Blame) {
        self.count = count;
        if self.place.counts_objects() {
            return self.explain_loading_of_modules();
        }
        self.message = format!("{} allocated {} in steady state", self.bytes, self.at());
        let same_line = &blame.same_line;
        let own = blame.top().unwrap_or(same_line);
        self.compare_with_warm_up(own, same_line, block.size);
        let site = if own.warm_up.blocks > 0 {
            own
        } else {
            same_line
        };
        let seen = &site.warm_up_sizes.values;
        let outgrows = seen.iter().all(|&seen| seen < block.size);
        self.help.push(if let Some(framework) = self.framework_that(Fact::AllocatesEveryTensor) {
            format!("{framework} allocates and frees every tensor by design; {USE_ANOTHER_RULE}")
        } else if let Some(help) = self.framework_help() {
            help
        } else if site.warm_up.blocks == 0 {
            self.longer_warm_up()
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
                 intended, {USE_ANOTHER_RULE}"
            )
        });
        if block.marks.refilled && !never_frees(site) {
            self.notes.push(notices::refills(self.place));
        }
    }
}
