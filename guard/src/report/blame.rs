//! Which sites an alarm is down to, and how much of it suppressions excuse. Each check works out its
//! sites' shares itself, beside its wording.

use std::collections::BTreeMap;

use super::Violation;
use super::sites::{SiteShare, Sites};
use crate::config::{Rules, Suppressions};
use crate::engine::{Doubt, Evidence, StackUsage};
use crate::model::{Clock, Frames, Place, SignedBytes, Size, Source, Timing, size};

/// What a check's blame is worked out from.
pub(super) struct Inputs<'a> {
    pub place: Place,
    pub sites: &'a Sites,
    pub rules: &'a Rules,
    pub suppressions: &'a Suppressions,
    pub watched: &'a [Source],
    pub clock: Option<&'a Clock>,
    /// Whether a library makes and bounds a site's objects for itself.
    pub is_librarys: &'a dyn Fn(&SiteShare) -> bool,
}

/// Fills in a violation's message, notes and help.
type Wording = Box<dyn Fn(&mut Violation, &Blame, Room)>;

/// Gives what is free in the alarm's place, if that can be known.
pub(super) type Room<'a> = &'a dyn Fn() -> Option<Size>;

#[derive(Default)]
pub(crate) struct Blame {
    /// The alarm's bytes, less what is excused.
    pub bytes: Size,
    /// The wording of the violation, if what is not excused still fails the check.
    pub(super) wording: Option<Wording>,
    /// The sites to blame, the likeliest first.
    pub sites: Vec<SiteShare>,
    /// All that the blamed line did, from whichever caller.
    pub(super) same_line: StackUsage,
    /// How a counter or a gauge leaks, if that is the alarm.
    pub(super) total: Option<Evidence>,
    /// How long the leak has lasted, where no loop is marked.
    pub(super) timing: Option<Timing>,
    /// What gains but may yet stop, the fastest first. A total has no frames.
    pub doubts: Vec<(Doubt, Evidence, Frames)>,
    /// The entries of the suppressions file that take `excused` off the alarm.
    pub excusing: Vec<usize>,
    pub(super) excused: Size,
    /// The entries that match but are over their cap, described.
    pub(super) over_cap: Vec<String>,
}

impl Blame {
    /// Ranks sites whose shares of `bytes` are known. An entry of the suppressions file excuses its
    /// sites if what they have `held` together is within its cap.
    pub(super) fn new(
        inputs: &Inputs,
        bytes: Size,
        mut sites: Vec<SiteShare>,
        held: impl Fn(&SiteShare) -> SignedBytes,
    ) -> Self {
        let mut blame = Self::default();
        for site in sites.iter_mut().filter(|it| (inputs.is_librarys)(it)) {
            blame.excused += size(std::mem::take(&mut site.share));
        }
        let mut entries = BTreeMap::<usize, Vec<&mut SiteShare>>::new();
        for each in &mut sites {
            if let Some(entry) = each.suppression {
                entries.entry(entry).or_default().push(each);
            }
        }
        for (index, matched) in entries {
            let share: SignedBytes = matched.iter().map(|each| each.share.max(0)).sum();
            if share == 0 {
                continue;
            }
            let entry = inputs.suppressions.entry(index);
            let held = size(matched.iter().map(|each| held(each)).sum());
            if let Some(cap) = entry.max.filter(|&cap| held > cap) {
                let note = format!("{entry} matches, but {held} is over its cap of {cap}");
                blame.over_cap.push(note);
            } else {
                blame.excusing.push(index);
                blame.excused += size(share);
                matched.into_iter().for_each(|each| each.share = 0);
            }
        }
        let weight = |site: &SiteShare| match site.leak {
            Some(gain) if site.share > 0 => gain.bytes_per_step,
            _ => site.share as f64,
        };
        sites.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        if let Some(top) = sites.first() {
            blame.same_line = inputs.sites.same_line(&top.frames);
        }
        sites.retain(|each| each.share > 0);
        (blame.sites, blame.bytes) = (sites, bytes - blame.excused);
        blame
    }

    /// Makes it a violation with this wording, if its bytes are enough to fail the check.
    pub(super) fn fail_if(
        mut self,
        fails: impl FnOnce(Size) -> bool,
        wording: impl Fn(&mut Violation, &Self, Room) + 'static,
    ) -> Self {
        self.wording = fails(self.bytes).then(|| Box::new(wording) as Wording);
        self
    }

    /// Whether what is not excused still fails the check.
    pub fn stands(&self) -> bool {
        self.wording.is_some()
    }

    /// What has been gained without failing the check.
    pub fn excused_or_in_doubt(&self) -> Size {
        self.excused + self.doubts.iter().map(|it| Size::bytes(it.1.bytes)).sum()
    }

    /// What the likeliest site did.
    pub(super) fn top(&self) -> Option<&StackUsage> {
        self.sites.first().map(|top| &top.usage)
    }
}
