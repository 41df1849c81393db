//! Divides a run that has no marked loop into steps.
//!
//! A step is an amount of work and not of time, so that idle gaps and a busy machine change no verdict. It has as
//! many repeated allocations as the program has stacks that repeat, which is one pass of a simple loop. Where the
//! program works without allocating, as a framework with a pool does, each tick of a clock with work is a step.
//!
//! Loading a model grows as steadily as a leak. So a stretch that keeps much of what it takes is set-up, if the
//! program then turns to other work. Tidying up looks like a reset, so no step ends while the live blocks get fewer.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::criterion::LEAST_STEPS;
use crate::model::{Size, StackId};

/// A stretch may be set-up if it keeps this share of its blocks. A weight may come with two copies, for staging and conversion.
const SHARE_KEPT: f64 = 0.3;

/// Set-up computes before fewer than one allocation in this many.
const BLOCKS_FOR_EACH_COMPUTATION: u64 = 8;

/// What looks like loading ends only after this much processor time with no allocation. On a busy machine, a short pass
/// of a loop can span whole ticks.
const COMPUTING_AFTER_LOADING: Duration = Duration::from_millis(20);

/// A model's weights have several sizes, each of which comes again and again.
const SIZES_OF_A_MODEL: Range<usize> = 3..64;
const BLOCKS_OF_A_SIZE: u64 = 8;

/// After a tick that gave blocks back, this many with work must pass before one is a step.
const TICKS_OF_TIDYING: u32 = 25;

/// The same once most of what the run has gained is given back, where processor time counts as work.
/// Closing a Vulkan device can take seconds of that.
const TICKS_OF_SHUTTING_DOWN: u32 = 500;

/// Steps that have become this many times as long belong to other work.
const LONGER_STEPS: u64 = 4;

/// Other work may be the program's ending until it is this part of the work before it.
const WORK_FOR_AN_ENDING: u64 = 4;

/// Work that has kept fewer than one block in this many is no loading of a model, whatever follows it.
const BLOCKS_FOR_EACH_LEAKED: u64 = 10;

/// No more steps than this are made up for at once.
const MOST_PUT_OFF: u32 = 64;

/// What comes before the program's next allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Boundary {
    /// This many steps end. All but one were put off while the live blocks got fewer.
    Steps(u32),
    /// All the steps so far were set-up.
    SetUp,
}

/// What shows that the program has worked in a tick, besides its allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    None,
    /// It has used the processor for this long. So does Python as it shuts down, so this counts only without a device.
    Processor(Duration),
    /// A total has reached a new height.
    Total,
    /// It has launched kernels.
    OnDevice,
}

#[derive(Debug, Default)]
pub(crate) struct StepFinder {
    /// By their ids.
    stacks: Vec<Stack>,
    stacks_seen: u32,
    /// The stacks that have allocated once, and since which no older one has. Each may begin a new loop.
    newcomers: Vec<Newcomer>,
    /// How many loops have begun, and how many stacks have repeated since the latest did.
    loops: u32,
    length: u32,
    /// Those among them that repeated in an earlier loop too.
    rejoined: u32,
    /// The repeated allocations of this step.
    repeats: u32,
    put_off: u32,
    /// The live blocks at the ends of the last two steps.
    ends: [u64; 2],
    stretch: Stretch,
    has_computed: bool,
    has_ended_set_up_by_computing: bool,
    has_device: bool,
    ticks: Ticks,
}

#[derive(Clone, Copy, Debug, Default)]
struct Stack {
    /// Its position among the stacks, from 1 in the order in which they first allocated.
    age: u32,
    /// The latest loop in which it repeated, from 1.
    repeated_in: u32,
}

#[derive(Clone, Copy, Debug)]
struct Newcomer {
    age: u32,
    live: u64,
}

/// The run since the end of the set-up, as far as that is known.
#[derive(Debug, Default)]
struct Stretch {
    steps: u64,
    live_at_start: u64,
    /// The most blocks that were live at the end of a step.
    most_live: u64,
    allocations: u64,
    /// Their number at the end of the latest step, and at the start of the latest loop.
    allocations_at_step: u64,
    allocations_at_loop: u64,
    /// Those that came after some computation.
    after_computing: u64,
    /// Whether it had kept much of what it took, at its latest step that allocated.
    has_kept_much: bool,
    sizes: FxHashSet<Size>,
    /// The steps that were ticks.
    ticks: u64,
    /// Its allocations and steps when the length of those was last checked.
    checked: (u64, u64),
}

#[derive(Debug, Default)]
struct Ticks {
    has_allocated: bool,
    live: u64,
    with_allocations: u64,
    without: u64,
    to_wait: u32,
    /// The processor time in those since the last that allocated.
    time_computing: Duration,
}

