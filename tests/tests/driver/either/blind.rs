//! A guard that cannot apply its rule without CUPTI fails, unless the user has accepted less.

use gpu_guard::{Guard, OnViolation, Rule, Watch};
use gpu_guard_tests::child::{ROLE, run, this_binary, this_test};
use gpu_guard_tests::verdict::*;

use super::calls::*;

const NO_CUPTI: (&str, &str) = ("GPU_GUARD_CUPTI", "/nowhere/libcupti.so");

fn takes_a_workspace(_: usize) {
    free_async(pooled(SIZE));
}

driver_test! {
    with NO_CUPTI;
    fn strict_fails_with_the_remedy() {
        use_device(0);
        let message = panic_of(|| train(Guard::builder(), takes_a_workspace));
        assert_says(&message, &["cannot apply `strict`", "GPU_GUARD_CUPTI", "`watch = \"counters\"`"]);
    }
}

driver_test! {
    with NO_CUPTI;
    fn a_step_function_fails_its_process() {
        #[gpu_guard::steady_state]
        fn step(number: usize) {
            takes_a_workspace(number);
        }
        const TAKES_STEPS: &str = "TEST_TAKES_STEPS";
        if std::env::var_os(TAKES_STEPS).is_some() {
            use_device(0);
            return (1..=STEPS).for_each(step);
        }
        let ran = run(this_binary().args(this_test()).envs([(ROLE, "1"), (TAKES_STEPS, "1"), NO_CUPTI]));
        assert_eq!(ran.code, Some(101), "{ran:#?}");
        assert_says(&ran.stderr, &["cannot apply `strict`"]);
    }
}

driver_test! {
    with NO_CUPTI;
    fn any_rule_fails_if_the_program_bypasses_the_pool() {
        use_device(0);
        let builder = Guard::builder().rule(Rule::NoGrowth);
        assert_says(&panic_of(|| train(builder, |_| _ = plain(SIZE))), &["cannot apply `no_growth`"]);
    }
}

driver_test! {
    with NO_CUPTI;
    fn a_guard_that_can_judge_or_accepts_less_passes() {
        use_device(0);
        for builder in [
            Guard::builder().rule(Rule::NoGrowth),
            Guard::builder().watch(Watch::Counters),
            Guard::builder().on_violation(OnViolation::Warn),
        ] {
            assert_eq!(train(builder, takes_a_workspace).violations, []);
        }
    }
}
