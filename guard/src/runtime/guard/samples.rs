//! Turns the totals at the edges of a step into its readings.

use super::source::Total;
use crate::model::{Place, Reading, Size};

/// What is known of the totals during one step.
#[derive(Default)]
pub(crate) struct Samples(Vec<Sample>);

struct Sample {
    place: Place,
    start: Size,
    /// The total's high mark at the start. It is `None` once an `allow` has a part in the step's peak.
    mark: Option<Size>,
    allowed: Size,
}

impl Samples {
    /// Those of a step that begins at these totals.
    pub fn starting(totals: &[Total]) -> Self {
        let mut samples = Self::default();
        for total in totals {
            let sample = samples.of(total.place);
            (sample.start, sample.mark) = (total.used, total.high);
        }
        samples
    }

    fn of(&mut self, place: Place) -> &mut Sample {
        let (start, mark, allowed) = Default::default();
        match self.0.iter().position(|sample| sample.place == place) {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut(Sample {
                place,
                start,
                mark,
                allowed,
            }),
        }
    }

    /// Notes what an `allow` has added to a total.
    pub fn allow(&mut self, place: Place, added: Size) {
        let sample = self.of(place);
        sample.allowed += added;
        sample.mark = None;
    }

    /// Takes over what was allowed before the step began.
    pub fn carry_over(&mut self, earlier: Self) {
        for sample in earlier.0 {
            self.of(sample.place).allowed += sample.allowed;
        }
    }

    /// The high mark is the program's, and is never reset. So it gives the peak only of a step that moved it.
    pub fn readings(&mut self, totals: &[Total]) -> Vec<Reading> {
        let readings = totals.iter().map(|total| {
            let sample = self.of(total.place);
            let transient = sample
                .mark
                .and(total.high)
                .map(|high| high - sample.start.max(total.used));
            let is_exact = sample.mark != total.high;
            Reading {
                transient: transient.filter(|_| is_exact),
                most_transient: transient.filter(|_| !is_exact),
                allowed: sample.allowed,
                ..Reading::new(total.place, total.used)
            }
        });
        readings.collect()
    }
}
