use std::collections::VecDeque;
use std::sync::mpsc;

use gpu_guard::alloc::{Allocator, Cache, GuardedAllocator, Pool};
use gpu_guard::{Guard, Report, Rule, Size, Spike, guarded, steady_state};
use gpu_guard_tests::verdict::*;

use crate::{Buffer, Device};

cases!(
    buffers_made_in_the_first_step_are_reused,
    many_small_temporaries_are_all_freed,
    blocks_come_from_a_pool_or_cache_that_the_warm_up_filled,
    a_checkpoint_is_allowed,
    another_task_allocates_while_the_guarded_one_is_suspended,
    a_buffer_is_replaced_before_the_old_one_is_freed,
    the_caller_holds_the_last_result,
    the_last_batch_is_smaller,
    gradients_accumulate_over_a_cycle,
    blocks_are_freed_on_another_thread_or_a_step_later,
    sequence_lengths_vary,
    a_replay_buffer_from_before_the_guard_is_overwritten,
);

const EVERY_RULE: [Rule; 3] = [Rule::Strict, Rule::NoGrowth, Rule::NoLeak];

#[track_caller]
fn passes(rule: Rule, mut step: impl FnMut(usize)) -> Report {
    let guard = Guard::builder().rule(rule).build();
    (1..=40).for_each(|n| guard.step(|| step(n)));
    let report = guard.finish();
    assert_silent(&report);
    report
}

/// Under both of the rules that let a step allocate.
#[track_caller]
fn passes_both(mut step: impl FnMut(usize)) {
    passes(Rule::NoLeak, &mut step);
    passes(Rule::NoGrowth, step);
}

fn buffers_made_in_the_first_step_are_reused(device: &Device) {
    for rule in EVERY_RULE {
        let mut buffers = None;
        let report = passes(rule, |_| {
            buffers.get_or_insert_with(|| [alloc!(device, 8 * MIB), alloc!(device, 2 * MIB)]);
        });
        assert_eq!(
            (report.warm_up.allocations, report.warm_up.bytes),
            (2, Size::mib(10))
        );
    }
}

fn many_small_temporaries_are_all_freed(device: &Device) {
    for rule in EVERY_RULE {
        let report = passes(rule, |_| {
            drop(
                (0..100)
                    .map(|_| alloc!(device, 64 * KIB))
                    .collect::<Vec<_>>(),
            )
        });
        assert!(report.warm_up.allocations >= 100);
    }
}

fn blocks_come_from_a_pool_or_cache_that_the_warm_up_filled(device: &Device) {
    fn step(allocator: &impl Allocator) {
        let _input = allocator.alloc::<f32>(MIB).unwrap();
        let _hidden = allocator.alloc_zeros::<f32>(3 * MIB).unwrap();
    }
    for rule in EVERY_RULE {
        let pool = GuardedAllocator::new(Pool::new(device.backend()).unwrap());
        passes(rule, |_| step(&pool));
        let cache = Cache::new(GuardedAllocator::new(device.backend())).unwrap();
        passes(rule, |_| step(&cache));
    }
}

fn a_checkpoint_is_allowed(device: &Device) {
    for rule in EVERY_RULE {
        let mut _latest = None;
        let report = passes(rule, |step| {
            if step % 10 == 0 {
                _latest = Some(gpu_guard::allow("checkpoint", || alloc!(device, 64 * MIB)));
            }
        });
        let [allowed] = &report.allowed[..] else {
            panic!("{report}")
        };
        assert_eq!(
            (&*allowed.reason, allowed.allocations, allowed.bytes),
            ("checkpoint", 4, Size::mib(256))
        );
    }
}

fn another_task_allocates_while_the_guarded_one_is_suspended(device: &Device) {
    for rule in EVERY_RULE {
        // By default `no_leak` answers for all that the process keeps.
        let threads = match rule {
            Rule::NoLeak => gpu_guard::Threads::Current,
            _ => gpu_guard::Threads::Auto,
        };
        let guard = Guard::builder().rule(rule).threads(threads).build();
        let guarded = async {
            for _ in 0..20 {
                guard.step_async(tokio::task::yield_now()).await;
            }
        };
        let mut kept = Vec::new();
        let other = async {
            for _ in 0..20 {
                kept.push(alloc!(device, 4 * MIB));
                tokio::task::yield_now().await;
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        runtime.block_on(async { tokio::join!(guarded, other) });
        assert_silent(&guard.finish());
    }
}

fn a_buffer_is_replaced_before_the_old_one_is_freed(device: &Device) {
    let mut _weights = alloc!(device, 24 * MIB);
    passes_both(|_| _weights = alloc!(device, 24 * MIB));
}

fn the_caller_holds_the_last_result(device: &Device) {
    #[steady_state(rule = "no_growth")]
    fn step(device: &Device) -> Buffer {
        let _hidden = alloc!(device, 4 * MIB);
        alloc!(device, 16 * MIB)
    }
    assert_silent(&report_of(|| {
        let mut _last = None;
        (0..20).for_each(|_| _last = Some(step(device)));
    }));
}

fn the_last_batch_is_smaller(device: &Device) {
    passes_both(|step| {
        drop(alloc!(
            device,
            if step % 10 == 0 { 3 * MIB } else { 8 * MIB }
        ))
    });
}

#[guarded]
fn gradients_accumulate_over_a_cycle(device: &Device) {
    assert_silent(&report_of(|| {
        let mut gradients = Vec::new();
        #[steady_state(rule = "no_growth", warmup = 4)]
        for step in 1..=40 {
            gradients.push(alloc!(device, 8 * MIB));
            if step % 4 == 0 {
                let _update = alloc!(device, 12 * MIB);
                gradients.clear();
            }
        }
    }));
}

fn blocks_are_freed_on_another_thread_or_a_step_later(device: &Device) {
    std::thread::scope(|scope| {
        // The send returns once the worker is back for more, so it has dropped the block before.
        let (send, receive) = mpsc::sync_channel::<Option<Buffer>>(0);
        scope.spawn(|| {
            device.attach_thread();
            receive.into_iter().for_each(drop);
        });
        passes_both(|_| {
            send.send(Some(alloc!(device, 8 * MIB))).unwrap();
            send.send(None).unwrap();
        });
    });
    let mut in_flight = VecDeque::new();
    passes_both(|_| {
        in_flight.push_back(alloc!(device, 8 * MIB));
        in_flight.drain(..in_flight.len() - 1).for_each(drop);
    });
}

fn sequence_lengths_vary(device: &Device) {
    // The optimiser's state comes after the first step's peak, and hides nothing of it.
    let mut state = None;
    passes(Rule::NoGrowth, |step| {
        drop(alloc!(
            device,
            if step == 1 {
                40 * MIB
            } else {
                (1 + step * 7 % 32) * MIB
            }
        ));
        state.get_or_insert_with(|| alloc!(device, 100 * MIB));
    });

    let guard = Guard::builder()
        .rule(Rule::NoGrowth)
        .spike(Spike::Off)
        .build();
    (1..=20).for_each(|length| guard.step(|| drop(alloc!(device, length * MIB))));
    assert_silent(&guard.finish());
}

fn a_replay_buffer_from_before_the_guard_is_overwritten(device: &Device) {
    for (rule, slots) in [(Rule::NoGrowth, 16), (Rule::NoLeak, 16), (Rule::NoLeak, 64)] {
        let mut replay: Vec<Buffer> = (0..slots).map(|_| alloc!(device, 2 * MIB)).collect();
        passes(rule, |step| replay[step % slots] = alloc!(device, 2 * MIB));
    }
}
