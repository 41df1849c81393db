//! Plain tests that share a process, and one step function. Only the one that leaks fails.

use std::time::Duration;

use gpu_guard::steady_state;
use gpu_guard_tests::child;
use gpu_guard_tests::verdict::MIB;

use crate::{Buffer, Device};

#[steady_state(rule = "no_growth")]
fn step(device: &Device, kept: Option<&mut Vec<Buffer>>) {
    let hidden = alloc!(device, 4 * MIB);
    std::thread::sleep(Duration::from_micros(300));
    if let Some(kept) = kept {
        kept.push(hidden);
    }
}

fn train(stagger: u64, leaks: bool) {
    let device = Device::new();
    std::thread::sleep(Duration::from_millis(stagger));
    let _weights = alloc!(device, 32 * MIB);
    let mut kept = Vec::new();
    (1..=30).for_each(|n| step(&device, (leaks && n >= 20).then_some(&mut kept)));
}

mod eight {
    macro_rules! healthy {
        ($($name:ident $stagger:literal)*) => { $(test!(#[test] fn $name() { super::train($stagger, false) });)* };
    }

    healthy!(a 0 b 1 c 2 d 3 e 4 f 5 g 6);

    test!(
        #[test]
        #[should_panic(expected = "step`, step 20)")]
        fn leaks() {
            super::train(0, true);
        }
    );
}

#[test]
#[ignore = "slow: 200 processes"]
fn the_verdicts_are_the_same_in_200_runs() {
    let run = || {
        let arguments = [
            "side_by_side::eight",
            "--include-ignored",
            "--test-threads=8",
        ];
        let ran = child::run(child::this_binary().args(arguments));
        assert!(
            ran.succeeded() && ran.stdout.contains("8 passed"),
            "{}\n{}",
            ran.stdout,
            ran.stderr
        );
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..50).for_each(|_| run())))
    });
}
