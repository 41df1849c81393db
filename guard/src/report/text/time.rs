//! Rates and times: in steps, or in seconds where the user has marked no steps.

use std::time::Duration;

use super::plural;
use crate::model::{Size, Timing};
use crate::report::Leak;

/// A gain in a step, as one in a second if the steps have been timed. It is rounded up, so that it is never nothing.
pub(crate) fn rate(bytes_per_step: f64, timing: Option<Timing>) -> String {
    let (steps, unit) = timing.map_or((1.0, "step"), |it| (it.steps_a_second, "second"));
    let bytes = Size::bytes((bytes_per_step * steps).ceil() as u64);
    format!("{bytes} a {unit}")
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..1.0 => format!("{seconds:.3} s"),
        seconds @ ..100.0 => format!("{seconds:.1} s"),
        seconds @ ..6000.0 => format!("{:.1} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

impl Leak {
    pub(crate) fn rate(&self) -> String {
        match self.bytes_per_second {
            Some(bytes) => format!("{bytes} a second"),
            None => format!("{} a step", self.bytes_per_step),
        }
    }

    pub(crate) fn start(&self) -> String {
        let step = || format!("step {}", self.since_step);
        self.times.map_or_else(step, |[since, _]| duration(since))
    }

    pub(crate) fn span(&self, last_step: u64) -> String {
        match self.times {
            Some([since, until]) => format!("{} to {}", duration(since), duration(until)),
            None => format!("steps {} to {last_step}", self.since_step),
        }
    }

    pub(crate) fn time_until_full(&self) -> Option<String> {
        let steps = self.steps_until_full?;
        let Some(rate) = self.bytes_per_second else {
            return Some(plural(steps, "more step"));
        };
        let seconds = steps as f64 * self.bytes_per_step.get() as f64 / rate.get() as f64;
        Duration::try_from_secs_f64(seconds).ok().map(duration)
    }
}
