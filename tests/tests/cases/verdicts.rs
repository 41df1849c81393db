//! Loops that are easily mistaken: uneven or hidden leaks, and healthy growth that looks like one.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use gpu_guard::{NoticeKind, guarded, steady_state};
use gpu_guard_tests::verdict::*;

use super::leaks::{leak_at, leak_of};
use crate::{Buffer, Device};

cases!(
    a_preloaded_batch_that_is_freed_hides_no_larger_leak,
    a_preloaded_batch_excuses_one_line_at_most,
    a_full_buffer_is_overwritten_beside_a_result_of_the_same_size,
    a_layer_leaks_at_both_changes_of_batch_size_in_four_epochs,
    a_block_is_multiplied_by_a_noisy_factor,
    blocks_are_lost_in_seven_short_bursts,
    a_queue_is_fed_at_random_a_little_too_fast,
    a_cache_by_shape_misses_at_a_steady_rate,
    a_full_queue_has_entries_of_very_different_sizes,
    sessions_that_are_still_lengthening_are_a_notice,
    a_slab_grows_by_half_whenever_it_is_full,
);

const SEEDS: u64 = 5;

/// From `least` to `factor` times that, with each order of magnitude as likely.
fn spread(least: usize, factor: f64, rng: &mut Rng) -> usize {
    (least as f64 * factor.powf(rng.f64())) as usize
}

fn preload(device: &Device, batches: usize) -> Vec<Buffer> {
    (0..batches).map(|_| alloc!(device, 64 * KIB)).collect()
}

#[guarded]
fn a_preloaded_batch_that_is_freed_hides_no_larger_leak(device: &Device) {
    for blocks in [2, 50] {
        let (preloaded, mut kept) = (preload(device, 40), Vec::with_capacity(2000));
        leak_of("copies", blocks * 64 * KIB, || {
            #[steady_state(rule = "no_leak")]
            for _batch in preloaded {
                for _ in 0..blocks {
                    kept.push(alloc!(device, 64 * KIB)); // blame: copies
                }
            }
        });
    }
}

#[guarded]
fn a_preloaded_batch_excuses_one_line_at_most(device: &Device) {
    let (preloaded, mut kept) = (preload(device, 40), Vec::with_capacity(200));
    let violation = leak_of("layer", 3 * 64 * KIB, || {
        #[steady_state(rule = "no_leak")]
        for _batch in preloaded {
            kept.push(alloc!(device, 64 * KIB)); // blame: layer
            kept.push(alloc!(device, 64 * KIB)); // blame: layer
            kept.push(alloc!(device, 64 * KIB)); // blame: layer
        }
    });
    assert_eq!(violation.sites.len(), 3);
}

#[guarded]
fn a_full_buffer_is_overwritten_beside_a_result_of_the_same_size(device: &Device) {
    let (mut replay, mut _last) = (preload(device, 200), None);
    assert_silent(&report_of(|| {
        #[steady_state(rule = "no_leak")]
        for step in 0..100 {
            replay[2 * step] = alloc!(device, 64 * KIB);
            replay[2 * step + 1] = alloc!(device, 64 * KIB);
            _last = Some(alloc!(device, 64 * KIB));
        }
    }));
}

#[guarded]
fn a_layer_leaks_at_both_changes_of_batch_size_in_four_epochs(device: &Device) {
    leak_of("outputs", (128 + 100) * 16 * KIB / 60, || {
        let (mut outputs, mut held) = (Vec::new(), 0);
        for _ in 0..4 {
            #[steady_state(rule = "no_leak")]
            for batch in 0..60 {
                let size = if batch < 50 { 128 } else { 100 };
                if std::mem::replace(&mut held, size) != size {
                    outputs.push(alloc!(device, size * 16 * KIB)); // blame: outputs
                }
            }
        }
    });
}

#[guarded]
fn a_block_is_multiplied_by_a_noisy_factor(device: &Device) {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let noise = [(); 200].map(|()| 0.12 * (rng.f64() - 0.5));
        let drift = (12f64.ln() - noise.iter().sum::<f64>()) / 200.0;
        leak_at("multiplied", || {
            let (mut size, mut _block) = (MIB as f64, None);
            #[steady_state(rule = "no_leak")]
            for noise in noise {
                size *= (drift + noise).exp();
                _block = Some(alloc!(device, size as usize)); // blame: multiplied
            }
        });
    }
}

