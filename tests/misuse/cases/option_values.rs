use gpu_guard::steady_state;

const LIMIT: f32 = 0.5;

#[steady_state(rule = "lenient")]
fn rule() {}

#[steady_state(rule = no_growth)]
fn unquoted() {}

#[steady_state(on_violation = "ignore")]
fn on_violation() {}

#[steady_state(threads = "many")]
fn threads() {}

#[steady_state(threads = 4)]
fn number_for_a_word() {}

#[steady_state(watch = "nvml")]
fn watch() {}

#[steady_state(warmup = -1)]
fn negative_steps() {}

#[steady_state(warmup = "3")]
fn quoted_steps() {}

#[steady_state(threshold = "1 MiBs")]
fn unknown_unit() {}

#[steady_state(threshold = -5)]
fn negative_size() {}

#[steady_state(threshold = "99999999999 TiB")]
fn huge_size() {}

#[steady_state(threshold = LIMIT)]
fn constant() {}

#[steady_state(rule = "no_growth", spike = "none")]
fn spike() {}

#[steady_state(spike = "8 MiB")]
fn spike_under_strict() {}

#[steady_state(rule = "no_leak", spike = "8 MiB")]
fn spike_under_no_leak() {}

#[steady_state(watch = "adaptive")]
fn adaptive_under_strict() {}

#[steady_state(patience = 100)]
fn patience_under_strict() {}

#[steady_state(memory = ["device", "disk"])]
fn memory() {}

#[steady_state(memory = [])]
fn no_memory() {}

#[steady_state(name = 7)]
fn name() {}

#[steady_state(crate = "gpu-guard")]
fn package_for_a_path() {}

fn main() {
    let _ = LIMIT;
}
