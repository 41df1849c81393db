//! The blame and wording of the leak check.

use rustc_hash::FxHashSet;

use super::evidence::{GuardInfo, IF_BOUNDED, LOOK_FOR_A_COLLECTION, gauge_of, whereabouts};
use super::request::Request;
use super::{generation, objects, remainder};
use crate::engine::{Doubt, Evidence, Shape, Span, StackUsage, Survivors, Verdict};
use crate::model::frameworks::{self, Fact};
use crate::model::{
    Frame, Frames, Layer, Memory, Place, SMALL_HEAP_BLOCK, Search, SiteKey, Size, Source, StepId,
    framework_facts,
};
use crate::report::blame::{Blame, Inputs};
use crate::report::sites::SiteShare;
use crate::report::text::{plural, time};
use crate::report::{Leak, Notice, NoticeKind, Violation};

/// A history of numbers or of lines gains less than this in a step, and is no leak until it holds the next.
const FASTEST_LOG: f64 = 512.0;
const LARGEST_LOG: Size = Size::mib(16);

/// Whether a gain on the host is as slight as a log's. A threshold that the user has written overrules this.
fn is_log(inputs: &Inputs, gain: &Evidence, held: Size) -> bool {
    let applies = inputs.place.memory == Memory::Heap && inputs.rules.threshold.is_none();
    applies && gain.bytes_per_step < FASTEST_LOG && held < LARGEST_LOG
}

/// The same for a site, which must be one of small blocks or of one block that grows.
fn is_log_at(inputs: &Inputs, site: &SiteShare, gain: &Evidence) -> bool {
    let survivors = site.usage.survivors.as_ref();
    let (held, blocks) = survivors
        .map(|it| (it.bytes(), it.blocks()))
        .unwrap_or_default();
    let is_one_block = matches!(gain.shape, Shape::VecDoubles | Shape::BlockSwells);
    let are_small = held.get() < blocks.saturating_mul(SMALL_HEAP_BLOCK as u64);
    (is_one_block || are_small) && is_log(inputs, gain, held)
}

/// Whether a gauge's gain may be all that of a framework's own cache. A written threshold overrules this too.
fn is_cache_in_gauge(inputs: &Inputs, gain: &Evidence) -> bool {
    let Some(Source::Gauge { name }) = gauge_of(inputs.place, inputs.watched) else {
        return false;
    };
    let covers = |(_, fact)| matches!(fact, Fact::CacheInGauge(of, most) if of == name && gain.bytes < most.get());
    inputs.rules.threshold.is_none() && frameworks::facts().any(covers)
}

/// Judges each site over `span`. A counter or a gauge has no sites, and comes with its verdict.
pub(super) fn blame(inputs: &Inputs, span: Span, of_total: Option<Verdict>) -> Blame {
    let (mut sites, mut doubts, mut total) = (inputs.sites.all.clone(), Vec::new(), None);
    match of_total {
        Some(Verdict::Leak(gain)) if inputs.place.is_remainder() => {
            let (bytes, least) = (
                Size::bytes(gain.bytes),
                remainder::least_gain(inputs.place, inputs.rules, inputs.watched),
            );
            total = (bytes >= least && !is_log(inputs, &gain, bytes)).then_some(gain);
        }
        // Every library's caches fill a remainder ever more slowly, and no line could be named.
        Some(_) if inputs.place.is_remainder() => {}
        Some(Verdict::Leak(gain) | Verdict::InDoubt(_, gain))
            if is_cache_in_gauge(inputs, &gain) => {}
        Some(Verdict::InDoubt(doubt, gain)) => doubts.push((doubt, gain, Frames::default())),
        Some(Verdict::Leak(gain)) => total = Some(gain),
        _ => {}
    }
    for site in &mut sites {
        // A framework's own threads fill caches on the heap, such as of compiled kernels.
        let may_be_a_cache = inputs.place == Place::HEAP && Frame::to_blame(&site.frames).is_none();
        let mut least = inputs.rules.large(inputs.place);
        for (_, fact) in framework_facts(site.frames.iter().take_while(|_| may_be_a_cache)) {
            if let Fact::KernelCache { most, .. } = fact {
                least = least.max(most);
            }
        }
        let verdict = |it: &Survivors| match it.verdict(span, least) {
            Verdict::Healthy if inputs.rules.finds_steps && !site.is_temporary => {
                it.verdict_by_size(span, least)
            }
            verdict => verdict,
        };
        match site
            .usage
            .survivors
            .as_ref()
            .map(|it| generation::excuse(verdict(it), site, span, inputs))
        {
            Some(Verdict::Leak(gain) | Verdict::InDoubt(_, gain))
                if is_log_at(inputs, site, &gain) || (inputs.is_librarys)(site) => {}
            Some(Verdict::Leak(gain)) => {
                (site.share, site.blocks, site.leak) = (gain.bytes.into(), gain.blocks, Some(gain))
            }
            Some(Verdict::InDoubt(doubt, gain))
                if site.suppression.is_none() && !may_be_a_cache && !site.is_temporary =>
            {
                doubts.push((doubt, gain, site.frames.clone()))
            }
            _ => {}
        }
    }
    doubts.sort_by(|a, b| b.1.bytes_per_step.total_cmp(&a.1.bytes_per_step));
    // A KV cache is the least of them, however fast it grows.
    doubts.sort_by_key(|it| it.0 == Doubt::Generation);
    let mut blame = Blame::new(inputs, Size::ZERO, sites, |it| it.usage.gain());
    (blame.total, blame.doubts) = (total, doubts);
    blame.add_up_leaks();
    let since = blame.gains().map(|it| StepId(it.since_step)).min();
    blame.timing = inputs.clock.zip(since).map(|(clock, it)| clock.since(it));
    blame.fail_if(
        |_| since.is_some(),
        |violation, blame, room| violation.explain_leak(blame, room()),
    )
}

