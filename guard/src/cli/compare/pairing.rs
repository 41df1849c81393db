//! Finds which guard, place and site of the old run is which of the new, though lines have moved, the
//! project lies in another folder and a rank has another GPU.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::Path;

use rustc_hash::FxHashMap;

use super::run::{Run, Saved, SavedPlace};
use crate::cli::portable::name_and_line;
use crate::cli::trace::process::Process;
use crate::model::{Frame, SiteUsage};

/// Something of the old run and of the new. One of the two may be missing.
pub(super) type Pair<T> = (Option<T>, Option<T>);

/// The hash of what two things must share to be a pair. `None` pairs with nothing.
type Key = Option<u64>;

fn key(parts: impl Hash) -> Key {
    Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(parts))
}

/// Pairs what shares its first key, then what is left by its second, and so on. Several that share a key
/// pair off in their order.
fn pair<T: Copy, const N: usize>(old: Vec<(T, [Key; N])>, new: Vec<(T, [Key; N])>) -> Vec<Pair<T>> {
    let mut old: Vec<_> = old.into_iter().map(Some).collect();
    let mut pairs: Vec<Pair<T>> = new.iter().map(|it| (None, Some(it.0))).collect();
    for round in 0..N {
        let mut waiting = FxHashMap::<u64, VecDeque<usize>>::default();
        for (index, item) in old.iter().enumerate() {
            if let Some(key) = item.and_then(|it| it.1[round]) {
                waiting.entry(key).or_default().push_back(index);
            }
        }
        for (pair, (_, keys)) in pairs.iter_mut().zip(&new).filter(|it| it.0.0.is_none()) {
            let partner = keys[round].and_then(|key| waiting.get_mut(&key)?.pop_front());
            pair.0 = partner.and_then(|index| Some(old[index].take()?.0));
        }
    }
    pairs.extend(old.into_iter().flatten().map(|it| (Some(it.0), None)));
    pairs
}

/// A guard's report, and its process's rank where the runs have several.
#[derive(Clone, Copy)]
pub(super) struct Guard<'a> {
    pub rank: Option<u32>,
    pub saved: &'a Saved,
    pub process: &'a Process<Saved>,
}

/// How many processes have a guard of each name, whatever its line.
pub(super) fn processes_by_guard(run: &Run) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for process in &run.processes {
        let names = process
            .reports
            .iter()
            .map(|it| name_and_line(&it.report.name).0);
        for name in BTreeSet::from_iter(names) {
            *counts.entry(name).or_default() += 1;
        }
    }
    counts
}

/// Guards pair by rank and name. A rank's only guard may have been renamed.
pub(super) fn guards<'a>(old: &'a Run, new: &'a Run) -> Vec<Pair<Guard<'a>>> {
    let has_ranks = [old, new].iter().any(|run| {
        let mut pairs = run.processes.windows(2);
        pairs.any(|pair| pair[0].rank != pair[1].rank)
    });
    let keyed = |run: &'a Run| {
        let guards = run.processes.iter().flat_map(|process| {
            let rank = process.rank.filter(|_| has_ranks);
            process.reports.iter().map(move |saved| Guard {
                rank,
                saved,
                process,
            })
        });
        let mut guards: Vec<_> = guards.collect();
        let peak = |it: &Guard| it.saved.places.iter().map(|it| it.usage.peak).max();
        guards.sort_by_key(|it| (it.rank, name_and_line(&it.saved.report.name), peak(it)));
        let stem = |it: &Guard<'a>| name_and_line(&it.saved.report.name).0;
        let mut keyed = Vec::new();
        for of_rank in guards.chunk_by(|a, b| a.rank == b.rank) {
            for namesakes in of_rank.chunk_by(|a, b| stem(a) == stem(b)) {
                keyed.extend(namesakes.iter().map(|it| {
                    // While a file has as many guards as before, their order says more than their lines.
                    let keys = [
                        key((it.rank, stem(it), namesakes.len())),
                        key((it.rank, &it.saved.report.name)),
                        key((it.rank, stem(it))),
                        key(it.rank).filter(|_| of_rank.len() == 1),
                    ];
                    (*it, keys)
                }));
            }
        }
        keyed
    };
    pair(keyed(old), keyed(new))
}

