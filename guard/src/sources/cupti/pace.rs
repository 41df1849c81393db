//! When the driver's events are watched.
//!
//! cudarc makes two events for every buffer, so watching them all would triple the callbacks of a candle step.
//! They are therefore watched while they are few, and while their number rises. Otherwise they are watched
//! for a few steps now and then, to see whether it has begun to.

use std::time::Duration;

/// So many events take the guard about 0.2% of a second.
const EVENTS_A_SECOND: f64 = 1500.0;

/// What a program starts with, and the most that it can save up.
const MOST_CREDIT: f64 = 8000.0;

/// Watching adds about a quarter to a candle step, so a pause this long keeps the mean near 0.2%.
const PAUSE: u64 = 128 * LEAST_STEPS;

/// A stretch lasts at least this many steps, since results that are held over show in its first few.
const LEAST_STEPS: u64 = 8;

pub(super) struct Pace {
    /// How many more events may be watched.
    credit: f64,
    /// `None` during a pause.
    stretch: Option<Stretch>,
    pause: Pause,
}

/// A program that is mostly idle must not be watched for more of its work, so only busy steps count. But one that
/// makes nothing besides events seems idle all through a pause, which therefore ends after as many idle steps in a row.
#[derive(Default)]
struct Pause {
    busy_steps: u64,
    idle_in_a_row: u64,
}

impl Pause {
    fn ends_with(&mut self, is_busy: bool) -> bool {
        self.busy_steps += u64::from(is_busy);
        self.idle_in_a_row = if is_busy { 0 } else { self.idle_in_a_row + 1 };
        self.busy_steps.max(self.idle_in_a_row) == PAUSE
    }
}

#[derive(Default)]
struct Stretch {
    steps: u64,
    most_live: u64,
    /// The first step that had that many.
    step_of_most: u64,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            credit: MOST_CREDIT,
            stretch: Some(Stretch::default()),
            pause: Pause::default(),
        }
    }

    /// Takes a step that lasted for `time`, and says whether events are now to be watched, if that has changed.
    /// A step that made no driver call has no time. `live` is the fewest events that were live in it.
    pub fn step_ended(&mut self, time: Option<Duration>, (made, live): (u64, u64)) -> Option<bool> {
        let Some(stretch) = &mut self.stretch else {
            return self.pause.ends_with(time.is_some()).then(|| {
                (self.stretch, self.pause) = (Some(Stretch::default()), Pause::default());
                true
            });
        };
        let earned = time?.as_secs_f64() * EVENTS_A_SECOND;
        self.credit = (self.credit + earned - made as f64).clamp(0.0, MOST_CREDIT);
        stretch.steps += 1;
        if live > stretch.most_live {
            (stretch.most_live, stretch.step_of_most) = (live, stretch.steps);
        }
        let is_needed = stretch.steps < LEAST_STEPS || 2 * stretch.step_of_most > stretch.steps;
        self.stretch
            .take_if(|_| self.credit == 0.0 && !is_needed)
            .map(|_| false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each of 10,000 steps of 2 ms is watched. Each makes `made` events, and keeps what `kept` says.
    fn watched(made: u64, kept: impl Fn(u64) -> u64) -> Vec<bool> {
        let (mut pace, mut is_on, mut live) = (Pace::new(), true, 0);
        let step = |step| {
            let was_on = is_on;
            live = if is_on { live + kept(step) } else { 0 };
            let events = (if is_on { made } else { 0 }, live);
            is_on = pace
                .step_ended(Some(Duration::from_millis(2)), events)
                .unwrap_or(is_on);
            was_on
        };
        (0..10_000).map(step).collect()
    }

    #[test]
    fn few_events_are_always_watched_and_many_seldom() {
        assert!(!watched(3, |_| 0).contains(&false));
        let steps = watched(552, |_| 0).into_iter().filter(|&it| it).count();
        assert!((50..120).contains(&steps), "{steps}");
    }

    #[test]
    fn idle_steps_end_a_pause_only_if_there_are_no_others() {
        let length_of_pause = |is_busy: fn(u64) -> bool| {
            let (mut pace, time) = (Pace::new(), Duration::from_millis(2));
            while pace.step_ended(Some(time), (552, 0)).is_none() {}
            (1..).find(|&it| pace.step_ended(is_busy(it).then_some(time), (0, 0)) == Some(true))
        };
        assert_eq!(length_of_pause(|_| true), Some(PAUSE));
        assert_eq!(length_of_pause(|step| step % 10 == 0), Some(10 * PAUSE));
        assert_eq!(length_of_pause(|_| false), Some(PAUSE));
    }

    #[test]
    fn the_watch_stays_on_while_their_number_rises() {
        assert!(!watched(552, |step| u64::from(step % 5 == 0)).contains(&false));
        assert!(!watched(552, |step| u64::from(step >= 5000))[7000..].contains(&false));
    }
}
