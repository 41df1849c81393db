//! Families that gain for as long as they run.

use std::collections::{HashMap, VecDeque};

use super::Pattern;
use super::site::{Buffer, Site};

pub const PATTERNS: &[Pattern] = &[
    ("a block of each step", every_step),
    ("a block now and then", now_and_then),
    ("a graph of each epoch", each_epoch),
    ("validation never reset", validation),
    ("cancelled requests", cancelled),
    ("abandoned sessions", abandoned),
    ("outgrown scratch buffers", outgrown),
    ("queue drained too slowly", slow_queue),
    ("cache never cleared", never_cleared),
    ("Vec of metrics", metrics),
    ("leak that starts late", starts_late),
    ("errors that come in bursts", bursts),
    ("eviction that misses some", missed_evictions),
    ("histories never trimmed", histories),
    ("reset that leaves the last", partial_reset),
    ("leak that speeds up", speeds_up),
    ("two Vecs from one line", two_vecs),
    ("epochs of uneven length", uneven_epochs),
    ("a snapshot at each interval", snapshots),
    ("a handle for each reconnect", reconnects),
    ("cache keyed by a timestamp", unique_keys),
    ("retries that keep an attempt", retries),
    ("segments merged, never dropped", segments),
    ("a leak in the daytime only", daytime),
    ("prompt cache with a long tail", prompts),
    ("history joined every few steps", joined),
    ("leak beside preloaded batches", beside_preloaded),
    ("several leaks in each epoch", several_an_epoch),
    ("block times a noisy factor", noisy_factor),
    ("seven short bursts", seven_bursts),
    ("queue fed a little too fast", overfed_queue),
    ("cache by shape that misses", missing_shapes),
];

fn every_step(site: &mut Site) {
    for step in site.each_step() {
        site.alloc_any(step);
    }
}

fn now_and_then(site: &mut Site) {
    let probability = site.between(0.15, 0.5);
    for step in site.each_step() {
        if site.chance(probability) {
            site.alloc_any(step);
        }
    }
}

/// It is kept in the first step of each of 5 to 10 epochs, or in the last.
fn each_epoch(site: &mut Site) {
    let epoch = site.steps / site.rng.u64(5..=10);
    let first = if site.rng.bool() { 1 } else { epoch };
    let blocks = site.rng.u32(1..=20);
    for step in (first..=site.steps).step_by(epoch as usize) {
        for _ in 0..blocks {
            site.alloc_any(step);
        }
    }
}

/// The last fifth of each epoch keeps a block a step.
fn validation(site: &mut Site) {
    let epoch = site.steps / site.rng.u64(5..=10);
    for step in site.each_step() {
        if (step - 1) % epoch >= epoch * 4 / 5 {
            site.alloc(step, site.unit);
        }
    }
}

fn cancelled(site: &mut Site) {
    let probability = site.between(0.1, 0.2);
    for step in site.each_step() {
        let (block, life) = (site.alloc_any(step), site.rng.u64(1..=4));
        if !site.chance(probability) {
            site.free(step + life, [block]);
        }
    }
}

/// A session starts in every step and has up to four turns. One in five is never closed.
fn abandoned(site: &mut Site) {
    for start in site.each_step() {
        let (mut cache, mut step) = (None, start);
        for turn in 1..=site.rng.u64(1..=4) {
            if step <= site.steps {
                site.replace(step, &mut cache, turn * site.unit);
            }
            step += site.rng.u64(1..=8);
        }
        if !site.chance(0.2) {
            site.free(step, cache);
        }
    }
}

fn outgrown(site: &mut Site) {
    let interval = site.rng.usize(2..=8);
    for step in site.each_step().step_by(interval) {
        site.alloc(step, site.unit + step * site.unit / 64);
    }
}

fn slow_queue(site: &mut Site) {
    let surplus = site.between(0.3, 0.8);
    queue_with_surplus(site, surplus);
}

/// One entry leaves in each step and one arrives. `surplus` is the chance of a second.
fn queue_with_surplus(site: &mut Site, surplus: f64) {
    let mut queue = VecDeque::new();
    for step in site.each_step() {
        for _ in 0..1 + u32::from(site.chance(surplus)) {
            queue.push_back(site.alloc_any(step));
        }
        site.free(step, queue.pop_front());
    }
}

