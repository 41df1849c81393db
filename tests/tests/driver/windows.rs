//! CUPTI slows every driver call for as long as it is attached, so an adaptive guard takes it out again.

use gpu_guard::{Rule, Watch};
use libloading::Library;

use crate::either::calls::*;

/// Whether CUPTI is attached in each step, with repeats left out, when a leak starts in step 100.
fn attachments(rule: Rule) -> Vec<bool> {
    use_device(0);
    let driver = unsafe { Library::new("libcuda.so.1") }.unwrap();
    let tool = *unsafe { driver.get::<*const usize>("stand_in_tool") }.unwrap();
    let builder = no_growth().rule(rule).watch(Watch::Adaptive);
    let guard = builder.patience(128).build();
    let step = |number| {
        let block = pooled(SIZE);
        (!(100..800).contains(&number)).then(|| free_async(block));
        unsafe { tool.read_volatile() != 0 }
    };
    let mut attached: Vec<_> = (1..=1000).map(|it| guard.step(|| step(it))).collect();
    assert!(guard.finish().violations[0].location().is_some());
    attached.dedup();
    attached
}

driver_test! {
    fn cupti_is_attached_only_during_the_window_that_names_a_leak() {
        assert_eq!(attachments(Rule::NoLeak), [false, true, false]);
    }
}

driver_test! {
    fn each_window_that_names_growth_detaches_cupti_again() {
        let attached = attachments(Rule::NoGrowth);
        assert!(attached.len() > 3 && attached.ends_with(&[true, false]), "{attached:?}");
    }
}
