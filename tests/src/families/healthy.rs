//! Families whose memory is bounded.

use std::collections::{HashSet, VecDeque};

use super::Pattern;
use super::site::{Buffer, Site};

pub const PATTERNS: &[Pattern] = &[
    ("result held over", held_over),
    ("replay buffer", replay_buffer),
    ("cache that fills and stays", fills_and_stays),
    ("workspace for each shape", workspaces),
    ("buffers by rounded length", buffers_by_length),
    ("prefetch queue", prefetch_queue),
    ("KV cache of each request", kv_cache),
    ("late optimiser state", late_state),
    ("sessions, oldest evicted", sessions),
    ("LRU cache", lru_cache),
    ("random eviction", random_eviction),
    ("requests in flight", in_flight),
    ("list reset in each epoch", reset_each_epoch),
    ("Vec made in each epoch", vec_of_each_epoch),
    ("high-water mark", high_water_mark),
    ("last few checkpoints", checkpoints),
    ("entries that expire", expiring),
    ("gradient accumulation", accumulation),
    ("pool of reused buffers", pool),
    ("queue under tides of load", tides),
    ("reservoir sample", reservoir),
    ("lengths that warm up", length_warm_up),
    ("cache flushed when full", flushed),
    ("continuous batching", continuous_batching),
    ("adapters loaded on demand", adapters),
    ("rollouts cleared at each update", rollouts),
    ("target network copied at times", target_network),
    ("best few checkpoints", best_checkpoints),
    ("beams that share prefixes", beams),
    ("resolution raised in stages", stages),
    ("shuffle buffer of each epoch", shuffle_buffer),
    ("connections of long-tailed life", connections),
    ("log merged into a bounded one", merged_log),
    ("full queue of varied sizes", varied_queue),
    ("sessions that still lengthen", lengthening),
    ("busy queue that keeps up", busy_queue),
    ("block whose size wanders", wandering),
];

fn held_over(site: &mut Site) {
    let mut last = None;
    for step in site.each_step() {
        let size = site.unit as f64 * site.long_tail();
        site.replace(step, &mut last, size as u64);
    }
}

fn replay_buffer(site: &mut Site) {
    let capacity = site.share_of_run(0.1, 0.7);
    for step in site.each_step() {
        let block = site.alloc_any(step);
        site.free(step + capacity, [block]);
    }
}

fn fills_and_stays(site: &mut Site) {
    for step in 1..=site.share_of_run(0.1, 0.7) {
        site.alloc_any(step);
    }
}

fn workspaces(site: &mut Site) {
    let (shapes, is_skewed) = (site.rng.u64(6..=16), site.rng.bool());
    let mut seen = HashSet::new();
    for step in site.each_step() {
        let shape = match is_skewed {
            true => site.popular_key(shapes),
            false => site.rng.u64(1..=shapes),
        };
        if seen.insert(shape) {
            site.alloc(step, shape * site.unit);
        }
    }
}

fn buffers_by_length(site: &mut Site) {
    let mut seen = HashSet::new();
    for step in site.each_step() {
        let length = ((40.0 * site.long_tail()) as u64).min(512).div_ceil(32);
        if seen.insert(length) {
            site.alloc(step, length * site.unit);
        }
    }
}

fn prefetch_queue(site: &mut Site) {
    let mut queue = VecDeque::new();
    for step in site.each_step() {
        for _ in 0..site.rng.usize(0..=2).min(9 - queue.len()) {
            queue.push_back(site.alloc(step, site.unit));
        }
        site.free(step, queue.pop_front());
    }
}

/// A step is a token, and a request has 5 to 40.
fn kv_cache(site: &mut Site) {
    let (mut cache, mut tokens, mut wanted) = (None, 0, 0);
    for step in site.each_step() {
        if tokens == wanted {
            (tokens, wanted) = (0, site.rng.u64(5..=40));
        }
        tokens += 1;
        site.replace(step, &mut cache, tokens * site.unit / 8);
    }
}

fn late_state(site: &mut Site) {
    let step = site.share_of_run(0.05, 1.0);
    for _ in 0..site.rng.u32(1..40) {
        site.alloc_any(step);
    }
}

