//! Turns the statistics of a place's stacks into those of its sites.

use rustc_hash::FxHashMap;

use crate::model::{SiteKey, SiteUsage, StackId, Symbols, naming_frames};

/// So that a report stays small, the sites after this many are told apart only by their innermost line.
const MOST_SITES: usize = 1000;
const MOST_FRAMES: usize = 32;

/// The sum of one or more stacks, and the first of them.
struct Group {
    stack: StackId,
    site: SiteKey,
    line: SiteKey,
    usage: SiteUsage,
}

/// The sites of these stacks, the largest first.
pub(crate) fn sites(stacks: Vec<(StackId, SiteUsage)>, symbols: &dyn Symbols) -> Vec<SiteUsage> {
    let are_few = stacks.len() <= MOST_SITES;
    let stacks = stacks.into_iter().map(|(stack, usage)| {
        let frames = match are_few {
            true => symbols.frames(stack),
            false => symbols.frames_once(stack),
        };
        let line = SiteKey::of(naming_frames(&frames).first().copied());
        Group {
            stack,
            site: SiteKey::of(&frames),
            line,
            usage,
        }
    });
    let mut sites = merge(stacks, |group| group.site);
    let small = merge(sites.drain(sites.len().min(MOST_SITES)..), |group| {
        group.line
    });

    let mut sources = FxHashMap::default();
    let named = sites.into_iter().map(|site| (site, MOST_FRAMES));
    let named = named.chain(small.into_iter().map(|site| (site, 1)));
    let named = named.map(|(group, most)| {
        let (mut usage, frames) = (group.usage, symbols.frames(group.stack));
        let frames = naming_frames(&frames).into_iter().take(most);
        usage.frames = frames.cloned().collect();
        usage.source = usage.location().and_then(|frame| {
            let source = sources.entry(frame.clone());
            source.or_insert_with(|| symbols.source_line(frame)).clone()
        });
        usage
    });
    let mut sites: Vec<_> = named.collect();
    sites.sort_by_key(SiteUsage::order);
    sites
}

/// Sums the groups that share a key, and puts the largest sum first.
fn merge(groups: impl Iterator<Item = Group>, key: fn(&Group) -> SiteKey) -> Vec<Group> {
    let (mut sums, mut known) = (Vec::<Group>::new(), FxHashMap::default());
    for group in groups {
        let index = *known.entry(key(&group)).or_insert(sums.len());
        match sums.get_mut(index) {
            Some(sum) => sum.usage.add(&group.usage),
            None => sums.push(group),
        }
    }
    sums.sort_by_key(|sum| sum.usage.order());
    sums
}
