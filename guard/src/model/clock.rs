//! When a guard's steps ended. A guard that finds its own steps speaks of seconds, since its user knows no steps.

use std::time::Duration;

use super::StepId;

/// With more than this many, every other time is dropped.
const MOST_TIMES: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    /// The times since the guard's start, of every step whose number is a multiple of two to the power of `scale`.
    times: Vec<(StepId, Duration)>,
    scale: u32,
    latest: (StepId, Duration),
}

/// The time from a step's start to the end of the latest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub since: Duration,
    pub until: Duration,
    pub steps_a_second: f64,
}

impl Clock {
    pub fn note(&mut self, step: StepId, time: Duration) {
        self.latest = (step, time);
        if step.0.trailing_zeros() >= self.scale {
            self.times.push(self.latest);
        }
        if self.times.len() > MOST_TIMES {
            self.scale += 1;
            (self.times).retain(|(step, _)| step.0.trailing_zeros() >= self.scale);
        }
    }

    /// It begins at the first known time from that step on, so that a wait before the first step is left out.
    pub fn since(&self, step: StepId) -> Timing {
        let (last, until) = self.latest;
        let mut earlier = self.times.iter().filter(|it| it.0 < last);
        let first = earlier.clone().find(|it| it.0 >= step);
        let (first, since) = first.or(earlier.next_back()).copied().unwrap_or_default();
        let time = until.saturating_sub(since).max(Duration::from_micros(1));
        Timing {
            since,
            until,
            steps_a_second: last.0.saturating_sub(first.0) as f64 / time.as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_is_that_since_the_step_in_a_run_of_any_length() {
        let mut clock = Clock::default();
        for step in 1..=100_000u64 {
            let time = 20 * step.min(50_000) + 5 * step.saturating_sub(50_000);
            clock.note(StepId(step), Duration::from_millis(time));
        }
        let timing = clock.since(StepId(60_000));
        assert!((timing.steps_a_second - 200.0).abs() < 1e-6, "{timing:?}");
        assert!(timing.since.as_secs().abs_diff(1050) < 5);
        assert!(clock.times.len() <= MOST_TIMES);
    }
}