/// Each turn replaces one session's cache with a longer one.
fn sessions(site: &mut Site) {
    let capacity = site.share_of_run(0.02, 0.25).clamp(2, 64) as usize;
    let mut open = VecDeque::new();
    for step in site.each_step() {
        let index = if open.is_empty() || site.rng.bool() {
            open.push_back((None, 0));
            open.len() - 1
        } else {
            site.rng.usize(..open.len())
        };
        let (cache, size) = &mut open[index];
        *size += site.rng.u64(site.unit / 4..site.unit);
        site.replace(step, cache, *size);
        if open.len() > capacity {
            site.free(step, open.pop_front().and_then(|(cache, _)| cache));
        }
    }
}

fn lru_cache(site: &mut Site) {
    let capacity = site.share_of_run(0.05, 0.3);
    let mut entries = VecDeque::new();
    for step in site.each_step() {
        let key = site.popular_key(20 * capacity);
        let found = entries.iter().position(|&(each, _)| each == key);
        let entry = found.and_then(|index| entries.remove(index));
        entries.push_back(entry.unwrap_or_else(|| (key, site.alloc_any(step))));
        if entries.len() as u64 > capacity {
            site.free(step, entries.pop_front().map(|(_, block)| block));
        }
    }
}

fn random_eviction(site: &mut Site) {
    let capacity = site.share_of_run(0.05, 0.6) as usize;
    let mut entries = Vec::new();
    for step in site.each_step() {
        if entries.len() == capacity {
            let victim = entries.swap_remove(site.rng.usize(..capacity));
            site.free(step, [victim]);
        }
        entries.push(site.alloc_any(step));
    }
}

fn in_flight(site: &mut Site) {
    let usual = site.between(1.0, 4.0);
    for step in site.each_step() {
        let (block, life) = (site.alloc_any(step), usual * site.long_tail());
        site.free(step + life as u64, [block]);
    }
}

fn reset_each_epoch(site: &mut Site) {
    let epoch = site.steps.div_ceil(site.rng.u64(2..=10));
    for step in site.each_step() {
        let block = site.alloc_any(step);
        site.free(step.next_multiple_of(epoch) + 1, [block]);
    }
}

fn vec_of_each_epoch(site: &mut Site) {
    let epoch = site.steps.div_ceil(site.rng.u64(2..=10));
    let mut buffer = Buffer::default();
    for step in site.each_step() {
        let batch = (step - 1) % epoch;
        if batch == 0 {
            site.free(step, std::mem::take(&mut buffer).block);
        }
        buffer.reserve(site, step, (batch + 1) * site.unit / 16);
    }
}

fn high_water_mark(site: &mut Site) {
    let mut buffer = Buffer::default();
    for step in site.each_step() {
        let length = site.unit as f64 * site.long_tail();
        buffer.reserve(site, step, length as u64);
    }
}

fn checkpoints(site: &mut Site) {
    let (epoch, kept) = (site.steps / site.rng.u64(6..=12), site.rng.u64(1..=3));
    for step in (epoch..=site.steps).step_by(epoch as usize) {
        let weights = [(); 6].map(|()| site.alloc(step, site.unit));
        site.free(step + kept * epoch, weights);
    }
}

/// Entries arrive at random, and a sweep now and then frees those that are too old.
fn expiring(site: &mut Site) {
    let (life, sweep) = (site.share_of_run(0.05, 0.4), site.share_of_run(0.01, 0.15));
    let probability = site.between(0.2, 1.0);
    for step in site.each_step() {
        if site.chance(probability) {
            let block = site.alloc_any(step);
            site.free((step + life).next_multiple_of(sweep), [block]);
        }
    }
}

fn accumulation(site: &mut Site) {
    let batches = site.rng.u64(2..=16);
    for step in site.each_step() {
        let gradients = [(); 2].map(|()| site.alloc(step, site.unit));
        site.free(step.next_multiple_of(batches), gradients);
    }
}