fn never_cleared(site: &mut Site) {
    let (mut cache, mut tokens) = (None, 0);
    for step in site.each_step() {
        tokens += (4.0 * site.long_tail()) as u64;
        site.replace(step, &mut cache, tokens * site.unit / 64);
    }
}

fn metrics(site: &mut Site) {
    let (mut buffer, mut length) = (Buffer::default(), 0);
    let usual = site.rng.u64(2048..65536);
    for step in site.each_step() {
        length += site.rng.u64(usual / 2..2 * usual);
        buffer.reserve(site, step, length);
    }
}

/// The line holds its result over, until at some point it stops freeing it.
fn starts_late(site: &mut Site) {
    let start = site.share_of_run(0.3, 0.65);
    for step in site.each_step() {
        let block = site.alloc_any(step);
        if step < start {
            site.free(step + 1, [block]);
        }
    }
}

/// Failures come a few steps at a time, and each keeps its block.
fn bursts(site: &mut Site) {
    let mut is_failing = false;
    for step in site.each_step() {
        is_failing = site.chance(if is_failing { 0.6 } else { 0.15 });
        let block = site.alloc_any(step);
        if !is_failing {
            site.free(step + 1, [block]);
        }
    }
}

/// A cache turns over, but one evicted entry in four is still held elsewhere.
fn missed_evictions(site: &mut Site) {
    let capacity = site.share_of_run(0.05, 0.25);
    for step in site.each_step() {
        let block = site.alloc_any(step);
        if !site.chance(0.25) {
            site.free(step + capacity, [block]);
        }
    }
}

/// A fixed set of sessions, each of whose caches is replaced by a longer one at its every turn.
fn histories(site: &mut Site) {
    let mut sessions = vec![(None, 0); site.rng.usize(2..=16)];
    for step in site.each_step() {
        let index = site.rng.usize(..sessions.len());
        let (cache, size) = &mut sessions[index];
        *size += site.rng.u64(site.unit / 16..site.unit / 4);
        site.replace(step, cache, *size);
    }
}

/// Each of 8 to 15 epochs frees its blocks, but for the last one.
fn partial_reset(site: &mut Site) {
    let epoch = site.steps / site.rng.u64(8..=15);
    for step in site.each_step() {
        let block = site.alloc_any(step);
        if step % epoch != 0 {
            site.free(step.next_multiple_of(epoch), [block]);
        }
    }
}

fn speeds_up(site: &mut Site) {
    for step in site.each_step() {
        if site.chance(0.6 * step as f64 / site.steps as f64) {
            site.alloc_any(step);
        }
    }
}

/// One helper extends two `Vec`s, at different rates.
fn two_vecs(site: &mut Site) {
    for _ in 0..2 {
        let (mut buffer, rate) = (Buffer::default(), site.rng.u64(2048..16384));
        for step in site.each_step() {
            buffer.reserve(site, step, step * rate);
        }
    }
}

/// Each of about 6 to 10 epochs keeps a block, and their lengths differ by up to a fifth.
fn uneven_epochs(site: &mut Site) {
    let epoch = site.steps as f64 / site.between(6.0, 10.0);
    let mut step = 1;
    while step <= site.steps {
        site.alloc(step, site.unit);
        step += (epoch * site.between(0.8, 1.2)).round() as u64;
    }
}

fn snapshots(site: &mut Site) {
    let interval = site.share_of_run(0.02, 0.15);
    for step in site.each_step().filter(|step| step % interval == 0) {
        (1..=6).for_each(|width| _ = site.alloc(step, width * site.unit));
    }
}

/// The present connection is live, and each earlier one was to be closed.
fn reconnects(site: &mut Site) {
    let chance = site.between(12.0, 30.0) / site.steps as f64;
    for step in site.each_step() {
        if step == 1 || site.chance(chance) {
            site.alloc(step, site.unit);
        }
    }
}

/// Its other keys are few, and are soon all there.
fn unique_keys(site: &mut Site) {
    let (share, mut cache) = (site.between(0.2, 0.6), HashMap::new());
    for step in site.each_step() {
        let key = if site.chance(share) {
            100 + step
        } else {
            site.popular_key(12)
        };
        cache.entry(key).or_insert_with(|| site.alloc_any(step));
    }
}

fn retries(site: &mut Site) {
    let failing = site.between(0.12, 0.3);
    for step in site.each_step() {
        while site.chance(failing) {
            site.alloc_any(step);
        }
        let attempt = site.alloc_any(step);
        site.free(step + 1, [attempt]);
    }
}

