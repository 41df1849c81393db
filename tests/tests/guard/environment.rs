//! `on_violation`, and the variables that override the code.

use gpu_guard::{Guard, OnViolation, guarded, steady_state};
use gpu_guard_tests::block;
use gpu_guard_tests::child::in_child;
use gpu_guard_tests::verdict::*;

fn train(on_violation: OnViolation) -> Guard {
    let guard = Guard::builder()
        .name("train")
        .on_violation(on_violation)
        .build();
    for _ in 0..5 {
        guard.step(|| {
            block!(MIB);
            block!(2 * MIB);
        });
    }
    guard
}

#[test]
fn warn_prints_each_site_once_and_the_counts_at_the_end() {
    let ran = in_child(&[("GPU_GUARD", " Warn ")], || {
        drop(train(OnViolation::Panic))
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_eq!(
        ran.stderr.matches("backtrace:").count(),
        2,
        "{}",
        ran.stderr
    );
    assert_says(
        &ran.stderr,
        &[
            "`train`: 8 violations in 5 steps",
            "(4 times, steps 2 to 5)",
        ],
    );
}

#[test]
fn panic_overrides_warn_but_collect_stays_collect() {
    let ran = in_child(&[("GPU_GUARD", "panic")], || {
        assert_says(
            &panic_of(|| train(OnViolation::Warn)),
            &["also in this step: 2.00 MiB"],
        );
        assert_eq!(train(OnViolation::Collect).finish().violations.len(), 2);
    });
    assert!(ran.succeeded(), "{ran:#?}");
}

#[test]
fn off_judges_nothing_and_says_nothing() {
    #[steady_state]
    fn step() {
        block!(MIB);
    }
    let ran = in_child(&[("GPU_GUARD", "off")], || {
        assert_eq!(train(OnViolation::Panic).finish().steps, 0);
        (0..3).for_each(|_| step());
    });
    assert!(ran.succeeded() && ran.stderr.is_empty(), "{ran:#?}");
}

#[test]
fn collected_violations_that_nobody_reads_are_printed() {
    let ran = in_child(&[], || drop(train(OnViolation::Collect)));
    assert_says(&ran.stderr, &["1.00 MiB allocated", "8 violations"]);
}

/// Prints the smallest of some sizes that a guard finds large.
macro_rules! least_large {
    ($($option:tt)*) => {{
        #[steady_state($($option)* on_violation = "collect")]
        fn step(bytes: usize) {
            block!(bytes);
        }
        let sizes = [4096, 4097, MIB - 1, MIB, 1_499_999_999, 1_500_000_000];
        sizes.into_iter().find(|&size| !report_of(|| [step(size), step(size)]).violations.is_empty())
    }};
}

#[test]
#[guarded]
fn a_size_means_the_same_in_an_attribute_and_in_the_environment() {
    macro_rules! check {
        ($($text:literal => $bytes:expr,)*) => {$(
            let ran = in_child(&[("GPU_GUARD_THRESHOLD", $text)], || {
                println!("least: {:?}", least_large!(threshold = "1 TiB",));
            });
            assert_says(&ran.stdout, &[&format!("least: Some({})", $bytes)]);
            assert_eq!(least_large!(threshold = $text,), Some($bytes), $text);
        )*};
    }
    check! {
        "1MiB" => MIB,
        "1 mib" => MIB,
        "1.5 GB" => 1_500_000_000,
        "1_048_576" => MIB,
        "4096" => 4096,
        "  1  MiB " => MIB,
    }
    assert_eq!(least_large!(threshold = 4_097,), Some(4097));
}

#[test]
fn a_bad_variable_is_an_error_at_the_first_guard_that_names_it() {
    for (name, value, expected) in [
        (
            "GPU_GUARD",
            "yes",
            "`GPU_GUARD`: unknown mode `yes`; expected one of `off`, `warn`, `panic`",
        ),
        (
            "GPU_GUARD_THRESHOLD",
            "1,5 GB",
            "`GPU_GUARD_THRESHOLD`: invalid size `1,5 GB`: the comma is ambiguous",
        ),
        (
            "GPU_GUARD_THRESHOLD",
            "-1",
            "invalid size `-1`: a size cannot be negative",
        ),
        (
            "GPU_GUARD_THRESHOLD",
            "99999999999 GiB",
            "invalid size `99999999999 GiB`: it overflows",
        ),
        (
            "GPU_GUARD_TRESHOLD",
            "1",
            "unknown variable `GPU_GUARD_TRESHOLD`",
        ),
        (
            "GPU_GUARD_SUPPRESSIONS",
            "/no/such.toml",
            "cannot read the suppressions file /no/such.toml",
        ),
    ] {
        let ran = in_child(&[(name, value)], || {
            let error = Guard::builder().try_build().unwrap_err();
            assert_eq!(panic_of(|| train(OnViolation::Panic)), error.to_string());
        });
        assert!(ran.succeeded(), "{ran:#?}");
        assert_says(&ran.stderr, &[expected]);
    }
}

#[test]
fn a_missing_suppressions_file_does_not_end_a_program_that_only_warns() {
    let ran = in_child(&[("GPU_GUARD_SUPPRESSIONS", "/no/such.toml")], || {
        assert_eq!(train(OnViolation::Warn).finish().violations.len(), 2);
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_says(
        &ran.stderr,
        &["/no/such.toml", "carries on without suppressions"],
    );
}

#[test]
fn an_unknown_variable_is_warned_of_once_and_off_records_no_trace() {
    let variables = [("GPU_GUARD_MODE", "warn"), ("GPU_GUARD_TRACE", "off")];
    let ran = in_child(&variables, || {
        (0..2).for_each(|_| drop(train(OnViolation::Collect).finish()));
        assert!(!std::path::Path::new("off").exists());
    });
    assert!(ran.succeeded(), "{ran:#?}");
    assert_eq!(
        ran.stderr,
        "gpu-guard: warning: `GPU_GUARD_MODE` is unknown, and has no effect; set `GPU_GUARD` to \
         `off`, `warn` or `panic` instead\n"
    );
}
