use std::sync::Mutex;

use gpu_guard::{Builder, Guard, OnViolation, Report, Rule, Size, Spike, Threads};
use gpu_guard_tests::verdict::KIB;

use crate::{Buffer, Device};

cases!(
    the_ledger_ends_exact_under_sixteen_threads,
    the_guards_of_sixteen_threads_add_up_to_what_is_live,
);

/// The threads swap blocks through a few slots, so each frees the others' and addresses recur.
#[derive(Default)]
struct Slots([Mutex<Option<(Buffer, usize)>>; 32]);

impl Slots {
    fn churn(&self, device: &Device, guard: &Guard, mut random: usize) {
        for _ in 0..100 {
            random = random * 48_271 % 0x7fff_ffff;
            let size = (1 + random % 7) * 4 * KIB;
            guard.step(|| {
                drop(alloc!(device, size));
                let slot = &self.0[random / 8 % self.0.len()];
                drop(slot.lock().unwrap().replace((alloc!(device, size), size)));
            });
        }
    }

    /// `before` is what the device had in use when the slots were empty.
    fn assert_hold(&self, live: Size, device: &Device, before: Option<Size>) {
        let held = self
            .0
            .iter()
            .filter_map(|slot| Some(slot.lock().unwrap().as_ref()?.1));
        assert_eq!(live, Size::bytes(held.sum::<usize>() as u64));
        if let Some((before, after)) = before.zip(device.bytes_in_use()) {
            assert_eq!(live, after - before, "the driver's own figure");
        }
    }
}

fn quiet(name: &'static str) -> Builder {
    Guard::builder()
        .name(name)
        .rule(Rule::NoGrowth)
        .spike(Spike::Off)
        .threshold(Size::gib(1))
        .on_violation(OnViolation::Collect)
}

fn on_sixteen_threads<R: Send>(work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (1..=16)
            .map(|n| scope.spawn(move || work(n * 7919)))
            .collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn live(report: Report) -> Size {
    let usage = report.usage.iter();
    let usage = usage.filter(|usage| usage.place.memory == Device::MEMORY);
    usage.map(|usage| usage.live).sum()
}

/// The threads' own guards start and end, and one guard over all threads keeps the total.
fn the_ledger_ends_exact_under_sixteen_threads(device: &Device) {
    let (slots, before) = (Slots::default(), device.bytes_in_use());
    let total = quiet("total").threads(Threads::All).warmup(0).build();
    // Two empty steps make the baseline, so that the guard judges one.
    (0..2).for_each(|_| total.step(|| ()));
    total.step(|| {
        on_sixteen_threads(|seed| {
            for run in 0..20 {
                let guard = quiet("worker").build();
                slots.churn(device, &guard, seed + run);
                assert_eq!(guard.finish().steps, 100);
            }
        })
    });
    slots.assert_hold(live(total.finish()), device, before);
}

/// With no guard over them all, the threads' driver calls are judged in batches.
fn the_guards_of_sixteen_threads_add_up_to_what_is_live(device: &Device) {
    let (slots, before) = (Slots::default(), device.bytes_in_use());
    let guards = on_sixteen_threads(|seed| {
        let guard = quiet("worker").build();
        (0..20).for_each(|run| slots.churn(device, &guard, seed + run));
        guard
    });
    let counted = guards.into_iter().map(|guard| live(guard.finish())).sum();
    slots.assert_hold(counted, device, before);
}
