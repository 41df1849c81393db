//! `#[steady_state]` and `#[warm_up]` on functions.

use std::cell::RefCell;
use std::fmt::Debug;

use gpu_guard::{Check, guarded, steady_state, warm_up};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;

#[test]
fn the_second_call_that_allocates_panics_with_the_line() {
    #[steady_state]
    fn step() -> usize {
        let scratch = block!(4 * MIB); // blame: scratch
        scratch.capacity()
    }
    let (report, panic) = outcome_of(|| [step(), step(), step()]);
    let violation = &report.violations[0];
    assert_verdict(violation, Check::Allocation, 2, 4 * MIB);
    assert_blames(violation, "scratch");
    assert!(
        violation.location().unwrap().function.ends_with("step"),
        "{violation}"
    );
    assert_eq!(
        report.name,
        "guard::functions::the_second_call_that_allocates_panics_with_the_line::step"
    );
    assert_eq!(panic.unwrap(), violation.to_string());
    assert_says(
        violation,
        &[
            "gpu-guard: 4.00 MiB allocated on the heap",
            "there too, and freed it",
            "no_growth",
        ],
    );
}

struct Model<T>(Vec<T>);

impl<T: Clone + Debug> Model<T> {
    #[steady_state]
    fn first_mut<'a, U: Into<T>>(&'a mut self, value: U, _: &str) -> &'a mut T {
        self.0[0] = value.into();
        &mut self.0[0]
    }

    #[steady_state]
    fn items(&self, skip: impl Into<usize>) -> impl Iterator<Item = &T> {
        self.0.iter().skip(skip.into())
    }

    #[steady_state]
    fn into_boxed(
        mut self,
        (flip, [a, ..]): (bool, [u8; 2]),
    ) -> Result<Box<dyn Debug>, Box<dyn std::error::Error>>
    where
        T: 'static,
    {
        if flip {
            return Ok(Box::new("7".parse::<u8>()? + a));
        }
        self.0.clear();
        Ok(Box::new(self.0))
    }
}

trait Trainer {
    #[steady_state]
    fn trim(&self) -> impl Fn(&str) -> &str {
        str::trim
    }
}

impl Trainer for () {}

#[test]
fn signatures_of_every_kind_keep_their_meaning() {
    #[steady_state]
    unsafe fn read(pointer: *const u8, mut extra: u8, #[cfg(any())] absent: Missing) -> u8 {
        extra += 1;
        // SAFETY: the caller passes a valid pointer.
        extra + unsafe { *pointer }
    }
    #[steady_state]
    fn diverge() -> ! {
        std::panic::resume_unwind(Box::new(String::from("mine")))
    }
    let ((), reports) = gpu_guard::collect(|| {
        for _ in 0..3 {
            let mut model = Model(vec![1u32, 2]);
            *model.first_mut(5u8, "") += 1;
            assert_eq!(model.items(0u8).sum::<u32>(), 8);
            assert_eq!(
                format!("{:?}", model.into_boxed((true, [1, 2])).unwrap()),
                "8"
            );
            assert_eq!(().trim()(" a "), "a");
            // SAFETY: the pointer is valid.
            assert_eq!(unsafe { read(&1, 1) }, 3);
            assert_eq!(panic_of(|| diverge()), "mine");
        }
    });
    assert_eq!(reports.len(), 6);
    reports.iter().for_each(assert_silent);
    assert_eq!(reports[0].name, "guard::functions::Model<_>::first_mut");
}

#[test]
fn values_drop_in_the_order_that_they_would_unguarded() {
    struct Noisy<'a>(&'static str, &'a RefCell<Vec<&'static str>>);
    impl Drop for Noisy<'_> {
        fn drop(&mut self) {
            self.1.borrow_mut().push(self.0);
        }
    }
    macro_rules! method {
        ($(#[$attribute:meta])? $name:ident) => {
            impl Noisy<'_> {
                $(#[$attribute])?
                fn $name(self, _a: Noisy, _: Noisy, (_c, _): (Noisy, Noisy)) -> usize {
                    let _local = Noisy("local", self.1);
                    Noisy("temporary", self.1).0.len()
                }
            }
        };
    }
    method!(plain);
    method!(
        #[steady_state(name = "order")]
        guarded
    );
    let (plain, guarded) = (RefCell::default(), RefCell::default());
    let at = |name| Noisy(name, &plain);
    at("self").plain(at("a"), at("b"), (at("c"), at("d")));
    let at = |name| Noisy(name, &guarded);
    gpu_guard::collect(|| at("self").guarded(at("a"), at("b"), (at("c"), at("d"))));
    assert_eq!(plain, guarded);
}

