//! A program that asks for keepers and has no `Heap`, which takes a binary of its own.

use gpu_guard_tests::child::in_child;

#[test]
fn the_error_shows_the_two_lines_to_add() {
    #[gpu_guard::steady_state(rule = "no_leak")]
    fn step() {}

    let ran = in_child(&[("GPU_GUARD_KEEPERS", "1")], step);
    let lines =
        "#[global_allocator]\n    static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();";
    assert!(!ran.succeeded() && ran.stderr.contains(lines), "{ran:#?}");
}

#[gpu_guard::guarded_test]
fn a_guarded_test_is_not_refused() {
    let _pool = gpu_guard::gauge("pool", || 0);
    let guard = gpu_guard::Guard::builder().try_build().unwrap();
    (0..5).for_each(|_| guard.step(|| {}));
    assert_eq!(guard.finish().violations, []);
}
