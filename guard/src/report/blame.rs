//! Which sites an alarm is down to, and how much of it suppressions excuse.

use std::collections::BTreeMap;

use super::sites::{SiteShare, Sites};
use crate::config::{Rules, Suppressions};
use crate::engine::{Alarm, Cause, Doubt, Evidence, StackUsage, Verdict};
use crate::model::{Frame, Frames, Place, SignedBytes, Size, Symbols, signed, size};

/// What a site on cubecl's own thread may gain on the heap before that is a leak. burn's fusion
/// compiles and keeps a new kernel whenever the timing of threads cuts its queue in a new place. That
/// adds about 1 KiB a step to a site, for thousands of steps, and no line of the user's can stop it.
/// Each kernel adds about 30 KiB, so a program that compiles in every step still passes this.
const KERNEL_CACHE: Size = Size::mib(64);

#[derive(Debug, Default)]
pub(crate) struct Blame {
    /// The sites to blame, the likeliest first.
    pub sites: Vec<SiteShare>,
    /// All that the blamed line did, from whichever caller.
    pub same_line: StackUsage,
    /// What gains but may yet stop, the fastest first. A total has no frames.
    pub doubts: Vec<(Doubt, Evidence, Frames)>,
    /// The entries of the suppressions file that take `excused` off the alarm.
    pub excusing: Vec<usize>,
    pub excused: Size,
    /// The entries that match but are over their cap, described.
    pub over_cap: Vec<String>,
}

impl Blame {
    pub fn assign(
        alarm: &Alarm,
        merged: &Sites,
        rules: &Rules,
        suppressions: &Suppressions,
        symbols: &dyn Symbols,
    ) -> Self {
        let mut blame = Self::default();
        let mut sites = match alarm.cause {
            Cause::Allocation { .. } => Vec::new(),
            _ => merged.all.clone(),
        };
        match alarm.cause {
            Cause::Allocation { first, .. } => {
                let frames = symbols.frames(first.stack);
                let site = merged.of(frames.clone(), suppressions.matching(&frames));
                sites.push_mut(site).share = signed(first.size);
            }
            Cause::Growth { excess, offset, .. } => {
                for SiteShare {
                    usage: site, share, ..
                } in &mut sites
                {
                    if site.settled.bytes > site.baseline.bytes {
                        site.baseline = site.settled;
                    }
                    *share = site.live.bytes - site.baseline.bytes;
                }
                cancel_moves(&mut sites, signed(offset));
                clear_oversized(&mut sites, signed(excess));
            }
            Cause::Spike { .. } => {
                for SiteShare {
                    usage: site, share, ..
                } in &mut sites
                {
                    *share = site.at_peak.bytes - site.at_start.bytes - site.baseline_rise;
                }
            }
            Cause::Peak { .. } => {
                for site in &mut sites {
                    site.share = site.usage.at_new_peak.bytes;
                }
            }
            Cause::Leak { span, of_total } => {
                if let Some(Verdict::InDoubt(doubt, gain)) = of_total {
                    blame.doubts.push((doubt, gain, Frames::default()));
                }
                for site in &mut sites {
                    // A framework's own threads fill caches on the heap, such as of compiled kernels.
                    let may_be_a_cache =
                        alarm.place == Place::HEAP && Frame::to_blame(&site.frames).is_none();
                    let is_worth_a_notice = site.suppression.is_none() && !may_be_a_cache;
                    let mut least = rules.large(alarm.place);
                    if may_be_a_cache && site.frames.iter().any(|it| it.family() == Some("cubecl"))
                    {
                        least = least.max(KERNEL_CACHE);
                    }
                    let survivors = site.usage.survivors.as_ref();
                    match survivors.map(|it| it.verdict(span, least)) {
                        Some(Verdict::Leak(gain)) => {
                            (site.share, site.leak) = (gain.bytes.into(), Some(gain))
                        }
                        Some(Verdict::InDoubt(doubt, gain)) if is_worth_a_notice => {
                            blame.doubts.push((doubt, gain, site.frames.clone()))
                        }
                        _ => {}
                    }
                }
                let doubts = &mut blame.doubts;
                doubts.sort_by(|a, b| b.1.bytes_per_step.total_cmp(&a.1.bytes_per_step));
            }
        }
        blame.excuse(alarm, &mut sites, merged, suppressions);
        let weight = |site: &SiteShare| match site.leak {
            Some(gain) if site.share > 0 => gain.bytes_per_step,
            _ => site.share as f64,
        };
        sites.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        // The largest at a peak may be a library's own, where the user has no line to look at.
        if let Cause::Peak { .. } = alarm.cause {
            let is_users = |it: &SiteShare| it.share > 0 && Frame::to_blame(&it.frames).is_some();
            if let Some(first) = sites.iter().position(is_users) {
                sites[..=first].rotate_right(1);
            }
        }
        if let Some(top) = sites.first() {
            blame.same_line = merged.same_line(&top.frames);
        }
        sites.retain(|each| each.share > 0);
        blame.sites = sites;
        blame
    }

