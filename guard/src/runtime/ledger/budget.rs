//! How much of a test's time keepers may take where nobody has asked for them.
//!
//! It goes by processor time, so that other work on the machine changes little.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sys::clock;
use crate::sys::lock::Lock;

/// They may take this long, and this part of the process's time besides.
const ALLOWANCE: Duration = Duration::from_millis(500);
const SHARE: u32 = 3;

/// One block in this many is timed. It is a prime, so as not to keep to one line of a loop.
const BLOCKS_A_SAMPLE: u32 = 251;

/// A block that takes longer has a stack that is new, or its thread has lost the processor.
const LONGEST_SAMPLE: Duration = Duration::from_micros(25);

static SPENT: Lock<Duration> = Lock::new(Duration::ZERO);

thread_local! {
    static UNTIMED: Cell<u32> = const { Cell::new(0) };
}

pub(super) struct Stopwatch(Instant);

/// Starts timing the work on a block, if it is one of the sample.
#[inline]
pub(super) fn time_block() -> Option<Stopwatch> {
    let untimed = (UNTIMED.get() + 1) % BLOCKS_A_SAMPLE;
    UNTIMED.set(untimed);
    (untimed == 0).then(|| Stopwatch(Instant::now()))
}

impl Stopwatch {
    /// The time for all the blocks that this one stands for. A free takes about as long again.
    pub fn estimate(self) -> Duration {
        self.0.elapsed().min(LONGEST_SAMPLE) * BLOCKS_A_SAMPLE * 2
    }
}

/// Adds to the time that has been spent, and says whether that is still within the budget.
pub(super) fn allows(time: Duration) -> bool {
    let mut spent = SPENT.lock();
    *spent += time;
    *spent <= ALLOWANCE || *spent <= ALLOWANCE + clock::process_time() / SHARE
}
