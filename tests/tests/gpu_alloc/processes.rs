//! Several processes on one card.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;

use gpu_guard::Size;
use gpu_guard::alloc::{Allocator, Budget, Cuda, Error, Pool};
use gpu_guard_examples::data::spirals;
use gpu_guard_examples::math::CudaMath;
use gpu_guard_examples::model::{BATCH_SIZE, Model, WIDTH};
use gpu_guard_tests::child::{this_binary, this_test};

use crate::support::context;

const ROLE: &str = "TEST_ROLE";

/// These tests leave room for the others, but not for each other.
static CARD: Mutex<()> = Mutex::new(());

/// The role that this process was started in, if it is a child.
fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

fn child(role: &str) -> Command {
    let mut command = this_binary();
    command.args(this_test()).env(ROLE, role);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn assert_passed(output: Output) {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("ok. 1 passed"), "{text}");
    print!("{text}");
}

/// Trains, says so, waits until its standard input closes, and trains on.
fn train(pool: &Pool<Cuda>) {
    let math = CudaMath::new(pool.backend().stream().clone()).unwrap();
    let mut model = Model::new(&math, pool, WIDTH, BATCH_SIZE).unwrap();
    let batch = &spirals(BATCH_SIZE, BATCH_SIZE)[0];
    let mut step = || model.step(pool, batch).unwrap().loss;
    let first = step();
    println!("training");
    std::io::stdin().lines().for_each(drop);
    let last = (0..60).map(|_| step()).fold(first, |_, loss| loss);
    assert!(last < first / 3.0, "{first} {last}");
}

fn start_trainer() -> Child {
    child("trainer").stdin(Stdio::piped()).spawn().unwrap()
}

fn until_training(mut trainer: Child) -> Child {
    let mut lines = BufReader::new(trainer.stdout.as_mut().unwrap()).lines();
    if !lines.any(|line| line.unwrap().ends_with("training")) {
        panic!("it ended early: {:?}", trainer.wait_with_output());
    }
    trainer
}

#[test]
#[ignore = "needs a GPU"]
fn of_two_that_preallocate_60_percent_the_second_fails_and_the_first_trains_on() {
    let preallocate = || Pool::builder(crate::backend()).preallocate(0.6).build();
    match role().as_deref() {
        Some("trainer") => train(&preallocate().unwrap()),
        Some(_) => {
            let error = preallocate().unwrap_err();
            println!("{error}");
            let Error::DeviceFull {
                requested, memory, ..
            } = error
            else {
                panic!("{error}")
            };
            assert!(memory.unwrap().free < requested);
        }
        None => {
            let _card = CARD.lock();
            let first = until_training(start_trainer());
            let second = child("second").output().unwrap();
            assert_passed(first.wait_with_output().unwrap());
            assert_passed(second);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn eight_with_10_percent_caps_all_train() {
    if role().is_some() {
        let builder = Pool::builder(crate::backend()).preallocate(0.05).cap(0.1);
        let pool = builder.build().unwrap();
        let too_much = pool.stats().device.unwrap().total.get() / 9;
        assert!(matches!(
            pool.alloc::<u8>(too_much as usize),
            Err(Error::CapReached { .. })
        ));
        return train(&pool);
    }
    let _card = CARD.lock();
    let trainers = [(); 8].map(|()| start_trainer()).map(until_training);
    for output in trainers.map(Child::wait_with_output) {
        assert_passed(output.unwrap());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_refused_request_never_takes_the_card_from_others() {
    let context = context();
    let total = context.total_mem().unwrap();
    let budget = || Budget::new().preallocate(0.55).apply(&context);
    match role().as_deref() {
        Some("replaced budget") => {
            // What a budget has kept is no obstacle to the one that replaces it.
            let replacement = budget().and_then(|_| budget()).unwrap();
            assert!(replacement.held().unwrap().current.get() > total as u64 / 2);
        }
        Some("refused budget") => {
            let _first = Pool::builder(crate::backend())
                .preallocate(0.55)
                .build()
                .unwrap();
            assert!(matches!(budget(), Err(Error::DeviceFull { .. })));
        }
        Some("buffer beside a reserve") => {
            let _pool = Budget::new().preallocate(0.3).apply(&context).unwrap();
            // This needs both the reserve and the free memory.
            drop(crate::backend().alloc::<u8>(total / 4 * 3).unwrap());
            context.synchronize().unwrap();
            let _first = crate::backend().alloc::<u8>(total / 2).unwrap();
            let refused = crate::backend().alloc::<u8>(total / 5 * 3);
            assert!(matches!(refused, Err(Error::DeviceFull { .. })));
        }
        Some("capped buffer") => {
            let budget = Budget::new().preallocate(0.1).cap(0.2);
            let pool = budget.apply(&context).unwrap();
            let reserve = pool.held().unwrap().current;
            let refused = crate::backend().alloc::<u8>(total);
            assert!(matches!(refused, Err(Error::CapReached { .. })));
            assert!(pool.held().unwrap().current >= reserve);
        }
        Some(_) => {
            let _first = crate::backend().alloc::<u8>(total / 2).unwrap();
            for bytes in [total / 5 * 3, 2 * total] {
                let refused = crate::backend().alloc::<u8>(bytes);
                assert!(matches!(refused, Err(Error::DeviceFull { .. })));
            }
        }
        None => {
            let _card = CARD.lock();
            for role in [
                "refused buffer",
                "buffer beside a reserve",
                "capped buffer",
                "refused budget",
                "replaced budget",
            ] {
                let (mut asker, mut least) = (child(role).spawn().unwrap(), usize::MAX);
                while asker.try_wait().unwrap().is_none() {
                    least = least.min(context.mem_get_info().unwrap().0);
                }
                assert_passed(asker.wait_with_output().unwrap());
                assert!(Size::bytes(least as u64) > Size::gib(1), "{role}: {least}");
            }
        }
    }
}