#[test]
fn arguments_by_value_and_tail_temporaries_are_no_survivors() {
    #[steady_state(rule = "no_growth", spike = "off")]
    fn step(mut owned: Vec<u8>, size: usize) -> usize {
        owned.reserve(size);
        block!(size).capacity()
    }
    assert_silent(&report_of(|| {
        (1..9).for_each(|n| _ = step(Vec::new(), n * MIB))
    }));
}

#[test]
fn a_panic_at_the_end_drops_the_return_value() {
    #[steady_state]
    fn step(token: std::rc::Rc<()>) -> std::rc::Rc<()> {
        block!(MIB);
        token
    }
    let token = std::rc::Rc::new(());
    step(token.clone());
    panic_of(|| step(token.clone()));
    assert_eq!(std::rc::Rc::strong_count(&token), 1);
}

#[test]
fn a_function_that_calls_itself_takes_one_step() {
    #[steady_state(rule = "no_growth")]
    fn step(depth: u32) {
        let _scratch = block!(MIB);
        if depth > 0 {
            step(depth - 1);
        }
    }
    let report = report_of(|| (0..4).for_each(|_| step(3)));
    assert_silent(&report);
    assert_eq!(report.steps, 4);
}

#[steady_state]
fn fill(buffer: &mut Vec<u8>) {
    buffer.resize(2 * MIB, 0);
}

#[test]
fn each_guarded_call_and_each_thread_gets_a_warm_up() {
    fn train() -> usize {
        let mut buffer = Vec::new();
        (0..3).for_each(|_| fill(&mut buffer));
        buffer.len()
    }
    #[guarded]
    fn run() -> usize {
        train()
    }
    assert_eq!(run(), run());
    assert_eq!(
        std::thread::spawn(train).join().unwrap(),
        std::thread::spawn(train).join().unwrap()
    );
    train();
    assert_says(&panic_of(train), &["step 4"]);
}

#[test]
fn a_step_function_may_be_guarded_itself_in_either_order() {
    #[steady_state]
    #[guarded]
    fn one() {}
    #[guarded]
    #[steady_state]
    fn other() {}
    assert_eq!(report_of(|| [one(), one(), one()]).steps, 3);
    assert_eq!(report_of(|| [other(), other(), other()]).steps, 3);
}

#[test]
fn after_a_warm_up_the_first_call_is_judged() {
    fn forward() {
        block!(2 * MIB); // blame: forward
    }
    #[warm_up]
    fn first_pass() {
        forward();
    }
    #[steady_state]
    fn the_rest() {
        forward();
    }
    let (report, _) = outcome_of(|| [first_pass(), the_rest()]);
    assert_verdict(&report.violations[0], Check::Allocation, 2, 2 * MIB);
    assert_blames(&report.violations[0], "forward");
    assert_says(
        &report.violations[0],
        &["1 step, 1 allocation", "there too"],
    );
}

#[test]
fn a_warm_up_hands_over_its_figures_and_live_blocks() {
    #[warm_up]
    fn first_pass(weights: &mut Vec<u8>) {
        let _scratch = block!(16 * MIB);
        *weights = block!(8 * MIB);
    }
    #[steady_state(rule = "no_growth")]
    fn the_rest(weights: &mut Vec<u8>, kept: &mut Vec<Vec<u8>>, leak: bool) {
        let _scratch = block!(16 * MIB);
        *weights = block!(8 * MIB);
        if leak {
            kept.push(block!(2 * MIB)); // blame: leak
        }
    }
    let (report, _) = outcome_of(|| {
        let (mut weights, mut kept) = (Vec::new(), Vec::new());
        (0..2).for_each(|_| first_pass(&mut weights));
        (3..9).for_each(|step| the_rest(&mut weights, &mut kept, step == 6));
    });
    assert_verdict(&report.violations[0], Check::Growth, 6, 2 * MIB);
    assert_blames(&report.violations[0], "leak");
}

#[test]
fn other_attributes_and_lints_see_the_arguments_as_written() {
    #[steady_state]
    #[tracing::instrument(skip(model))]
    fn step(model: &mut u8, mut rate: u8, #[expect(unused_variables)] unused: u8, _z: u8) -> u8 {
        rate += 1;
        *model += rate;
        std::process::exit(if *model < 100 { return *model } else { 1 })
    }
    let mut model = 0;
    assert_silent(&report_of(|| [0; 3].map(|_| step(&mut model, 1, 0, 0))));
    assert_eq!(model, 6);
}
