//! A counter or a gauge as one site, less what `allow` has added to it.

use super::doubling;
use super::evidence::{Evidence, Shape, Verdict};
use super::history::{History, Total};
use crate::engine::schedule::Span;
use crate::model::{Layer, Reading, Size};

/// A rise in waves must gain this share of its whole in each quarter of the run but the first.
const LEAST_WAVE: f64 = 1.0 / 8.0;

/// An arena grows by at least this much at a time.
const LEAST_REGION: Size = Size::kib(256);

/// The jumps of a remainder to new heights. An arena that is filled steadily adds regions that double, and
/// so looks like a `Vec` of twice the latest region's size.
#[derive(Clone, Debug, Default)]
struct Arena {
    highest: Option<Size>,
    as_vec: History,
    /// That block's step and size.
    latest: Option<(u64, u64)>,
}

impl Arena {
    fn read(&mut self, step: u64, level: Size) {
        let before = self.highest.unwrap_or(level);
        self.highest = Some(before.max(level));
        if level - before >= LEAST_REGION {
            let bytes = (level - before).get().saturating_mul(2);
            self.as_vec.kept(step, bytes, 1);
            if let Some((born, bytes)) = self.latest.replace((step, bytes)) {
                self.as_vec.freed(born, step, bytes);
            }
        }
    }

    fn verdict(&self, steps: u64, least: Size) -> Verdict {
        doubling::judge(
            &self.as_vec,
            &self.as_vec.periods(steps).whole,
            steps,
            least.get(),
        )
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Level {
    readings: Total,
    /// The span at the latest reading.
    read_in: Option<Span>,
    used: Size,
    allowed: Size,
    /// The part of `allowed` that the latest step added.
    just_allowed: Size,
    /// A pool fragments in a wave for each new size of block, so a pause does not show that it has stopped.
    rises_in_waves: bool,
    arena: Arena,
}

impl Level {
    pub fn read(&mut self, span: Span, reading: &Reading) {
        // A total cannot show when an allowed block is freed, so a fall right after one is taken for that.
        self.allowed -= self.just_allowed.min(self.used - reading.used);
        self.just_allowed = reading.allowed.min(reading.used - self.used);
        self.allowed += self.just_allowed;
        (self.used, self.read_in) = (reading.used, Some(span));
        self.rises_in_waves = reading.place.layer == Layer::PoolReserve;
        if matches!(reading.place.layer, Layer::Malloc | Layer::Remainder) {
            self.arena.read(span.steps(), self.used - self.allowed);
        }
        self.readings
            .read(span.steps(), (self.used - self.allowed).get());
    }

    pub fn read_in(&self) -> Option<Span> {
        self.read_in
    }

    pub fn verdict(&self, span: Span, least: Size) -> Verdict {
        let verdict = super::judge_total(&self.readings, span.steps(), least.get());
        let waves = self.rises_in_waves.then(|| self.waves(span.steps(), least));
        let waves = waves.flatten().map_or(Verdict::Healthy, Verdict::Leak);
        let arena = self.arena.verdict(span.steps(), least);
        verdict.or_graver(waves).or_graver(arena).after(span.origin)
    }

    fn waves(&self, steps: u64, least: Size) -> Option<Evidence> {
        let periods = self.readings.periods(steps).whole;
        let last = periods.len().checked_sub(1)?;
        let levels = [0, 1, 2, 3, 4].map(|quarter| periods[last * quarter / 4].mean_bytes);
        let bytes = levels[4] - levels[0];
        let keeps_rising = levels[1..]
            .windows(2)
            .all(|it| it[1] - it[0] >= LEAST_WAVE * bytes);
        let start = periods.iter().find(|it| it.mean_bytes > levels[0])?.start;
        (keeps_rising && bytes >= least.get() as f64).then(|| Evidence {
            shape: Shape::TotalRises,
            bytes: bytes as u64,
            blocks: 0,
            bytes_per_step: bytes / (steps - start) as f64,
            since_step: start + 1,
        })
    }
}