impl Stretch {
    /// Whether its latest quarter has had far longer steps than the rest. The many steps of a small loop in the
    /// set-up would make the program's real work seem brief.
    fn has_outgrown_its_steps(&mut self, put_off: u32) -> bool {
        let (allocations, steps) = self.checked;
        if self.allocations <= allocations + allocations / LONGER_STEPS {
            return false;
        }
        self.checked = (self.allocations, self.steps);
        let length = |allocations: u64, steps: u64| allocations as f64 / steps as f64;
        let now = length(
            self.allocations - allocations,
            self.steps - steps + 1 + u64::from(put_off),
        );
        steps >= LEAST_STEPS
            && self.ticks < steps / 2
            && now > LONGER_STEPS as f64 * length(allocations, steps)
    }

    /// Whether the program has lately left its main loop for other work that gains nothing, such as saving a model.
    /// Steps of that would make a leak seem to have stopped. `rejoined` of the earlier stacks are still in use.
    fn may_be_finishing(&self, rejoined: u32, live: u64) -> bool {
        let work = self.allocations_at_step;
        self.steps >= LEAST_STEPS
            && live <= self.most_live
            && u64::from(rejoined) * 2 < work / self.steps
            && (self.allocations - self.allocations_at_loop) * WORK_FOR_AN_ENDING
                < self.allocations_at_loop
            && self.most_live.saturating_sub(self.live_at_start) * BLOCKS_FOR_EACH_LEAKED < work
    }

    fn ticks_of_tidying(&self, live: u64, has_device: bool) -> u32 {
        let gained = self.most_live.saturating_sub(self.live_at_start);
        match !has_device && gained >= LEAST_STEPS && live <= self.most_live - gained / 2 {
            true => TICKS_OF_SHUTTING_DOWN,
            false => TICKS_OF_TIDYING,
        }
    }

    fn has_only_loaded(&self) -> bool {
        self.has_kept_much
            && self.steps >= LEAST_STEPS
            && self.after_computing * BLOCKS_FOR_EACH_COMPUTATION < self.allocations
    }
}

impl StepFinder {
    /// Takes an allocation that has yet to be counted. `has_launched` says whether a kernel was launched since the
    /// last call, and `live` gives the number of live blocks.
    #[inline]
    pub fn allocating(
        &mut self,
        (stack, size): (StackId, Size),
        has_launched: bool,
        live: impl FnOnce() -> u64,
    ) -> Option<Boundary> {
        let has_computed = std::mem::take(&mut self.has_computed) | has_launched;
        let known = self.stacks.get(stack.0 as usize);
        let is_in_loop = known.is_some_and(|it| it.repeated_in == self.loops + 1);
        self.ticks.has_allocated = true;
        self.stretch.allocations += 1;
        self.stretch.after_computing += u64::from(has_computed);
        if is_in_loop
            && self.repeats + 1 < self.length
            && self.newcomers.is_empty()
            && !self.stretch.has_kept_much
        {
            self.repeats += 1;
            return None;
        }
        self.look_closely((stack, size), has_computed, live())
    }

    #[inline(never)]
    fn look_closely(
        &mut self,
        (stack, size): (StackId, Size),
        has_computed: bool,
        live: u64,
    ) -> Option<Boundary> {
        if self.stretch.sizes.len() < SIZES_OF_A_MODEL.end {
            self.stretch.sizes.insert(size);
        }
        let index = stack.0 as usize;
        if index >= self.stacks.len() {
            self.stacks.resize(index + 1, Stack::default());
        }
        let age = self.stacks[index].age;
        if age == 0 {
            self.stacks_seen += 1;
            self.stacks[index].age = self.stacks_seen;
            let age = self.stacks_seen;
            self.newcomers.push(Newcomer { age, live });
            return has_computed.then(|| self.begin_computing(live))?;
        }
        let older = self.newcomers.partition_point(|it| it.age < age);
        let first_pass = self.newcomers.drain(older..).next();
        let first_pass = first_pass.filter(|it| it.age == age);
        if first_pass.is_some() {
            (self.loops, self.length, self.rejoined) = (self.loops + 1, 0, 0);
            self.stretch.allocations_at_loop = self.stretch.allocations;
            self.newcomers.clear();
        }
        let last_loop = std::mem::replace(&mut self.stacks[index].repeated_in, self.loops + 1);
        self.length += u32::from(last_loop != self.loops + 1);
        self.rejoined += u32::from((1..=self.loops).contains(&last_loop));
        let may_be_set_up = self.stretch.has_kept_much || self.stretch.steps < LEAST_STEPS;
        if first_pass.is_some_and(|it| live >= it.live) && may_be_set_up {
            return Some(self.end_set_up(live));
        }
        if has_computed && let Some(boundary) = self.begin_computing(live) {
            return Some(boundary);
        }
        self.repeats += 1;
        // While stacks still join the loop, the step grows with them.
        if self.repeats < self.length {
            return None;
        }
        self.repeats = 0;
        if self.stretch.may_be_finishing(self.rejoined, live) {
            // These allocations make no step longer.
            self.stretch.checked.0 += u64::from(self.length);
            return None;
        }
        if live < self.ends[0].min(self.ends[1]) {
            (self.ends, self.put_off) = ([live; 2], MOST_PUT_OFF.min(self.put_off + 1));
            return None;
        }
        let kept = live.saturating_sub(self.stretch.live_at_start);
        self.stretch.has_kept_much = kept as f64 >= SHARE_KEPT * self.stretch.allocations as f64;
        match self.stretch.has_outgrown_its_steps(self.put_off) {
            true => Some(self.end_set_up(live)),
            false => Some(self.end_step(live)),
        }
    }

