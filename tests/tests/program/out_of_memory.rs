//! The explanation of a failed allocation, on the host back end.

use gpu_guard::alloc::{Allocator, Host};
use gpu_guard::{Guard, Size};
use gpu_guard_tests::program::report;
use gpu_guard_tests::verdict::{MIB, assert_says};

use crate::record;

#[test]
fn it_is_explained_once_with_what_was_held_at_that_moment() {
    let recorded = record(&[], || {
        let host = Host::with_capacity(Size::mib(64));
        assert!(host.alloc::<u8>(65 * MIB).is_err());
        let guard = Guard::builder().name("train").warmup(3).build();
        for _ in 0..3 {
            let step = || {
                let _activations = host.alloc::<u8>(48 * MIB)?;
                host.alloc::<u8>(32 * MIB)
            };
            assert!(guard.step(step).is_err());
        }
    });
    let stderr = &recorded.ran.stderr;
    assert!(recorded.ran.succeeded, "{stderr}");
    assert_eq!(stderr.matches("out of memory").count(), 1, "{stderr}");
    let line = |text: &str| {
        1 + include_str!("out_of_memory.rs")
            .lines()
            .position(|line| line.contains(text))
            .unwrap()
    };
    let phrases = [
        "gpu-guard: out of memory on the heap: 32.0 MiB requested (`train`, step 1)",
        &format!("out_of_memory.rs:{} = free:", line("(32 * MIB)")),
        &format!(
            "48.0 MiB in 1 block at tests/program/out_of_memory.rs:{}",
            line("(48 * MIB)")
        ),
        "the cause is a cap",
    ];
    assert_says(stderr, &phrases);
    assert_says(&report(recorded.file(), &[]).stdout, &phrases);
}
