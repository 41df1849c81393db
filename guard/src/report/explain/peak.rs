//! The blame and wording of the peak check.

use crate::model::{Frame, SignedBytes, Size, StepId, size};
use crate::report::Violation;
use crate::report::blame::{Blame, Inputs};
use crate::report::sites::SiteShare;
use crate::report::text::site_names;

/// In `step`, `bytes` were in use at once, which is more than `limit`.
pub(super) fn blame(inputs: &Inputs, bytes: Size, step: StepId, limit: Size) -> Blame {
    let mut sites = inputs.sites.all.clone();
    for site in &mut sites {
        (site.share, site.blocks) = (site.usage.at_new_peak.bytes, site.usage.at_new_peak.blocks);
    }
    let mut blame = Blame::new(inputs, bytes, sites, |it| it.share);
    // The largest may be a library's own, where the user has no line to look at.
    let is_users = |it: &SiteShare| Frame::to_blame(&it.frames).is_some();
    if let Some(first) = blame.sites.iter().position(is_users) {
        blame.sites[..=first].rotate_right(1);
    }
    blame.fail_if(
        |bytes| bytes > limit,
        move |violation, blame, _| violation.explain_peak(step, limit, blame),
    )
}

impl Violation {
    fn explain_peak(&mut self, step: StepId, limit: Size, blame: &Blame) {
        let is_latest = std::mem::replace(&mut self.step, step.0) == step.0;
        let (bytes, excess, at) = (self.bytes, self.bytes - limit, self.at());
        self.last_step = step.0;
        self.message = format!("{bytes} in use {at}, over the `peak` of {limit} by {excess}");
        if blame.excused > Size::ZERO {
            let note = format!(
                "that leaves out {} which suppressions excuse",
                blame.excused
            );
            self.notes.push(note);
        }

        // Only the latest step's start is known.
        let added = |site: &SiteShare| site.share - site.usage.at_start.bytes;
        let rise: SignedBytes = blame.sites.iter().map(added).sum();
        let sites = blame.sites.iter().enumerate().rev();
        let riser = sites
            .max_by_key(|(_, site)| added(site))
            .filter(|_| is_latest && rise > 0);
        if let Some((index, site)) = riser {
            let frames = self.sites.iter().map(|it| it.naming_frames());
            let names = site_names(&frames.collect::<Vec<_>>());
            self.notes.push(format!(
                "the step began with {} and added {}; the most, {}, at {}",
                bytes - size(rise),
                size(rise),
                size(added(site)),
                names[index]
            ));
        }
        self.help.push(match riser {
            Some(_) if size(rise) >= bytes - size(rise) => {
                "most of it is this step's own: cap the size of a batch, work in chunks, or drop \
                 temporaries sooner. If it is meant to take this much, raise `peak`"
            }
            Some(_) => {
                "most of it was kept from earlier steps: free or shrink what the largest sites hold. \
                 If they are meant to hold this much, raise `peak`"
            }
            None => "hold less at once, as with a smaller batch, or raise `peak`",
        }.to_owned());
    }
}