    /// Takes the program's first use of the CUDA driver, and ignores any later one. All before it was set-up.
    #[inline]
    pub fn use_device(&mut self, live: impl FnOnce() -> u64) -> Option<Boundary> {
        (!self.has_device).then(|| {
            self.has_device = true;
            self.end_set_up(live())
        })
    }

    /// For how many ticks the program has been allocating since its set-up.
    pub fn busy_ticks(&self) -> u64 {
        self.ticks.with_allocations
    }

    /// Takes a tick of the clock.
    pub fn tick(&mut self, work: Work, live: u64) -> Option<Boundary> {
        let ticks = &mut self.ticks;
        let has_fallen = live < std::mem::replace(&mut ticks.live, live);
        if std::mem::take(&mut ticks.has_allocated) {
            (ticks.with_allocations, ticks.to_wait) = (ticks.with_allocations + 1, 0);
            ticks.time_computing = Duration::ZERO;
            self.has_computed |= work == Work::OnDevice;
            if has_fallen || live < self.ends[0].min(self.ends[1]) {
                ticks.to_wait = self.stretch.ticks_of_tidying(live, self.has_device);
            }
            return None;
        }
        if has_fallen {
            ticks.to_wait = self.stretch.ticks_of_tidying(live, self.has_device);
        }
        if work == Work::None || has_fallen {
            return None;
        }
        if let Work::Processor(time) = work {
            ticks.time_computing += time;
            let may_still_be_loading =
                self.stretch.has_only_loaded() && ticks.time_computing < COMPUTING_AFTER_LOADING;
            if self.has_device || may_still_be_loading {
                return None;
            }
        }
        ticks.without += 1;
        ticks.to_wait = ticks.to_wait.saturating_sub(1);
        // A program that allocates as it works shows its work by that alone.
        let allocates_as_it_works =
            !self.stretch.has_kept_much && ticks.without <= ticks.with_allocations;
        if ticks.to_wait > 0 || (work != Work::OnDevice && allocates_as_it_works) {
            return None;
        }
        self.has_computed = true;
        self.stretch.ticks += 1;
        (self.begin_computing(live)).or_else(|| Some(self.end_step(live)))
    }

    /// Whether a run that ends now has only loaded a model. It may have used that too briefly for a tick to tell.
    /// `sizes_kept` is the number of sizes among the blocks that pile up.
    pub fn has_only_set_up(&self, has_launched: bool, sizes_kept: usize) -> bool {
        let sizes = self.stretch.sizes.len();
        let is_model = [sizes, sizes_kept]
            .iter()
            .all(|it| SIZES_OF_A_MODEL.contains(it))
            && sizes as u64 * BLOCKS_OF_A_SIZE <= self.stretch.allocations;
        self.stretch.has_only_loaded() && (is_model || has_launched || self.has_computed)
    }

    /// This ends the set-up only once, since a loop that leaks may compute seldom.
    fn begin_computing(&mut self, live: u64) -> Option<Boundary> {
        let is_first = self.stretch.has_only_loaded()
            && !std::mem::replace(&mut self.has_ended_set_up_by_computing, true);
        is_first.then(|| self.end_set_up(live))
    }

    fn end_step(&mut self, live: u64) -> Boundary {
        self.ends = [self.ends[1], live];
        self.stretch.allocations_at_step = self.stretch.allocations;
        self.stretch.most_live = self.stretch.most_live.max(live);
        let steps = 1 + std::mem::take(&mut self.put_off);
        self.stretch.steps += u64::from(steps);
        Boundary::Steps(steps)
    }

