//! Which leaks the user has heard of, so that each is told once and a later one is not lost behind it.
//!
//! One leak often has many sites, of which a warning names the fastest. The others stay untold for as
//! long as a named one leaks. So does a site that shows only later but began with them, as the `Vec`
//! that holds the leaked blocks does.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::{RECENT_STEPS, Shape, Span};
use crate::model::{Place, Search, SiteKey, StepId};
use crate::report::Notice;
use crate::report::explain::{LeakingSite, NAMED_SITES, Warning};

/// Two sites began together if their starts differ by less than the leak's age divided by this.
const AGE_FOR_EACH_STEP_APART: u64 = 8;

/// A `Vec` still seems to be filling for as long again as it did fill, and the looks at it may be as far apart.
const LAG_OF_A_VEC: u64 = 4;

#[derive(Default)]
pub(super) struct Warnings {
    given: Vec<Warning>,
    sites: FxHashMap<(Place, SiteKey), Known>,
}

#[derive(Clone, Copy)]
struct Known {
    is_named: bool,
    /// The latest step at which it was found to leak.
    last_seen: StepId,
}

impl Warnings {
    /// Those of the sites that leak over `span`, the fastest first, that are news. From now on they are not.
    pub fn claim(&mut self, place: Place, span: Span, sites: &[LeakingSite]) -> FxHashSet<SiteKey> {
        let now = span.last_step();
        let is_in_span = |it: &Known| it.last_seen >= span.first_step();
        // Growth that stopped and has begun again is another leak.
        let known = |site: &LeakingSite| {
            let has_resumed = |it: &Known| {
                let is_long_ago = now.0.saturating_sub(it.last_seen.0) > 2 * RECENT_STEPS;
                is_in_span(it) && is_long_ago && site.since > it.last_seen
            };
            let known = self.sites.get(&(place, site.key));
            known.copied().filter(|it| !has_resumed(it))
        };
        let current: FxHashSet<_> = sites.iter().map(|site| site.key).collect();
        let stopped = self
            .sites
            .iter()
            .filter(|((at, key), known)| *at == place && known.is_named && !current.contains(key));
        let last_stop = stopped.map(|(_, known)| known.last_seen).max();
        let sites = sites
            .iter()
            .filter(|site| !may_hold_what_stopped(site, last_stop, now));
        let sites: Vec<_> = sites.map(|site| (site, known(site))).collect();
        let named = || {
            let known = sites.iter().filter_map(|&(site, it)| Some((site, it?)));
            known.filter(|(_, it)| it.is_named)
        };
        let has_named = named().next().is_some();
        let latest_start = named()
            .filter(|(_, it)| is_in_span(it))
            .map(|(site, _)| site.since.0)
            .map(|since| since + now.0.saturating_sub(since) / AGE_FOR_EACH_STEP_APART)
            .max();

        let mut news = FxHashSet::default();
        for &(site, known) in &sites {
            let is_news = match known {
                Some(known) => !known.is_named && !has_named,
                None => latest_start.is_none_or(|start| site.since.0 > start),
            };
            let is_named = match is_news {
                true => news.insert(site.key) && news.len() <= NAMED_SITES,
                false => known.is_some_and(|it| it.is_named),
            };
            let known = Known {
                is_named,
                last_seen: now,
            };
            self.sites.insert((place, site.key), known);
        }
        news
    }

    pub fn add(&mut self, warning: Warning) {
        self.given.push(warning);
    }

    /// Explains the warning that `step` has already brought in `place`, if there is one.
    pub fn add_keepers(&mut self, step: StepId, place: Place, search: &Search) {
        for warning in &mut self.given {
            let it = &warning.finding;
            if (it.place, it.step) == (place, step.0) && !it.was_searched {
                warning.explain_keepers(search.clone());
            }
        }
    }

    /// Whether one has named a site of the driver's blocks.
    pub fn account_for_the_driver(&self) -> bool {
        self.given
            .iter()
            .any(|it| it.finding.place.is_from_driver())
    }

    pub fn count(&self) -> u64 {
        self.given.len() as u64
    }

    pub fn notices(&self) -> impl Iterator<Item = Notice> {
        self.given.iter().map(Warning::notice)
    }
}

/// Whether a site may be only the table of a cache that was last seen to grow at `last_stop`.
fn may_hold_what_stopped(site: &LeakingSite, last_stop: Option<StepId>, now: StepId) -> bool {
    let age_at = |step: StepId| step.0.saturating_sub(site.since.0);
    site.shape == Shape::VecDoubles
        && last_stop.is_some_and(|stop| age_at(stop) >= age_at(now) / LAG_OF_A_VEC)
}