#[guarded]
fn blocks_are_lost_in_seven_short_bursts(device: &Device) {
    let bursts = [380, 610, 1700, 2250, 3400, 3620, 4700].map(|start| start..start + 12);
    leak_at("burst", || {
        let mut lost = Vec::with_capacity(100);
        #[steady_state(rule = "no_leak")]
        for step in 0..5000 {
            let block = alloc!(device, 128 * KIB); // blame: burst
            if bursts.iter().any(|burst| burst.contains(&step)) {
                lost.push(block);
            }
        }
    });
}

#[guarded]
fn a_queue_is_fed_at_random_a_little_too_fast(device: &Device) {
    for (seed, surplus) in (0..).zip([0.15, 0.2, 0.3, 0.4, 0.5]) {
        let violation = leak_at("fed", || {
            let (mut queue, mut rng) = (VecDeque::with_capacity(100), Rng::with_seed(seed));
            #[steady_state(rule = "no_leak")]
            for _ in 0..100 {
                for _ in 0..1 + u32::from(rng.f64() < surplus) {
                    queue.push_back(alloc!(device, MIB)); // blame: fed
                }
                queue.pop_front();
            }
        });
        assert_says(&violation, &["more arrive than leave"]);
    }
}

#[guarded]
fn a_cache_by_shape_misses_at_a_steady_rate(device: &Device) {
    for seed in 0..SEEDS {
        leak_at("plan", || {
            let (mut plans, mut rng) = (HashMap::new(), Rng::with_seed(seed));
            #[steady_state(rule = "no_leak")]
            for _ in 0..600 {
                let shapes = if rng.f64() < 0.2 { u32::MAX } else { 20 };
                let (shape, size) = (rng.u32(..shapes), spread(16 * KIB, 64.0, &mut rng));
                plans.entry(shape).or_insert_with(|| alloc!(device, size)); // blame: plan
            }
        });
    }
}

#[guarded]
fn a_full_queue_has_entries_of_very_different_sizes(device: &Device) {
    for seed in 0..4 * SEEDS {
        assert_silent(&report_of(|| {
            let (mut queue, mut rng) = (VecDeque::with_capacity(201), Rng::with_seed(seed));
            #[steady_state(rule = "no_leak")]
            for _ in 0..500 {
                queue.push_back(alloc!(device, spread(8 * KIB, 100.0, &mut rng)));
                queue.drain(..queue.len().saturating_sub(200));
            }
        }));
    }
}

#[guarded]
fn sessions_that_are_still_lengthening_are_a_notice(device: &Device) {
    for seed in 0..SEEDS {
        let report = report_of(|| {
            let (mut sessions, mut rng) = ([const { (0, None) }; 64], Rng::with_seed(seed));
            #[steady_state(rule = "no_leak")]
            for _ in 0..300 {
                let (tokens, cache) = &mut sessions[rng.usize(..64)];
                *tokens = if *tokens > 1024 { 0 } else { *tokens } + rng.usize(16..96);
                *cache = Some(alloc!(device, *tokens * 4 * KIB));
            }
        });
        let ([], [notice]) = (&report.violations[..], &report.notices[..]) else {
            panic!("{report}")
        };
        assert_eq!(notice.kind, NoticeKind::PossibleLeak);
    }
}

#[guarded]
fn a_slab_grows_by_half_whenever_it_is_full(device: &Device) {
    let violation = leak_of("slab", 128 * KIB, || {
        let (mut capacity, mut _slab) = (MIB, None);
        #[steady_state(rule = "no_leak")]
        for frame in 1..=600 {
            if frame * 128 * KIB > capacity {
                capacity += capacity / 2;
                _slab = Some(alloc!(device, capacity)); // blame: slab
            }
        }
    });
    assert_says(&violation, &["whenever it is full", "gives its slot back"]);
    assert!(!violation.to_string().contains("doubles"));
}
