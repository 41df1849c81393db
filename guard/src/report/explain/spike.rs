//! The blame and wording of the spike check.

use crate::model::Size;
use crate::report::blame::{Blame, Inputs};

const HELP: &str = "run the largest batch in the warm-up, or work in chunks; for batches of varying \
    shape, set `spike` to a larger size or to `\"off\"`, or use `rule = \"no_leak\"`";

/// The step rose by `rise`, and the baseline by at most `baseline`.
pub(super) fn blame(inputs: &Inputs, rise: Size, baseline: Size) -> Blame {
    let mut sites = inputs.sites.all.clone();
    for site in &mut sites {
        let usage = &site.usage;
        site.share = usage.at_peak.bytes - usage.at_start.bytes - usage.baseline_rise;
        site.blocks = usage.at_peak.blocks.saturating_sub(usage.at_start.blocks);
    }
    Blame::new(inputs, rise - baseline, sites, |it| it.usage.at_peak.bytes).fail_if(
        |bytes| bytes >= inputs.rules.headroom(inputs.place).unwrap_or_default(),
        move |violation, blame, _| {
            let (bytes, at) = (violation.bytes, violation.at());
            violation.message = format!("memory spiked by {bytes} {at} in steady state");
            if let Some(site) = blame.top() {
                violation.compare_with_warm_up(site, &blame.same_line, site.last_size);
            }
            let note = format!("the step rose by {rise}, and the baseline by at most {baseline}");
            violation.notes.push(note);
            violation.help.push(HELP.to_owned());
        },
    )
}
