//! `#[no_leak]` on tests. Each has a process of its own, so those that leak do not fail the others.

use gpu_guard::no_leak;
use gpu_guard_tests::block;
use gpu_guard_tests::child::{run, this_binary};
use gpu_guard_tests::verdict::*;

fn serve(leaks: bool) {
    let mut replies = Vec::new();
    for _ in 0..100 {
        block!(MIB);
        replies.push(block!(64 * KIB));
        if !leaks {
            replies.clear();
        }
        // The guard's own thread scans for keepers.
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

#[no_leak]
#[test]
fn it_may_come_before_test() -> Result<(), String> {
    serve(false);
    Ok(())
}

#[test]
#[no_leak]
#[should_panic(expected = "a second leaks on the heap")]
fn it_may_come_after_test() {
    serve(true);
}

#[no_leak(threshold = "1 GiB", name = "lenient")]
#[tokio::test]
async fn it_may_come_before_tokio_and_takes_options() {
    serve(true);
}

#[tokio::test(flavor = "multi_thread")]
#[no_leak]
#[should_panic(expected = "this keeps something")]
async fn it_may_come_after_tokio_and_names_the_keeper() {
    tokio::task::spawn_blocking(|| serve(true)).await.unwrap();
}

#[no_leak(peak = "512 KiB")]
#[test]
#[should_panic(expected = "512 KiB")]
fn a_peak_fails_though_it_cannot_panic_when_it_comes() {
    serve(false);
}

#[no_leak]
#[test]
#[should_panic(expected = "1.00 MiB allocated")]
fn its_loops_may_be_marked() {
    serve(false);
    #[gpu_guard::steady_state]
    for _ in 0..3 {
        block!(MIB);
    }
}

#[test]
fn a_test_with_too_little_work_fails() {
    let name = "unmarked_tests::subjects::does_little";
    let ran = run(this_binary().args([name, "--exact", "--ignored"]));
    assert_eq!(ran.code, Some(101));
    assert_says(&ran.stdout, &["would pass blind", "too little work"]);
}

mod subjects {
    #[gpu_guard::no_leak]
    #[test]
    #[ignore = "it must fail"]
    fn does_little() {
        gpu_guard_tests::block!(1 << 20);
    }
}