/// A site that leaks. A total counts as one with no frames.
pub(crate) struct LeakingSite {
    pub key: SiteKey,
    pub since: StepId,
    pub shape: Shape,
}

impl Blame {
    /// Those of the sites, the fastest first, or that of a total.
    fn gains(&self) -> impl Iterator<Item = Evidence> {
        self.sites.iter().filter_map(|it| it.leak).chain(self.total)
    }

    /// What leaks in a step.
    pub fn rate(&self) -> Size {
        Size::bytes(rate(&Vec::from_iter(self.gains())).ceil() as u64)
    }

    /// What leaks, for a note in the report of the leak that causes it.
    pub fn in_a_clause(&self, place: Place, guard: &GuardInfo) -> String {
        let bytes = || {
            let rate = time::rate(rate(&Vec::from_iter(self.gains())), self.timing);
            format!("{rate} {}", whereabouts(place, &guard.watched))
        };
        objects::count(place, self.bytes.get()).unwrap_or_else(bytes)
    }

    fn add_up_leaks(&mut self) {
        self.bytes = self.gains().map(|it| Size::bytes(it.bytes)).sum();
    }

    /// The fastest first.
    pub fn leaking_sites(&self) -> Vec<LeakingSite> {
        let no_frames = Frames::default();
        let sites = self
            .sites
            .iter()
            .filter_map(|it| Some((&it.frames, it.leak?)));
        let sites = sites.chain(self.total.map(|gain| (&no_frames, gain)));
        let site = |(frames, gain): (&Frames, Evidence)| LeakingSite {
            key: SiteKey::of(frames),
            since: StepId(gain.since_step),
            shape: gain.shape,
        };
        sites.map(site).collect()
    }

    /// Leaves out the leaks of all other sites.
    pub fn narrow_to(&mut self, keys: &FxHashSet<SiteKey>) {
        (self.sites).retain(|it| keys.contains(&SiteKey::of(&it.frames)));
        self.add_up_leaks();
    }
}

/// What the sites gain in a step together.
pub(super) fn rate(gains: &[Evidence]) -> f64 {
    gains.iter().map(|gain| gain.bytes_per_step).sum()
}

impl Violation {
    /// `room` is what the card has free.
    fn explain_leak(&mut self, blame: &Blame, room: Option<Size>) {
        let (gains, top, timing) = (&Vec::from_iter(blame.gains()), blame.top(), blame.timing);
        let (bytes_per_step, at) = (blame.rate(), self.at());
        let in_a_second = timing.map(|it| (rate(gains) * it.steps_a_second).ceil() as u64);
        let steps_until_full = room.and_then(|room| room.get().checked_div(bytes_per_step.get()));
        let leak = *self.leak.insert(Leak {
            bytes_per_step,
            since_step: gains.iter().map(|it| it.since_step).min().unwrap_or(1),
            steps_until_full,
            bytes_per_second: in_a_second.map(Size::bytes),
            times: timing.map(|it| [it.since, it.until]),
        });
        if self.place.counts_objects() {
            return self.explain_leak_of_objects(rate(gains), timing);
        }
        self.message = format!("{} leaks {at}", leak.rate());

        let sites = match self.sites.len() {
            0 | 1 => String::new(),
            sites => format!(", at {sites} sites"),
        };
        let time = leak.time_until_full();
        let full = time.map(|time| format!("; at this rate the card is full in {time}"));
        let (bytes, full) = (self.bytes, full.unwrap_or_default());
        self.notes
            .push(format!("that is at least {bytes} so far{sites}{full}"));
        if self.place.is_remainder() {
            self.explain_remainder(&leak.rate());
            let may_be_a_cache = self.place.layer != Layer::PoolReserve;
            return self
                .help
                .extend(may_be_a_cache.then(|| IF_BOUNDED.to_owned()));
        }
        let (note, help) = self.describe(gains[0].shape, top);
        self.notes.extend(note);
        self.notes.extend(self.line_in_library());
        self.help
            .push(self.framework_help().unwrap_or(help.to_owned()));
        self.help.push(IF_BOUNDED.to_owned());
    }

