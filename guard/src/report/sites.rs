//! Merges an alarm's stacks into sites, once for all the alarms of a step.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::config::{Rules, Suppressions};
use crate::engine::{Alarm, Cause, Evidence, Span, StackUsage};
use crate::model::{Frames, SignedBytes, SiteKey, Symbols, site_frames};

/// A site as the source has it, whatever stacks the optimiser gave it.
#[derive(Clone, Debug, Default)]
pub(crate) struct SiteShare {
    pub usage: StackUsage,
    pub frames: Frames,
    /// Its part in the alarm.
    pub share: SignedBytes,
    pub blocks: u64,
    /// How it leaks, if that is the alarm.
    pub leak: Option<Evidence>,
    pub(super) suppression: Option<usize>,
    pub(super) is_temporary: bool,
}

impl SiteShare {
    fn new(usage: StackUsage, frames: Frames, suppression: Option<usize>) -> Self {
        Self {
            usage,
            frames,
            suppression,
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(crate) struct Sites {
    pub(super) all: Vec<SiteShare>,
    /// A line's temporaries are apart from its other blocks, whose growth they would hide.
    positions: FxHashMap<(SiteKey, Option<usize>, bool), usize>,
    /// What each innermost line did, from whichever caller.
    lines: FxHashMap<SiteKey, StackUsage>,
    /// What is live at the sites that each entry of the suppressions file matches.
    pub(super) matched: BTreeMap<usize, SignedBytes>,
}

fn innermost_line(frames: &Frames) -> SiteKey {
    SiteKey::of(site_frames(frames).first().copied())
}

/// The stacks whose blocks outlive a step only because a step that the guard has found ends in the middle of a pass.
fn temporaries(stacks: &[StackUsage], span: Span, symbols: &dyn Symbols) -> FxHashSet<SiteKey> {
    let mut joined = FxHashMap::<_, StackUsage>::default();
    for stack in stacks {
        let key = SiteKey::of_whole(&symbols.frames(stack.stack));
        joined.entry(key).or_default().merge(stack);
    }
    joined.retain(|_, it| it.survivors.iter().any(|it| it.was_just_empty(span)));
    joined.into_keys().collect()
}

impl Sites {
    pub fn of_alarm(
        alarm: &Alarm,
        rules: &Rules,
        suppressions: &Suppressions,
        symbols: &dyn Symbols,
    ) -> Self {
        let temporaries = match alarm.cause {
            Cause::Leak { span, .. } if rules.finds_steps => {
                temporaries(&alarm.stacks, span, symbols)
            }
            _ => FxHashSet::default(),
        };
        Self::merge(&alarm.stacks, &temporaries, suppressions, symbols)
    }

    pub(super) fn merge(
        stacks: &[StackUsage],
        temporaries: &FxHashSet<SiteKey>,
        suppressions: &Suppressions,
        symbols: &dyn Symbols,
    ) -> Self {
        let (mut sites, mut greatest) = (Self::default(), Vec::new());
        for stack in stacks {
            let frames = symbols.frames(stack.stack);
            let suppression = suppressions.matching(&frames);
            if let Some(entry) = suppression {
                *sites.matched.entry(entry).or_default() += stack.live.bytes;
            }
            let line = sites.lines.entry(innermost_line(&frames));
            line.or_default().merge(stack);
            let is_temporary =
                !temporaries.is_empty() && temporaries.contains(&SiteKey::of_whole(&frames));
            let key = (SiteKey::of(&frames), suppression, is_temporary);
            let index = *sites.positions.entry(key).or_insert(sites.all.len());
            let Some(site) = sites.all.get_mut(index) else {
                greatest.push(stack.gain());
                sites.all.push(SiteShare {
                    is_temporary,
                    ..SiteShare::new(stack.clone(), frames, suppression)
                });
                continue;
            };
            // Of the library calls under one line, show the one that grew most.
            if stack.gain() > greatest[index] {
                (site.frames, greatest[index]) = (frames, stack.gain());
            }
            site.usage.merge(stack);
        }
        sites
    }

    /// The site of these frames, shown by them. It may not have allocated before.
    pub(super) fn of(&self, frames: Frames, suppression: Option<usize>) -> SiteShare {
        let index = self
            .positions
            .get(&(SiteKey::of(&frames), suppression, false));
        let usage = index.map(|&index| self.all[index].usage.clone());
        SiteShare::new(usage.unwrap_or_default(), frames, suppression)
    }

    pub(super) fn same_line(&self, frames: &Frames) -> StackUsage {
        let line = self.lines.get(&innermost_line(frames));
        line.cloned().unwrap_or_default()
    }
}