/// It adds a buffer whenever more are wanted at once than ever before.
fn pool(site: &mut Site) {
    let (clients, mut buffers) = (site.rng.usize(8..=64), 0);
    for step in site.each_step() {
        let wanted = (0..clients).filter(|_| site.chance(0.3)).count();
        for _ in buffers..wanted {
            site.alloc(step, site.unit);
        }
        buffers = buffers.max(wanted);
    }
}

/// The queue follows a load that rises and falls two to six times.
fn tides(site: &mut Site) {
    let (cycles, phase) = (site.between(2.0, 6.0), site.rng.f64());
    let depth = site.between(4.0, 20.0);
    let mut queue = VecDeque::new();
    for step in site.each_step() {
        let angle = std::f64::consts::TAU * (cycles * step as f64 / site.steps as f64 + phase);
        let wanted = (depth * (1.0 + angle.sin()) + site.between(0.0, 3.0)) as usize;
        let served = queue.len().saturating_sub(wanted).max(1).min(queue.len());
        site.free(step, queue.drain(..served));
        while queue.len() < wanted {
            queue.push_back(site.alloc_any(step));
        }
    }
}

fn reservoir(site: &mut Site) {
    let mut slots = vec![None; site.share_of_run(0.03, 0.3) as usize];
    for step in site.each_step() {
        let index = match step as usize <= slots.len() {
            true => step as usize - 1,
            false => site.rng.usize(..step as usize),
        };
        if let Some(slot) = slots.get_mut(index) {
            site.replace(step, slot, site.unit);
        }
    }
}

/// The longest length allowed rises to its limit, and the last result is held over.
fn length_warm_up(site: &mut Site) {
    let (warm_up, mut last) = (site.share_of_run(0.2, 0.7), None);
    for step in site.each_step() {
        let longest = site.unit + 8 * site.unit * step.min(warm_up) / warm_up;
        let size = site.rng.u64(longest * 3 / 4..=longest);
        site.replace(step, &mut last, size);
    }
}

fn flushed(site: &mut Site) {
    let capacity = site.share_of_run(0.03, 0.3) as usize;
    let mut entries = Vec::new();
    for step in site.each_step() {
        if site.rng.bool() {
            if entries.len() == capacity {
                site.free(step, entries.drain(..));
            }
            entries.push(site.alloc_any(step));
        }
    }
}

/// Each of four sequences takes a page for every fourth token, and frees them all when it ends.
fn continuous_batching(site: &mut Site) {
    for _ in 0..4 {
        let mut start = 1;
        while start <= site.steps {
            let end = start + (8.0 * site.long_tail()).min(60.0) as u64;
            for step in (start..end.min(site.steps + 1)).step_by(4) {
                let page = site.alloc(step, site.unit);
                site.free(end, [page]);
            }
            start = end;
        }
    }
}

/// Three to eight adapters of several blocks each are first asked for at any early time.
fn adapters(site: &mut Site) {
    for _ in 0..site.rng.u32(3..=8) {
        let step = 1 + (0.7 * site.rng.f64().powi(2) * site.steps as f64) as u64;
        for _ in 0..4 {
            site.alloc(step, site.unit);
        }
    }
}

fn rollouts(site: &mut Site) {
    let (horizon, mut held) = (site.share_of_run(0.03, 0.2), Vec::new());
    for step in site.each_step() {
        held.push(site.alloc_any(step));
        if step % horizon == 0 {
            site.free(step + 1, held.drain(..));
        }
    }
}

fn target_network(site: &mut Site) {
    let (interval, mut layers) = (site.share_of_run(0.05, 0.3), [None; 6]);
    for step in site.each_step().filter(|step| step % interval == 0) {
        for (slot, width) in layers.iter_mut().zip(1..) {
            site.replace(step, slot, width * site.unit);
        }
    }
}

fn best_checkpoints(site: &mut Site) {
    let (interval, most, mut best) = (
        site.share_of_run(0.02, 0.1),
        site.rng.usize(2..=5),
        Vec::new(),
    );
    for step in site.each_step().filter(|step| step % interval == 0) {
        let loss = site.between(1.0, 1.5) / (step as f64).sqrt();
        best.push((loss, site.alloc(step, site.unit)));
        best.sort_by(|a, b| a.0.total_cmp(&b.0));
        site.free(step, best.drain(most.min(best.len())..).map(|it| it.1));
    }
}

