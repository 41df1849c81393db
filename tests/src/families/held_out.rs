//! Families that were written from public bug reports after the criterion was settled. Each names the
//! project of its report. Change the criterion for one of these, and it belongs with the others.

use std::collections::{HashSet, VecDeque};

use super::Pattern;
use super::site::{Buffer, Site};

pub const HEALTHY: &[Pattern] = &[
    ("channel that keeps its capacity", channel_capacity),
    ("snapshots within a byte budget", byte_budget),
    ("several caches with limits", limited_caches),
    ("frames kept for each video", videos),
    ("outputs kept until epoch's end", epoch_outputs),
    ("free lists of several threads", free_lists),
    ("history at two resolutions", rolling_history),
    ("memtables flushed when full", memtables),
    ("lost tracks evicted in time", evicted_tracks),
    ("aborts reclaimed in time", reclaimed_aborts),
];

pub const LEAKING: &[Pattern] = &[
    ("pages of aborted requests", aborted_pages),
    ("one page of each request", last_page),
    ("an atlas for each font size", font_sizes),
    ("targets of each window size", resized_targets),
    ("subscriber that stops reading", stalled_subscriber),
    ("model kept at each switch", switched_models),
    ("state of vanished tracks", vanished_tracks),
    ("merges that fall behind", late_merges),
    ("table of stale descriptors", stale_descriptors),
    ("memory bank of a long video", memory_bank),
];

/// flume: a consumer stalls now and then, and the queue keeps the room that its longest stall needed.
fn channel_capacity(site: &mut Site) {
    let (mut buffer, mut waiting, mut stalled_until) = (Buffer::default(), 0, 0);
    let stalls = site.between(5.0, 20.0) / site.steps as f64;
    for step in site.each_step() {
        if step > stalled_until && site.chance(stalls) {
            stalled_until = step + site.share_of_run(0.005, 0.06);
        }
        waiting = if step <= stalled_until {
            waiting + 1
        } else {
            1
        };
        buffer.reserve(site, step, waiting * site.unit / 8);
    }
}

/// ollama: each request leaves a snapshot of its cache, and the oldest go once they pass a budget.
fn byte_budget(site: &mut Site) {
    let budget = 2 * site.unit * site.share_of_run(0.1, 0.55);
    let (mut snapshots, mut held) = (VecDeque::new(), 0);
    for step in site.each_step() {
        let size = (site.unit as f64 * site.long_tail().min(10.0)) as u64;
        snapshots.push_back((size, site.alloc(step, size)));
        held += size;
        while let Some((size, block)) = snapshots.pop_front_if(|_| held > budget) {
            held -= size;
            site.free(step, [block]);
        }
    }
}

/// GeneMANIA: queries seldom repeat, and fill several caches, each up to its own limit.
fn limited_caches(site: &mut Site) {
    for _ in 0..site.rng.u32(2..=4) {
        let (misses, mut entries) = (site.between(0.3, 1.0), VecDeque::new());
        let limit = (misses * site.share_of_run(0.1, 0.65) as f64) as usize;
        for step in site.each_step() {
            if site.chance(misses) {
                entries.push_back(site.alloc_any(step));
                site.free(step, entries.drain(..entries.len().saturating_sub(limit)));
            }
        }
    }
}

/// armory: a tracker holds every frame of a video until the next video starts.
fn videos(site: &mut Site) {
    let mut end = 0;
    for step in site.each_step() {
        if step > end {
            end += site.share_of_run(0.12, 0.3);
        }
        let frame = site.alloc(step, site.unit);
        site.free(end + 1, [frame]);
    }
}

/// packnet-sfm: an epoch's outputs are freed after its validation, and the run ends anywhere in an epoch.
fn epoch_outputs(site: &mut Site) {
    let epoch = site.share_of_run(0.15, 0.6);
    for step in site.each_step() {
        let is_training = (step - 1) % epoch < epoch * 4 / 5;
        let output = site.alloc(step, site.unit / if is_training { 1 } else { 8 });
        site.free(step.next_multiple_of(epoch) + 1, [output]);
    }
}

/// Legion: each thread's free list converges on its high-water mark.
fn free_lists(site: &mut Site) {
    let mut lists = vec![0; site.rng.usize(2..=8)];
    for step in site.each_step() {
        for held in &mut lists {
            let wanted = (0..12).filter(|_| site.chance(0.4)).count();
            (*held..wanted).for_each(|_| _ = site.alloc(step, site.unit));
            *held = wanted.max(*held);
        }
    }
}

/// aMule: statistics keep every recent sample, and one in four of the older ones, up to a greatest age.
fn rolling_history(site: &mut Site) {
    let (recent, oldest) = (site.share_of_run(0.03, 0.15), site.share_of_run(0.3, 0.7));
    for step in site.each_step() {
        let sample = site.alloc(step, site.unit);
        site.free(step + if step % 4 == 0 { oldest } else { recent }, [sample]);
    }
}

/// ScyllaDB: a full memtable is freed when its flush ends, while the next one fills.
fn memtables(site: &mut Site) {
    let (full, mut table) = (site.share_of_run(0.05, 0.35), Vec::new());
    for step in site.each_step() {
        for _ in 0..site.rng.u32(0..=2) {
            table.push(site.alloc(step, site.unit));
        }
        if table.len() as u64 >= full {
            let flush = site.rng.u64(1..=full / 2 + 1);
            site.free(step + flush, table.drain(..));
        }
    }
}