/// Two segments of one size become one of twice the size, as in a log-structured store.
fn segments(site: &mut Site) {
    let mut held = Vec::new();
    for step in site.each_step() {
        let mut size = site.unit;
        while let Some((_, block)) = held.pop_if(|(last, _)| *last == size) {
            site.free(step, [block]);
            size *= 2;
        }
        held.push((size, site.alloc(step, size)));
    }
}

fn daytime(site: &mut Site) {
    let day = site.share_of_run(0.1, 0.3);
    for step in site.each_step().filter(|step| step % day < day / 2) {
        site.alloc_any(step);
    }
}

/// Two requests in three repeat a recent prompt, and nothing is evicted.
fn prompts(site: &mut Site) {
    let mut recent = VecDeque::new();
    for step in site.each_step() {
        if recent.len() < 3 || site.chance(1.0 / 3.0) {
            let size = (site.unit as f64 * site.long_tail()) as u64;
            recent.push_back(site.alloc(step, size));
        }
    }
}

fn joined(site: &mut Site) {
    let (interval, mut history, mut length) = (site.share_of_run(0.02, 0.06), None, 0);
    for step in site.each_step().filter(|step| step % interval == 0) {
        length += site.rng.u64(site.unit / 2..=2 * site.unit);
        site.replace(step, &mut history, length);
    }
}

/// Each step frees one of the batches that the first loaded, and keeps several blocks of that size.
fn beside_preloaded(site: &mut Site) {
    let kept = site.rng.u32(2..=4);
    for step in site.each_step() {
        let batch = site.alloc(1, site.unit);
        site.free(step, [batch]);
        (0..kept).for_each(|_| _ = site.alloc(step, site.unit));
    }
}

/// Each of 4 to 6 epochs keeps a block at its first batch, and at one or two others.
fn several_an_epoch(site: &mut Site) {
    let epoch = site.steps / site.rng.u64(4..=6);
    let mut batches = vec![0];
    batches.extend((0..site.rng.u32(1..=2)).map(|_| site.rng.u64(1..epoch)));
    for step in site.each_step() {
        if batches.contains(&((step - 1) % epoch)) {
            site.alloc_any(step);
        }
    }
}

/// It rises twelvefold over the run, by factors that are often less than 1.
fn noisy_factor(site: &mut Site) {
    let (steps, mut block) = (site.steps as f64, None);
    let noise = site.between(0.3, 1.2) / steps.sqrt();
    let shocks = Vec::from_iter(site.each_step().map(|_| site.between(-noise, noise)));
    let drift = (12f64.ln() - shocks.iter().sum::<f64>()) / steps;
    let mut size = site.unit as f64;
    for (step, shock) in site.each_step().zip(shocks) {
        size *= (drift + shock).exp();
        site.replace(step, &mut block, size as u64);
    }
}

/// A burst comes anywhere in each seventh of the run. At other times a block lasts a step, or less.
fn seven_bursts(site: &mut Site) {
    let (stretch, is_held_over) = (site.steps / 7, site.rng.bool());
    let mut failing = 0..0;
    for step in site.each_step() {
        if step % stretch == 1 && step < 7 * stretch {
            let length = site.share_of_run(0.002, 0.01);
            let start = step + site.rng.u64(..stretch - length);
            failing = start..start + length;
        }
        if failing.contains(&step) {
            site.alloc_any(step);
        } else if is_held_over {
            let block = site.alloc_any(step);
            site.free(step + 1, [block]);
        }
    }
}

/// It is fed at random, 15% to 50% faster than it is drained.
fn overfed_queue(site: &mut Site) {
    let surplus = site.between(0.15, 0.5);
    queue_with_surplus(site, surplus);
}

/// Its few common shapes come early, and a steady share of the steps bring a new one. The same line may
/// make the table that holds them.
fn missing_shapes(site: &mut Site) {
    let (mut table, has_table, mut entries) = (Buffer::default(), site.rng.bool(), 0);
    let (misses, common) = (site.between(0.15, 0.5), site.share_of_run(0.0, 0.1));
    for step in site.each_step() {
        if step <= common || site.chance(misses) {
            let size = site.spread(64.0);
            site.alloc(step, size);
            entries += 1;
            table.reserve(site, step, if has_table { entries * 512 } else { 0 });
        }
    }
}