/// Each token adds a block to each beam. Most beams die young, and the rest with the request.
fn beams(site: &mut Site) {
    let mut end = 0;
    for step in site.each_step() {
        if step > end {
            end = step + site.share_of_run(0.02, 0.15);
        }
        for beam in 0..4 {
            let life = if beam == 0 {
                u64::MAX
            } else {
                site.rng.u64(1..4)
            };
            let block = site.alloc(step, site.unit);
            site.free(step.saturating_add(life).min(end + 1), [block]);
        }
    }
}

fn stages(site: &mut Site) {
    let (length, mut batch) = (site.share_of_run(0.1, 0.23), None);
    for step in site.each_step() {
        site.replace(step, &mut batch, site.unit << (step / length).min(3));
    }
}

fn shuffle_buffer(site: &mut Site) {
    let (epoch, mut held) = (site.share_of_run(0.15, 0.5), Vec::new());
    for step in site.each_step() {
        held.push(site.alloc_any(step));
        if step % epoch == 0 {
            site.free(step + 1, held.drain(..));
        } else if held.len() as u64 > epoch / 3 {
            let drawn = held.swap_remove(site.rng.usize(..held.len()));
            site.free(step + 1, [drawn]);
        }
    }
}

fn connections(site: &mut Site) {
    let usual = site.share_of_run(0.01, 0.03) as f64;
    for step in site.each_step() {
        let life = (usual * site.long_tail().min(20.0)) as u64;
        let block = site.alloc_any(step);
        site.free(step + life, [block]);
    }
}

fn merged_log(site: &mut Site) {
    let (most, mut parts, mut merged) = (site.share_of_run(0.1, 0.5), Vec::new(), None);
    for step in site.each_step() {
        parts.push(site.alloc(step, site.unit));
        if parts.len() == 4 {
            site.free(step + 1, parts.drain(..));
            site.replace(step, &mut merged, site.unit * step.min(most));
        }
    }
}

/// Its sizes vary a hundredfold. It is full from the start, or fills an entry a step.
fn varied_queue(site: &mut Site) {
    let capacity = site.share_of_run(0.2, 0.7).min(200);
    let at_first = if site.rng.bool() { capacity } else { 0 };
    let mut queue = VecDeque::new();
    for step in (0..at_first).map(|_| 1).chain(site.each_step()) {
        let size = site.spread(100.0);
        queue.push_back(site.alloc(step, size));
        if queue.len() as u64 > capacity {
            site.free(step, queue.pop_front());
        }
    }
}

/// A session starts afresh after a dozen turns at most, but there are so many that few get that far.
fn lengthening(site: &mut Site) {
    let mut sessions = vec![(None, 0); site.share_of_run(0.2, 0.3) as usize];
    let most_turns = site.rng.u64(6..=12);
    for step in site.each_step() {
        let index = site.rng.usize(..sessions.len());
        let (cache, size) = &mut sessions[index];
        if *size >= most_turns * site.unit {
            *size = 0;
        }
        *size += site.rng.u64(site.unit..2 * site.unit);
        site.replace(step, cache, *size);
    }
}

/// It is fed at random, at 60% to 90% of the rate at which it can be drained.
fn busy_queue(site: &mut Site) {
    let (load, mut queue) = (site.between(0.6, 0.9), VecDeque::new());
    for step in site.each_step() {
        site.free(step, queue.pop_front());
        for _ in 0..4 {
            if site.chance(load / 4.0) {
                queue.push_back(site.alloc_any(step));
            }
        }
    }
}

/// Each step multiplies its size by a noisy factor, which pulls it back towards the usual.
fn wandering(site: &mut Site) {
    let (memory, mut factor, mut block) = (site.share_of_run(0.02, 0.2) as f64, 1f64, None);
    for step in site.each_step() {
        factor = factor.powf(1.0 - 1.0 / memory) * (site.between(-1.0, 1.0) / memory.sqrt()).exp();
        site.replace(step, &mut block, (factor * site.unit as f64) as u64);
    }
}
