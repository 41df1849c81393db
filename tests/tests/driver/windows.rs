//! After a window, an adaptive guard ends its callbacks, which slow each memory call, and frees the debug
//! information, which fragments the heap.

use gpu_guard::{Rule, Watch};
use libloading::Library;

use crate::either::calls::*;

/// Whether CUPTI has a subscriber in each step, with repeats left out, when a leak starts in step 100.
fn subscriptions(rule: Rule) -> Vec<bool> {
    use_device(0);
    let driver = unsafe { Library::new("libcuda.so.1") }.unwrap();
    let tool = *unsafe { driver.get::<*const usize>("stand_in_tool") }.unwrap();
    let subscribers = *unsafe { driver.get::<*const i32>("stand_in_subscribers") }.unwrap();
    let builder = no_growth().rule(rule).watch(Watch::Adaptive);
    let guard = builder.patience(128).build();
    let step = |number| {
        let block = pooled(SIZE);
        (!(100..800).contains(&number)).then(|| free_async(block));
        unsafe { subscribers.read_volatile() != 0 }
    };
    let mut attached: Vec<_> = (1..=1000).map(|it| guard.step(|| step(it))).collect();
    assert!(guard.finish().violations[0].location().is_some());
    // Shutting CUPTI down would make every thread wait for the GPU.
    assert_ne!(unsafe { tool.read_volatile() }, 0);
    attached.dedup();
    attached
}

driver_test! {
    fn callbacks_come_only_during_the_window_that_names_a_leak() {
        assert_eq!(subscriptions(Rule::NoLeak), [false, true, false]);
    }
}

driver_test! {
    fn each_window_that_names_growth_unsubscribes_again() {
        let attached = subscriptions(Rule::NoGrowth);
        assert!(attached.len() > 3 && attached.ends_with(&[true, false]), "{attached:?}");
    }
}

driver_test! {
    fn the_debug_information_is_freed_after_the_window() {
        let heap_in_use = || {
            let heap = unsafe { libc::mallinfo2() };
            heap.uordblks + heap.hblkhd
        };
        use_device(0);
        let builder = no_growth().rule(Rule::NoLeak).watch(Watch::Adaptive);
        let guard = builder.patience(128).build();
        let before = heap_in_use();
        (0..1000).for_each(|_| _ = guard.step(|| pooled(SIZE)));
        assert_eq!(guard.stats().violations, 1);
        let kept = heap_in_use() - before;
        assert!(kept < 2 << 20, "{kept} bytes");
        assert!(guard.finish().violations[0].location().is_some());
    }
}
