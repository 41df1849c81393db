use gpu_guard::{guarded, guarded_test, steady_state, warm_up};

#[steady_state(treshold = "1 MiB")]
fn unknown() {}

#[steady_state("no_growth")]
fn value_alone() {}

#[steady_state(warmup)]
fn name_alone() {}

#[steady_state(warmup(3))]
fn value_in_brackets() {}

#[steady_state(warmup = )]
fn nothing_after_the_sign() {}

#[steady_state(warmup = 1, warmup = 2)]
fn twice() {}

#[steady_state(warmup = 1 rule = "strict")]
fn no_comma() {}

#[warm_up(threshold = "1 MiB")]
fn on_a_warm_up() {}

#[guarded(rule = "strict")]
fn on_a_run() {}

#[guarded_test(colour = "red")]
fn on_a_test() {}

#[guarded]
fn on_loops() {
    #[steady_state(treshold = "1 MiB")]
    for _ in 0..3 {}

    #[steady_state = "strict"]
    for _ in 0..3 {}
}

// A function is still there after an error, so its callers add none.
fn main() {
    unknown();
    on_loops();
}