/// Objects come into view and leave it. Each one's state is replaced in every fourth frame that shows it.
fn tracks(site: &mut Site, evicted_after: Option<u64>) {
    let arrivals = site.between(0.15, 0.6);
    for first in site.each_step() {
        if site.chance(arrivals) {
            let (last, mut state) = (first + (4.0 * site.long_tail().min(8.0)) as u64, None);
            for step in (first..=last.min(site.steps)).step_by(4) {
                site.replace(step, &mut state, site.unit);
            }
            if let Some(frames) = evicted_after {
                site.free(last + frames, state);
            }
        }
    }
}

/// Roboflow Inference, with its fix.
fn evicted_tracks(site: &mut Site) {
    let frames = site.share_of_run(0.05, 0.4);
    tracks(site, Some(frames));
}

/// Roboflow Inference: nothing removes the state of an object that has left the view.
fn vanished_tracks(site: &mut Site) {
    tracks(site, None);
}

/// A request in each step takes a few pages. Some are aborted while they wait for a transfer.
fn aborts(site: &mut Site, reclaimed_after: Option<u64>) {
    let aborted = site.between(0.08, 0.2);
    for step in site.each_step() {
        let pages = (0..site.rng.u32(1..=4)).map(|_| site.alloc(step, site.unit));
        let pages = Vec::from_iter(pages);
        let life = match site.chance(aborted) {
            true => reclaimed_after,
            false => Some(site.rng.u64(1..=6)),
        };
        if let Some(life) = life {
            site.free(step + life, pages);
        }
    }
}

/// vLLM, with its fix: a sweep frees them after a period of grace.
fn reclaimed_aborts(site: &mut Site) {
    let grace = site.share_of_run(0.1, 0.5);
    aborts(site, Some(grace));
}

/// vLLM: their pages wait for a signal that never comes.
fn aborted_pages(site: &mut Site) {
    aborts(site, None);
}

/// imp: eight requests run at once, take a page every fourth token, and return all but one.
fn last_page(site: &mut Site) {
    for _ in 0..8 {
        let mut start = site.rng.u64(1..=8);
        while start <= site.steps {
            let end = start + site.rng.u64(8..=40);
            site.alloc(start, site.unit);
            for step in (start + 4..end.min(site.steps + 1)).step_by(4) {
                let page = site.alloc(step, site.unit);
                site.free(end, [page]);
            }
            start = end;
        }
    }
}

/// Bevy: a title's font size pulses, and each size that has not been seen gets an atlas.
fn font_sizes(site: &mut Site) {
    let (pace, mut time, mut seen) = (site.between(0.02, 0.3), 0.0, HashSet::new());
    for step in site.each_step() {
        time += pace * site.between(0.9, 1.1);
        let size = 1.5 + f64::sin(time);
        if seen.insert((size as f32).to_bits()) {
            site.alloc(step, (size * size * site.unit as f64) as u64);
        }
    }
}

/// wgpu: the window is dragged now and then, and the render targets of each size stay.
fn resized_targets(site: &mut Site) {
    let drags = site.between(8.0, 20.0) / site.steps as f64;
    let mut dragged_until = 1;
    for step in site.each_step() {
        if site.chance(drags) {
            dragged_until = step + site.share_of_run(0.0, 0.02);
        }
        if step <= dragged_until {
            (0..3).for_each(|_| _ = site.alloc_any(step));
        }
    }
}

/// cadis: each event is copied to every subscriber's queue, and at some point one stops reading.
fn stalled_subscriber(site: &mut Site) {
    let (stall, events) = (site.share_of_run(0.05, 0.6), site.between(0.4, 1.0));
    for step in site.each_step() {
        for subscriber in 0..if site.chance(events) { 3 } else { 0 } {
            let (copy, wait) = (site.alloc_any(step), site.rng.u64(1..=3));
            if subscriber > 0 || step < stall {
                site.free(step + wait, [copy]);
            }
        }
    }
}

/// InvokeAI: the user switches models at will, and a part of the old one stays each time.
fn switched_models(site: &mut Site) {
    let (switches, mut layers) = (site.between(8.0, 20.0) / site.steps as f64, Vec::new());
    for step in site.each_step() {
        if step == 1 || site.chance(switches) {
            site.free(step, layers.drain(..).skip(2));
            let size = site.spread(4.0);
            layers.extend((0..8).map(|_| site.alloc(step, size)));
        }
    }
}

/// ScyllaDB: a flushed memtable is freed once it is merged into the cache, which is slower than filling one.
fn late_merges(site: &mut Site) {
    let (filling, slower) = (site.share_of_run(0.03, 0.1), site.between(1.3, 2.0));
    let mut merged_by = 0;
    for first in site.each_step().step_by(filling as usize) {
        let steps = first..(first + filling).min(site.steps + 1);
        let table = Vec::from_iter(steps.map(|step| site.alloc(step, site.unit)));
        let merging = filling as f64 * slower * site.between(0.8, 1.2);
        merged_by = merged_by.max(first + filling) + merging.round() as u64;
        site.free(merged_by, table);
    }
}

/// Bevy: a cache frees its textures but keeps their keys, of which each resize brings some more.
fn stale_descriptors(site: &mut Site) {
    let (mut table, mut keys, resizes) = (Buffer::default(), 1, site.between(0.2, 0.7));
    for step in site.each_step() {
        if site.chance(resizes) {
            keys += site.rng.u64(1..=8);
        }
        table.reserve(site, step, keys * site.unit / 64);
    }
}

/// Segment-and-Track-Anything: every few frames, the features of all objects so far join one tensor.
fn memory_bank(site: &mut Site) {
    let (gap, mut objects) = (site.share_of_run(0.02, 0.1), 1);
    let (mut bank, mut size) = (None, 0);
    for step in site.each_step().step_by(gap as usize) {
        objects += u64::from(site.chance(0.3));
        size += objects * site.unit / 4;
        site.replace(step, &mut bank, size);
    }
}