/// CUDA graphs have no size, and are left out.
pub(super) fn places<'a>(old: &'a Saved, new: &'a Saved) -> Vec<Pair<&'a SavedPlace>> {
    let keyed = |saved: &'a Saved| {
        let places = saved.places.iter();
        let places = places.filter(|it| !it.usage.place.counts_objects());
        let keys = |it: &SavedPlace| [key((&it.kind, it.usage.place.device)), key(&it.kind)];
        places.map(|it| (it, keys(it))).collect()
    };
    pair(keyed(old), keyed(new))
}

/// Sites pair by the files and functions of their frames. Of several in one function, the likest pair
/// first, so that the one left over is the one that was added.
pub(super) fn sites<'a>(old: &'a [SiteUsage], new: &'a [SiteUsage]) -> Vec<Pair<&'a SiteUsage>> {
    let moved = moved_files(old, new);
    let keyed = |sites: &'a [SiteUsage], moved: &FxHashMap<&Path, &'a Path>| {
        let lines =
            |site: &SiteUsage| -> Vec<_> { site.frames.iter().rev().map(|it| it.line).collect() };
        let mut sites: Vec<_> = sites.iter().collect();
        sites.sort_by_cached_key(|site| lines(site));
        let keyed = sites.into_iter().map(|site| {
            let file = |file: &'a Path| moved.get(file).copied().unwrap_or(file);
            let call = |it: &'a Frame| (it.file.as_deref().map(file), &it.function);
            let calls: Vec<_> = site.frames.iter().map(call).collect();
            let columns: Vec<_> = site.frames.iter().map(|it| it.column).collect();
            let source = site.source.as_deref().map(str::trim);
            let statistics = (site.at_peak, site.kept, site.allocations);
            let keys = [
                key((&calls, source, &columns, statistics, lines(site))),
                key((&calls, source, &columns, statistics)),
                key((&calls, source, &columns, site.at_peak)),
                key((&calls, source, &columns)),
                key((&calls, source)),
                // The same line in a function that has a new name, or a new caller.
                source.and(key((calls.first().map(|it| it.0), source))),
                key((&calls, statistics)),
                key(&calls),
            ];
            (site, keys)
        });
        keyed.collect()
    };
    pair(keyed(old, &moved), keyed(new, &FxHashMap::default()))
}

/// For each file of the old sites, the file of the new whose path ends most like its own. Of
/// several it is the shortest, so that `src/lib.rs` is the root package's and no member's.
fn moved_files<'a>(old: &'a [SiteUsage], new: &'a [SiteUsage]) -> FxHashMap<&'a Path, &'a Path> {
    let files = |sites: &'a [SiteUsage]| -> BTreeSet<&Path> {
        let frames = sites.iter().flat_map(|site| &site.frames);
        frames.filter_map(|frame| frame.file.as_deref()).collect()
    };
    let mut new = Vec::from_iter(files(new));
    new.sort_by_cached_key(|file| Reverse(file.iter().count()));
    let ends = new
        .into_iter()
        .flat_map(|file| endings(file).map(move |it| (it, file)));
    let by_ending: FxHashMap<_, _> = ends.collect();
    let moved = files(old).into_iter().filter_map(|file| {
        let likest = endings(file).filter_map(|it| by_ending.get(&it)).last()?;
        Some((file, *likest))
    });
    moved.collect()
}

/// The keys of a path's last part, of its last two, and so on.
fn endings(file: &Path) -> impl Iterator<Item = Key> {
    file.iter().rev().scan(None, |ending, part| {
        *ending = key((*ending, part));
        Some(*ending)
    })
}
