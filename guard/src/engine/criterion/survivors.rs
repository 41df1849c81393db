//! The blocks of one stack, or of one site, that outlived the steps that made them.

use super::evidence::Verdict;
use super::extension;
use super::history::{Falls, History, Periods};
use super::level::PARTS;
use super::swelling::Swelling;
use crate::engine::schedule::Span;
use crate::model::{Place, SMALL_HEAP_BLOCK, Size};

/// This many gains, each larger than the last, are unlikely to be so by chance.
const TELLING_RISES: usize = 6;

/// Blocks take the place of old ones if those made up this share of their bytes, since sizes vary.
const SHARE_REPLACED: f64 = 0.7;

/// Fewer allocations than this, for each block and step, are one. It leaves room for those of the prompt.
const ABOUT_ONCE: f64 = 1.2;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Kept {
    pub bytes: Size,
    pub blocks: u64,
}

/// Small blocks on the heap are seen only with keepers on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Seen {
    Always,
    WithKeepers,
}

impl Seen {
    #[inline]
    pub fn of(place: Place, size: Size) -> Self {
        match place == Place::HEAP && size.get() < SMALL_HEAP_BLOCK as u64 {
            true => Self::WithKeepers,
            false => Self::Always,
        }
    }
}

/// Its statistics are those at the end of the latest step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Survivors {
    history: History,
    live: Kept,
    /// The latest step that changed `live`, and how far that had fallen by the ends of earlier ones.
    changed_in: u64,
    falls: Falls,
    swelling: Swelling,
    /// The most that was live at a look in mid-run.
    most_looked_at: Size,
    /// All that it has kept, the part that looked like the replacement of old blocks, and the bytes of those.
    ever_kept: Size,
    replacing: Size,
    replaced: Size,
    /// How many blocks it had allocated by its latest gain.
    allocations: u64,
    /// The same without the small blocks, once there are any. One of those that lives long, such as a node of a
    /// thread pool's queue, would otherwise make a leak of large ones look like a cache.
    always_seen: Option<Box<Self>>,
}

impl Survivors {
    pub fn kept(
        &mut self,
        step: u64,
        kept: Kept,
        seen: Seen,
        replaced: Option<Size>,
        allocations: u64,
    ) {
        match (seen, &mut self.always_seen) {
            (Seen::Always, Some(it)) => it.kept(step, kept, seen, replaced, allocations),
            (Seen::WithKeepers, None) => self.set_apart(),
            _ => {}
        }
        self.allocations = allocations;
        self.change_in(step);
        self.history.kept(step, kept.bytes.get(), kept.blocks);
        self.add(kept);
        (self.swelling).kept(step, kept.bytes.get() / kept.blocks.max(1));
        self.ever_kept += kept.bytes;
        if let Some(replaced) = replaced {
            self.replacing += kept.bytes;
            self.replaced += replaced;
        }
    }

    pub fn freed(&mut self, born: u64, step: u64, size: Size, seen: Seen) {
        if let (Seen::Always, Some(it)) = (seen, &mut self.always_seen) {
            it.freed(born, step, size, seen);
        }
        self.change_in(step);
        self.history.freed(born, step, size.get());
        self.live.bytes -= size;
        self.live.blocks = self.live.blocks.saturating_sub(1);
    }

    fn change_in(&mut self, step: u64) {
        if step > self.changed_in {
            self.falls.note(self.changed_in, self.live.bytes.get());
            self.changed_in = step;
        }
    }

    #[cold]
    fn set_apart(&mut self) {
        self.always_seen = Some(Box::new(self.clone()));
    }

    fn add(&mut self, kept: Kept) {
        self.live.bytes += kept.bytes;
        self.live.blocks += kept.blocks;
    }

    pub fn merge(&mut self, other: &Self) {
        if self.always_seen.is_none() && other.always_seen.is_some() {
            self.set_apart();
        }
        if let Some(it) = &mut self.always_seen {
            it.merge(other.always_seen.as_deref().unwrap_or(other));
        }
        self.history.merge(&other.history);
        self.add(other.live);
        self.swelling.merge(other.swelling);
        // The stacks may all have fallen at once.
        self.falls.deepest = self.falls.deepest.saturating_add(other.falls.deepest);
        self.ever_kept += other.ever_kept;
        self.replacing += other.replacing;
        self.replaced += other.replaced;
        self.allocations += other.allocations;
    }

    pub fn bytes(&self) -> Size {
        self.live.bytes
    }

    /// Whether it has held nothing too lately for its blocks to be a leak by themselves.
    pub fn was_just_empty(&self, span: Span) -> bool {
        let Periods { whole, mut recent } = self.history.periods(span.steps());
        let finest = recent.pop().unwrap_or(whole);
        let mut latest = finest.iter().rev().take(finest.len().div_ceil(PARTS));
        latest.any(|it| it.live_blocks == 0)
    }

    /// What it holds beyond the most that it held at any look.
    pub fn gain_since_look(&self) -> Size {
        self.live.bytes - self.most_looked_at
    }

    pub fn note_look(&mut self) {
        self.most_looked_at = self.most_looked_at.max(self.live.bytes);
    }

    pub fn blocks(&self) -> u64 {
        self.live.blocks
    }

    pub fn frees_none(&self) -> bool {
        self.allocations == self.live.blocks
    }

    /// Whether each of its latest gains was larger than the one before.
    pub fn gains_ever_more(&self) -> bool {
        let births = self.history.recent_births();
        births.len() >= TELLING_RISES && births.is_sorted_by(|a, b| a.bytes < b.bytes)
    }

    /// Whether it replaces each of its blocks once a step, by one that is larger by the same amount.
    pub fn grows_evenly_once_a_step(&self, span: Span) -> bool {
        let it = self.always_seen.as_deref().unwrap_or(self);
        let once_a_step = it.live.blocks as f64 * (span.origin as f64 + span.steps() as f64);
        (it.allocations as f64) < ABOUT_ONCE * once_a_step
            && extension::is_even(&it.history, span.steps())
    }

    fn mostly_replaces(&self) -> bool {
        self.replacing > self.ever_kept - self.replacing
            && self.replaced.get() as f64 > SHARE_REPLACED * self.replacing.get() as f64
    }

    /// The verdict that the size of its blocks gives by itself.
    pub fn verdict_by_size(&self, span: Span, least: Size) -> Verdict {
        let verdict = (self.swelling).verdict(self.live.blocks, span.steps(), least.get());
        verdict.after(span.origin)
    }

    /// A gain of less than `least` is healthy, and so is one that mostly took the place of older blocks.
    pub fn verdict(&self, span: Span, least: Size) -> Verdict {
        // The falls of a site's stacks are summed, though one may have gained what another lost.
        let fall = self.falls.deepest;
        let fall = (self.history.exact_fall(span.steps())).map_or(fall, |exact| exact.min(fall));
        let of_all = match self.mostly_replaces() {
            true => Verdict::Healthy,
            false => {
                super::judge(&self.history, fall, span.steps(), least.get()).after(span.origin)
            }
        };
        (self.always_seen.as_ref()).map_or(of_all, |it| of_all.or_graver(it.verdict(span, least)))
    }
}