    /// How the fastest site grows, and what kind of code does that.
    fn describe(&self, shape: Shape, top: Option<&StackUsage>) -> (Option<String>, &'static str) {
        let Some(survivors) = top.and_then(|it| it.survivors.as_deref()) else {
            return (None, LOOK_FOR_A_COLLECTION);
        };
        let (held, blocks) = (survivors.bytes(), plural(survivors.blocks(), "block"));
        let (note, help) = match shape {
            Shape::VecDoubles => (
                format!(
                    "its block grows whenever it is full, as a filling `Vec` does, and is now {held}"
                ),
                "this line makes room for what it or its callers add: clear or bound the collection, or check \
                 that an entry that is replaced or removed gives its slot back",
            ),
            Shape::BlockSwells => (
                format!("it replaces its blocks with ever larger ones, and now holds {held}"),
                "look for a cache or history that is extended and never cleared, such as a KV cache",
            ),
            Shape::QueueLengthens => (
                format!(
                    "it frees its oldest blocks, but more arrive than leave: it now holds {blocks}"
                ),
                "bound the queue or table that holds them, or drain it faster",
            ),
            _ if survivors.frees_none() && survivors.gains_ever_more() => (
                format!("it has freed none of its {blocks}, and they grow in size"),
                "look for a pool or cache that keeps each block that it has outgrown: free those, or \
                 round sizes up",
            ),
            _ if survivors.frees_none() => (
                format!("it has freed none of its {blocks}"),
                self.help_with_kept_blocks(),
            ),
            _ if self.may_be_a_graph() => (
                format!("it frees some of its blocks, and now holds {blocks}"),
                self.help_with_kept_blocks(),
            ),
            _ => (
                format!(
                    "it frees some of its blocks, but others stay far longer: it now holds {blocks}"
                ),
                "look for a collection that keeps some of them, or for a path that skips the \
                 clean-up, such as a cancelled request or an early `return`",
            ),
        };
        (Some(note), help)
    }

    /// Where the library that the user's line calls, such as a crate of models, asks another for the blocks.
    fn line_in_library(&self) -> Option<String> {
        let request = Request::of(self.sites.first()?.frames.iter())?;
        let (called, frame) = (request.library(), request.operation.and(Some(request.at))?);
        Some(format!("inside {called}, the blocks are made at {frame}"))
    }
}

/// The notice for what gains in one place but may yet stop.
pub(crate) fn possible_leak(
    guard: &GuardInfo,
    place: Place,
    blame: &Blame,
    search: impl FnOnce() -> Option<Search>,
) -> Option<Notice> {
    let ((doubt, gain, frames), others) = blame.doubts.split_first()?;
    let (name, at) = (&guard.name, whereabouts(place, &guard.watched));
    let site = Frame::to_blame(frames).map_or("it".to_owned(), Frame::to_string);
    let timing = (guard.clock.as_ref()).map(|it| it.since(StepId(gain.since_step)));
    let rate = time::rate(gain.bytes_per_step, timing);
    let bytes = || format!("{}, or {rate},", Size::bytes(gain.bytes));
    let gained = objects::count(place, gain.bytes).unwrap_or_else(bytes);
    let why = match doubt {
        Doubt::Slowing => "ever more slowly",
        Doubt::Sparse => "too seldom or too briefly to be judged",
        Doubt::Young => {
            "each of its blocks has grown only a few times, as in sessions that are still young"
        }
        Doubt::Generation => {
            let library = generation::library_of_models(frames).unwrap_or_default();
            let (when, remedy) = match timing {
                Some(_) => ("each time", "run several"),
                None => ("in each step", "make a whole request the step"),
            };
            return Some(NoticeKind::PossibleLeak.saying(format!(
                "`{name}` has gained {gained} {at}: inside {library}, called from {site}. It grows by the same \
                 amount {when}, as one generation's KV cache does, so nothing fails. To check that it is \
                 freed between requests, {remedy}"
            )));
        }
    };
    let others = match others.len() {
        0 => String::new(),
        more => format!(
            " The same may hold for {}.",
            plural(more as u64, "other site")
        ),
    };
    let keeper = search()
        .and_then(super::keepers::in_a_sentence)
        .unwrap_or_default();
    let step = || format!("step {}", gain.since_step);
    let since = timing.map_or_else(step, |it| time::duration(it.since));
    Some(NoticeKind::PossibleLeak.saying(format!(
        "`{name}` may leak {at}: {site} has gained {gained} since {since}, but {why}.{others}{keeper} A longer \
         run will tell; if it has a bound, {} silences this",
        guard.excuse()
    )))
}
