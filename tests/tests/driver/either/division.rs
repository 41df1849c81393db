//! How a report divides the process's device memory.

use cudarc::driver::sys;
use gpu_guard::{Rule, Size, Threads, Watch};
use gpu_guard_tests::verdict::*;

use super::calls::*;

driver_test! {
    fn the_parts_add_up_to_what_nvml_says() {
        use_device(0);
        let guard = collecting(Rule::NoGrowth).build();
        guard.step(|| [pooled(64 * MIB), plain(8 * MIB)]);
        (0..3).for_each(|_| guard.step(|| free_async(pooled(256 * MIB))));
        let report = guard.finish();
        let [device] = report.devices[..] else { panic!("{report}") };
        let usage = gpu_guard::system::usage(&[std::process::id()]).unwrap();
        let total = usage.gpus.first().and_then(|it| usage.totals.gpus[&it.uuid]);
        // The stand-in has no device file, without which `usage` does not believe NVML.
        assert!(total.is_none() || total == device.total, "{usage}\n{report}");
        assert_eq!(device.total, Some(device.sites + device.spare_reserve + device.rest.unwrap()));
        assert_eq!(device.sites, Size::mib(72));
        assert!(device.spare_reserve >= Size::mib(256) && device.rest > Some(Size::mib(100)), "{report}");
        assert_says(&report, &["of cuda:0: 72.0 MiB in sites", "spare in the driver's pool"]);
    }
}

driver_test! {
    fn the_pools_high_mark_stays_the_programs() {
        use_device(0);
        free_async(pooled(64 * MIB));
        for watch in [Watch::Counters, Watch::Adaptive, Watch::Auto] {
            for rule in [Rule::NoGrowth, Rule::NoLeak] {
                let builder = collecting(rule).watch(watch).threads(Threads::All);
                assert_eq!(train(builder, |_| free_async(pooled(MIB))).violations, []);
            }
        }
        let pool = output(|pool| unsafe { sys::cuDeviceGetMemPool(pool, 0) });
        let high = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
        let mark = output(|bytes: *mut u64| unsafe { sys::cuMemPoolGetAttribute(pool, high, bytes.cast()) });
        assert_eq!(mark, 64 << 20);
    }
}

driver_test! {
    fn the_counters_take_no_small_new_high_mark_for_a_spike() {
        use_device(0);
        free_async(pooled(64 * MIB));
        let steps = |later| train(no_growth().watch(Watch::Counters), |step| {
            free_async(pooled(if step < 8 { 64 * MIB } else { later }));
        });
        assert_eq!(steps(64 * MIB + 4 * KIB).violations, []);
        assert_eq!(steps(96 * MIB).violations[0].check, gpu_guard::Check::Spike);
    }
}
