//! Whether the driver's totals keep rising, which is when an adaptive guard takes stacks under `no_leak`.
//!
//! The least total in a period is its *floor*, which held-over results and queues barely move. A floor
//! above all earlier ones is a *record*. A level that only wanders sets ever fewer records.

use std::collections::{BTreeMap, VecDeque};

use crate::config::Rules;
use crate::model::{Place, Reading, Size, StepId};

const PERIOD: u64 = 32;

/// This many records are suspicious, and the latest this many give the pace.
const RECENT_RECORDS: usize = 4;

/// A rise has ended once a pause is this many times as long as its usual one.
const LONG_PAUSE: u64 = 4;

/// A window is to hold this many gains, which is what the leak check needs if they come at random.
const GAINS_IN_A_WINDOW: u64 = 12;

/// It is also to hold this many times the threshold.
const THRESHOLDS_IN_A_WINDOW: u64 = 4;

#[derive(Debug, Default)]
pub(super) struct Floors {
    /// How many readings this period has had, the least and greatest of them, and what `allow` has added.
    readings: u64,
    low: Size,
    high: Size,
    allowed: Size,
    /// The latest reading of each total. A remainder is not read in every step.
    totals: BTreeMap<Place, Size>,
    record: Option<Size>,
    rise: Rise,
}

/// A series of records with no long pause.
#[derive(Debug, Default)]
struct Rise {
    first: StepId,
    records: u64,
    gain: Size,
    /// The latest records, each with what it added.
    recent: VecDeque<(StepId, Size)>,
}

impl Floors {
    /// If this step shows a rise that has lasted for `patience` steps, returns how long a window it needs.
    pub fn read(&mut self, step: StepId, readings: &[Reading], rules: &Rules) -> Option<u64> {
        for reading in readings.iter().filter(|it| it.place.is_total_of_driver()) {
            self.totals.insert(reading.place, reading.used);
            self.allowed += reading.allowed;
        }
        self.totals.first_key_value()?;
        let level = self.totals.values().copied().sum::<Size>() - self.allowed;
        (self.low, self.high) = match self.readings {
            0 => (level, level),
            _ => (self.low.min(level), self.high.max(level)),
        };
        self.readings = (self.readings + 1) % PERIOD;
        if self.readings > 0 {
            return None;
        }
        let before = self.record.unwrap_or(self.low);
        self.record = Some(before.max(self.low + std::mem::take(&mut self.allowed)));
        let gain = Some(self.low - before).filter(|&gain| gain > Size::ZERO)?;
        self.rise.add(step, gain);
        let stands_out = self.rise.gain >= rules.threshold().max(self.high - self.low);
        stands_out.then(|| self.rise.steps_to_name(step, rules))?
    }

    /// The highest floor so far.
    pub fn record(&self) -> Size {
        self.record.unwrap_or_default()
    }

    /// Starts counting records anew, and says whether there were any.
    pub fn end_rise(&mut self) -> bool {
        std::mem::take(&mut self.rise).records > 0
    }
}

impl Rise {
    fn add(&mut self, step: StepId, gain: Size) {
        if let Some(&(last, _)) = self.recent.get(RECENT_RECORDS - 1) {
            let usual = last.0.saturating_sub(self.first.0) / (self.records - 1);
            if step.0.saturating_sub(last.0) > LONG_PAUSE * usual {
                *self = Self::default();
            }
        }
        if self.records == 0 {
            self.first = step;
        }
        self.records += 1;
        self.gain += gain;
        if self.recent.len() == RECENT_RECORDS {
            self.recent.pop_front();
        }
        self.recent.push_back((step, gain));
    }

    fn steps_to_name(&self, step: StepId, rules: &Rules) -> Option<u64> {
        let earliest = self.recent.iter().nth_back(RECENT_RECORDS - 1)?.0;
        let steps = step.0.saturating_sub(earliest.0);
        let pause = steps / (RECENT_RECORDS as u64 - 1);
        // Old records from the set-up must not make a young rise look old.
        let age = step.0.saturating_sub(self.first.0);
        let age = age.min(self.records.saturating_mul(pause));
        let gain: Size = self.recent.iter().skip(1).map(|it| it.1).sum();
        let for_threshold = steps.saturating_mul(rules.threshold().get()) / gain.get();
        let for_gains = pause.saturating_mul(GAINS_IN_A_WINDOW);
        (age >= rules.patience())
            .then(|| for_gains.max(for_threshold.saturating_mul(THRESHOLDS_IN_A_WINDOW)))
    }
}