    fn end_set_up(&mut self, live: u64) -> Boundary {
        (self.repeats, self.put_off, self.ends) = (0, 0, [live; 2]);
        (self.ticks.with_allocations, self.ticks.without) = (0, 0);
        self.stretch = Stretch {
            live_at_start: live,
            ..Stretch::default()
        };
        Boundary::SetUp
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Work = Work::Processor(Duration::from_millis(10));

    /// A program, and the number of its steps since the set-up.
    #[derive(Default)]
    struct Run {
        finder: StepFinder,
        live: u64,
        steps: u64,
        has_launched: bool,
    }

    impl Run {
        fn note(&mut self, boundary: Option<Boundary>) {
            match boundary {
                Some(Boundary::Steps(steps)) => self.steps += u64::from(steps),
                Some(Boundary::SetUp) => self.steps = 0,
                None => {}
            }
        }

        fn keep(&mut self, stack: u32) {
            let block = (StackId(stack), Size::kib(stack.into()));
            let has_launched = std::mem::take(&mut self.has_launched);
            let boundary = self.finder.allocating(block, has_launched, || self.live);
            self.note(boundary);
            self.live += 1;
        }

        fn borrow(&mut self, stack: u32) {
            self.keep(stack);
            self.live -= 1;
        }

        fn ticks(&mut self, count: usize, work: Work) {
            for _ in 0..count {
                let boundary = self.finder.tick(work, self.live);
                self.note(boundary);
            }
        }

        /// Each weight passes through a staging buffer.
        fn after_loading() -> Self {
            let mut run = Self::default();
            for _ in 0..2000 {
                run.borrow(1);
                run.keep(2);
                run.ticks(1, BUSY);
            }
            assert!(run.steps > 1900);
            run
        }
    }

    #[test]
    fn a_step_is_one_pass_of_a_loop_however_long_that_takes() {
        for idle_ticks in [0, 50] {
            let mut run = Run::default();
            for _ in 0..100 {
                (1..=30).for_each(|stack| run.borrow(stack));
                run.ticks(idle_ticks, Work::None);
            }
            assert!((97..=100).contains(&run.steps), "{}", run.steps);
        }
    }

    #[test]
    fn loading_is_set_up_once_another_loop_or_a_computation_follows() {
        let mut run = Run::after_loading();
        (0..20).for_each(|_| run.borrow(3));
        assert_eq!(run.steps, 18);
        for work in [BUSY, Work::OnDevice] {
            let mut run = Run::after_loading();
            run.ticks(if work == BUSY { 21 } else { 20 }, work);
            assert_eq!(run.steps, 19);
        }
    }

    #[test]
    fn a_late_pass_that_a_busy_machine_draws_out_ends_no_set_up() {
        for slow_pass in [110, 119] {
            let mut run = Run::default();
            for pass in 0..120 {
                run.keep(1);
                match pass == slow_pass {
                    true => run.ticks(4, Work::Processor(Duration::from_millis(2))),
                    false => run.ticks(1, BUSY),
                }
            }
            assert!(run.steps > 110 && !run.finder.has_only_set_up(false, 1));
        }
    }

    #[test]
    fn a_small_loop_in_the_set_up_does_not_outweigh_the_work() {
        let mut run = Run::default();
        (0..2000).for_each(|_| run.borrow(1));
        (0..6000).for_each(|call| run.borrow(2 + call % 60));
        assert!((70..100).contains(&run.steps), "{}", run.steps);
    }

    #[test]
    fn other_work_at_the_end_makes_steps_only_if_it_is_long_or_keeps_its_blocks() {
        for (passes, keeps, steps) in [
            (500, false, 97..101),
            (500, true, 590..600),
            (2000, false, 590..620),
        ] {
            let mut run = Run::default();
            (0..6000).for_each(|call| run.borrow(2 + call % 60));
            for _ in 0..passes {
                run.keep(1);
                run.live -= u64::from(!keeps);
            }
            assert!(steps.contains(&run.steps), "{}", run.steps);
        }
    }

    #[test]
    fn a_loop_that_computes_and_keeps_all_it_takes_is_no_set_up() {
        let mut run = Run::default();
        for pass in 0..300 {
            run.keep(1 + pass % 3);
            run.has_launched = true;
        }
        run.ticks(3, Work::OnDevice);
        assert!(run.steps > 95 && !run.finder.has_only_set_up(true, 3));
    }

    #[test]
    fn a_run_that_only_takes_is_a_load_if_it_has_a_models_sizes() {
        for (sizes, is_load) in [(1, false), (3, true), (100, false)] {
            let mut run = Run::default();
            (0..300).for_each(|pass| run.keep(1 + pass % sizes));
            assert_eq!(run.finder.has_only_set_up(false, sizes as usize), is_load);
        }
    }

    #[test]
    fn tidying_up_makes_no_steps_though_it_allocates_and_computes() {
        for allocates in [false, true] {
            let mut run = Run::after_loading();
            let steps = run.steps;
            for _ in 0..500 {
                run.live -= 4;
                allocates.then(|| run.borrow(3));
                run.ticks(3, BUSY);
            }
            run.ticks(if allocates { 0 } else { 300 }, BUSY);
            assert_eq!(run.steps, steps);
        }
    }
}
