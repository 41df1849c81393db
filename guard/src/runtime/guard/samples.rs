//! Turns the totals at the edges of a step into its readings.

use super::source::Total;
use crate::model::{Place, Reading, Size};

/// What is known of the totals during one step.
#[derive(Default)]
pub(crate) struct Samples(Vec<Sample>);

struct Sample {
    place: Place,
    start: Size,
    /// `None` once an `allow` has a part in it.
    high: Option<Size>,
    allowed: Size,
}

impl Samples {
    /// Those of a step that begins at these totals.
    pub fn starting(totals: &[Total]) -> Self {
        let mut samples = Self::default();
        totals
            .iter()
            .for_each(|it| samples.of(it.place).start = it.used);
        samples
    }

    fn of(&mut self, place: Place) -> &mut Sample {
        let (start, high, allowed) = (Size::ZERO, Some(Size::ZERO), Size::ZERO);
        match self.0.iter().position(|sample| sample.place == place) {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut(Sample {
                place,
                start,
                high,
                allowed,
            }),
        }
    }

    pub fn raise(&mut self, total: &Total) {
        let sample = self.of(total.place);
        sample.high = sample.high.zip(total.high).map(|(high, now)| high.max(now));
    }

    /// Notes what an `allow` has added to a total.
    pub fn allow(&mut self, place: Place, added: Size) {
        let sample = self.of(place);
        sample.allowed += added;
        sample.high = None;
    }

    /// Takes over what was allowed before the step began.
    pub fn carry_over(&mut self, earlier: Self) {
        for sample in earlier.0 {
            self.of(sample.place).allowed += sample.allowed;
        }
    }

    pub fn readings(&mut self, totals: &[Total]) -> Vec<Reading> {
        let readings = totals.iter().map(|total| {
            self.raise(total);
            let sample = self.of(total.place);
            Reading {
                place: total.place,
                used: total.used,
                transient: sample.high.map(|high| high - sample.start.max(total.used)),
                allowed: sample.allowed,
            }
        });
        readings.collect()
    }
}
