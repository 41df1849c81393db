//! Healthy families that grow as steadily as a leak, and stop anywhere in the first half of the run.

use std::collections::VecDeque;

use super::Pattern;
use super::site::{Buffer, Site};

pub const PATTERNS: &[Pattern] = &[
    ("cache that fills", fills),
    ("cache that fills at random", fills_at_random),
    ("cache that fills after a while", fills_later),
    ("table that is filled", table),
    ("model that densifies", densifies),
    ("backlog that stops lengthening", backlog),
    ("history up to a limit", history),
];

/// The last step that grows.
fn end_of_growth(site: &mut Site) -> u64 {
    site.share_of_run(0.0, 0.5)
}

fn fills(site: &mut Site) {
    for step in 1..=end_of_growth(site) {
        site.alloc_any(step);
    }
}

fn fills_at_random(site: &mut Site) {
    let misses = site.between(0.02, 0.5);
    for step in 1..=end_of_growth(site) {
        if site.chance(misses) {
            site.alloc_any(step);
        }
    }
}

fn fills_later(site: &mut Site) {
    let end = end_of_growth(site);
    for step in site.rng.u64(1..=end)..=end {
        site.alloc_any(step);
    }
}

/// One block, which doubles whenever it is full.
fn table(site: &mut Site) {
    let (mut table, entry) = (Buffer::default(), site.rng.u64(64..4096));
    for step in 1..=end_of_growth(site) {
        table.reserve(site, step, step * entry);
    }
}

/// Every so often, each of its tensors is replaced by a larger one.
fn densifies(site: &mut Site) {
    let (interval, mut tensors) = (site.rng.usize(5..=100), [None; 3]);
    for step in (1..=end_of_growth(site)).step_by(interval) {
        for tensor in &mut tensors {
            site.replace(step, tensor, site.unit + step * site.unit / 128);
        }
    }
}

fn backlog(site: &mut Site) {
    let (end, surplus) = (end_of_growth(site), site.between(0.1, 0.8));
    let mut queue = VecDeque::new();
    for step in site.each_step() {
        for _ in 0..1 + u32::from(step <= end && site.chance(surplus)) {
            queue.push_back(site.alloc_any(step));
        }
        site.free(step, queue.pop_front());
    }
}

/// Each step joins a little more to it, until it is cut to a sliding window.
fn history(site: &mut Site) {
    let (end, mut history) = (end_of_growth(site), None);
    for step in site.each_step() {
        site.replace(step, &mut history, step.min(end) * site.unit / 64);
    }
}
