//! Which sites a finding is down to, and how much of it suppressions excuse.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Stacks;
use crate::config::Suppressions;
use crate::engine::{Cause, Finding, Level, Rules, Site, level, size};
use crate::{Frame, Size};

/// A site as the source has it, whatever stacks the optimiser gave it.
#[derive(Debug)]
pub(super) struct Suspect {
    pub site: Site,
    pub frames: Arc<[Frame]>,
    /// Its part in the finding.
    pub share: Level,
    suppression: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Blame {
    /// The sites to blame, the likeliest first.
    pub suspects: Vec<Suspect>,
    /// For an allocation, all that the blamed line did in the warm-up, from whichever caller.
    pub same_line: Site,
    /// The entries of the suppressions file that take `excused` off the finding.
    pub excusing: Vec<usize>,
    pub excused: Size,
    /// The entries that match but are over their cap, described.
    pub over_cap: Vec<String>,
}

impl Blame {
    pub fn assign(finding: &Finding, suppressions: &Suppressions, stacks: Stacks) -> Self {
        let mut blame = Self::default();
        let mut suspects = merge(&finding.sites, suppressions, stacks);
        match finding.cause {
            Cause::Allocation { first, .. } => {
                let frames = stacks(first.stack);
                let line = |frames: &[Frame]| identity(frames).first().copied().cloned();
                for other in suspects
                    .iter()
                    .filter(|other| line(&other.frames) == line(&frames))
                {
                    blame.same_line.merge(&other.site);
                }
                let known = suspects
                    .iter()
                    .position(|each| identity(&each.frames) == identity(&frames));
                let site = known
                    .map(|index| suspects.swap_remove(index).site)
                    .unwrap_or_default();
                let (share, suppression) = (level(first.size), suppressions.matching(&frames));
                suspects.push(Suspect {
                    site,
                    frames,
                    share,
                    suppression,
                });
            }
            Cause::Growth { excess, offset, .. } => {
                for Suspect { site, share, .. } in &mut suspects {
                    if site.settled.bytes > site.baseline.bytes {
                        site.baseline = site.settled;
                    }
                    *share = site.live.bytes - site.baseline.bytes;
                }
                cancel_moves(&mut suspects, level(offset));
                clear_oversized(&mut suspects, level(excess));
            }
            Cause::Spike { .. } => {
                for Suspect { site, share, .. } in &mut suspects {
                    *share = site.at_peak.bytes - site.at_start.bytes - site.baseline_rise;
                }
            }
        }
        blame.excuse(finding, &mut suspects, suppressions);
        suspects.retain(|suspect| suspect.share > 0);
        suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.share));
        blame.suspects = suspects;
        blame
    }

    /// Takes out the sites of each entry whose sites together hold no more than its cap.
    fn excuse(&mut self, finding: &Finding, suspects: &mut [Suspect], suppressions: &Suppressions) {
        let mut entries = BTreeMap::<usize, Vec<&mut Suspect>>::new();
        for suspect in suspects {
            if let Some(entry) = suspect.suppression {
                entries.entry(entry).or_default().push(suspect);
            }
        }
        for (index, matched) in entries {
            let share: Level = matched.iter().map(|suspect| suspect.share.max(0)).sum();
            if share == 0 {
                continue;
            }
            let held = matched.iter().map(|suspect| match finding.cause {
                Cause::Spike { .. } => suspect.site.at_peak.bytes,
                _ => suspect.site.live.bytes.max(suspect.share),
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
                matched.into_iter().for_each(|suspect| suspect.share = 0);
            }
        }
    }

    /// Whether what is not excused still fails the check.
    pub fn stands(&self, finding: &Finding, rules: &Rules) -> bool {
        let least = match finding.cause {
            Cause::Spike { .. } => rules.headroom(finding.place).unwrap_or_default(),
            _ => rules.large(finding.place),
        };
        self.bytes(finding) >= least
    }

    /// The finding's figure, less what is excused.
    pub fn bytes(&self, finding: &Finding) -> Size {
        let whole = match finding.cause {
            Cause::Allocation { first, .. } => first.size,
            Cause::Growth { excess, .. } => excess,
            Cause::Spike { rise, baseline } => rise - baseline,
        };
        whole - self.excused
    }
}

/// The frames that tell sites apart: the user's, or all of them where the user has none.
pub(crate) fn identity(frames: &[Frame]) -> Vec<&Frame> {
    let users: Vec<&Frame> = frames.iter().filter(|frame| frame.is_users()).collect();
    if users.is_empty() {
        frames.iter().collect()
    } else {
        users
    }
}

fn merge(sites: &[Site], suppressions: &Suppressions, stacks: Stacks) -> Vec<Suspect> {
    let stacks: Vec<Arc<[Frame]>> = sites.iter().map(|site| stacks(site.stack)).collect();
    let mut suspects: Vec<Suspect> = Vec::new();
    let mut known = FxHashMap::default();
    for (site, frames) in sites.iter().zip(&stacks) {
        let suppression = suppressions.matching(frames);
        let index = *known
            .entry((identity(frames), suppression))
            .or_insert(suspects.len());
        match suspects.get_mut(index) {
            Some(suspect) => {
                // Of the library calls under one line, show the one that grew most.
                let growth = |site: &Site| site.live.bytes - site.baseline.bytes;
                if growth(site) > growth(&suspect.site) {
                    suspect.frames = frames.clone();
                }
                suspect.site.merge(site);
            }
            None => {
                suspects.push(Suspect {
                    site: site.clone(),
                    frames: frames.clone(),
                    share: 0,
                    suppression,
                });
            }
        }
    }
    suspects
}

/// Clears a site that gained exactly what another lost, or what blocks from before the guard did:
/// those bytes moved, as parameters do when another line replaces them.
fn cancel_moves(suspects: &mut [Suspect], offset: Level) {
    let losses = suspects
        .iter()
        .map(|suspect| -suspect.share)
        .chain([offset]);
    let losses: Vec<Level> = losses.filter(|&loss| loss > 0).collect();
    for loss in losses {
        // If several gained as much, the one that moved is the one that also frees.
        let gained = suspects.iter_mut().filter(|suspect| suspect.share == loss);
        if let Some(moved) = gained.max_by_key(|each| each.site.allocations - each.site.live.blocks)
        {
            moved.share = 0;
        }
    }
}

/// Clears the sites that gained far more than the whole excess, if the others account for it: what the
/// large ones gained was freed somewhere else.
fn clear_oversized(suspects: &mut [Suspect], excess: Level) {
    let shares = suspects.iter().map(|suspect| suspect.share);
    if shares
        .filter(|share| (0..=2 * excess).contains(share))
        .sum::<Level>()
        >= excess
    {
        let oversized = suspects
            .iter_mut()
            .filter(|suspect| suspect.share > 2 * excess);
        oversized.for_each(|suspect| suspect.share = 0);
    }
}
