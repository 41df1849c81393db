use std::sync::Mutex;

use gpu_guard::{Guard, OnViolation, Rule, Size, Spike, Threads};
use gpu_guard_tests::verdict::KIB;

use crate::{Buffer, Device};

cases!(the_ledger_ends_exact_under_sixteen_threads);

/// The threads swap blocks through a few slots, so each frees the others' and addresses recur,
/// while guards of their own start and end. One guard over all threads keeps the total.
fn the_ledger_ends_exact_under_sixteen_threads(device: &Device) {
    let slots: [Mutex<Option<(Buffer, usize)>>; 32] = Default::default();
    let quiet = || {
        Guard::builder()
            .rule(Rule::NoGrowth)
            .spike(Spike::Off)
            .on_violation(OnViolation::Collect)
    };
    let before = device.bytes_in_use();
    let total = quiet()
        .name("total")
        .threads(Threads::All)
        .warmup(0)
        .memory([Device::MEMORY])
        .build();
    let churn = |thread: usize| {
        let mut random = thread * 7919 + 1;
        for _ in 0..20 {
            let guard = quiet().name("worker").threshold(Size::gib(1)).build();
            for _ in 0..100 {
                random = random * 48_271 % 0x7fff_ffff;
                let size = (1 + random % 7) * 4 * KIB;
                guard.step(|| {
                    slots[random / 8 % slots.len()]
                        .lock()
                        .unwrap()
                        .replace((alloc!(device, size), size))
                });
            }
            assert_eq!(guard.finish().steps, 100);
        }
    };
    // Two empty steps make the baseline, so that the guard judges one.
    (0..2).for_each(|_| total.step(|| ()));
    total.step(|| {
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..16)
                .map(|thread| scope.spawn(move || churn(thread)))
                .collect();
            threads
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
        });
    });
    let expected: usize = slots
        .iter()
        .map(|slot| slot.lock().unwrap().as_ref().map_or(0, |(_, size)| *size))
        .sum();
    let report = total.finish();
    let usage = report
        .usage
        .iter()
        .find(|usage| usage.place.memory == Device::MEMORY)
        .unwrap();
    assert_eq!(usage.live, Size::bytes(expected as u64));
    if let Some((before, after)) = before.zip(device.bytes_in_use()) {
        assert_eq!(usage.live, after - before, "the driver's own figure");
    }
}