    /// Takes out the sites of each entry whose sites together hold no more than its cap.
    fn excuse(
        &mut self,
        alarm: &Alarm,
        sites: &mut [SiteShare],
        merged: &Sites,
        suppressions: &Suppressions,
    ) {
        let mut entries = BTreeMap::<usize, Vec<&mut SiteShare>>::new();
        for each in sites {
            if let Some(entry) = each.suppression {
                entries.entry(entry).or_default().push(each);
            }
        }
        for (index, matched) in entries {
            let share: SignedBytes = matched.iter().map(|each| each.share.max(0)).sum();
            if share == 0 {
                continue;
            }
            let held = matched.iter().map(|each| match alarm.cause {
                Cause::Spike { .. } => each.usage.at_peak.bytes,
                Cause::Peak { .. } => each.share,
                Cause::Leak { .. } => each.usage.gain(),
                Cause::Allocation { .. } => {
                    let others = merged.matched.get(&index).unwrap_or(&0) - each.usage.live.bytes;
                    others + each.usage.live.bytes.max(each.share)
                }
                _ => each.usage.live.bytes.max(each.share),
            });
            let entry = suppressions.entry(index);
            let held = size(held.sum());
            if let Some(cap) = entry.max.filter(|&cap| held > cap) {
                self.over_cap.push(format!(
                    "{entry} matches, but {held} is over its cap of {cap}"
                ));
            } else {
                self.excusing.push(index);
                self.excused += size(share);
                matched.into_iter().for_each(|each| each.share = 0);
            }
        }
    }

    /// Whether what is not excused still fails the check.
    pub fn stands(&self, alarm: &Alarm, rules: &Rules) -> bool {
        let least = match alarm.cause {
            Cause::Spike { .. } => rules.headroom(alarm.place).unwrap_or_default(),
            Cause::Peak { limit, .. } => return self.bytes(alarm) > limit,
            Cause::Leak { .. } => return self.leaks(alarm).next().is_some(),
            _ => rules.large(alarm.place),
        };
        self.bytes(alarm) >= least
    }

    /// The alarm's figure, less what is excused.
    pub fn bytes(&self, alarm: &Alarm) -> Size {
        let whole = match alarm.cause {
            Cause::Allocation { first, .. } => first.size,
            Cause::Growth { excess, .. } => excess,
            Cause::Spike { rise, baseline } => rise - baseline,
            Cause::Peak { bytes, .. } => bytes,
            Cause::Leak { .. } => return self.leaks(alarm).map(|it| Size::bytes(it.bytes)).sum(),
        };
        whole - self.excused
    }

    /// How each site that is not excused leaks, or the total.
    pub fn leaks(&self, alarm: &Alarm) -> impl Iterator<Item = Evidence> {
        let of_total = match alarm.cause {
            Cause::Leak {
                of_total: Some(Verdict::Leak(gain)),
                ..
            } => Some(gain),
            _ => None,
        };
        self.sites.iter().filter_map(|it| it.leak).chain(of_total)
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
