//! Holds back a verdict of growth until its keeper shows.
//!
//! `no_growth` fails at the first gain, but a keeper is known by what it holds from several steps. The
//! violation is logged at its own step, as a replay logs it, and only the telling waits.

use std::sync::Arc;

use super::keepers;
use crate::config;
use crate::model::{Check, Frames, Search, Source, StepId};
use crate::report::Violation;
use crate::report::keepers::Inquiry;
use crate::runtime::guard::{LiveGuard, Waiting};
use crate::runtime::process::Key;
use crate::session::{Event, Moment, SessionHandle};

/// A keeper needs blocks from three steps, and from six if something else leads to them too.
const MOST_STEPS: u64 = 5;

/// Adds `news` to the violations that wait, and returns those that are to be told now, with their keepers.
pub(super) fn release(
    guard: &Arc<LiveGuard>,
    news: Vec<Violation>,
    moment: Moment,
) -> Vec<Violation> {
    let may_wait = config::keepers::are_on() && news.iter().any(|it| it.check == Check::Growth);
    if !may_wait && guard.state.lock().waiting.is_empty() {
        return news;
    }
    let steps = guard.drained(|it| it.judge.ended_steps());
    // An adaptive guard forgets the driver's blocks after this step, and has had its steps already.
    let is_last_chance = moment == Moment::End || guard.settings.rules.is_adaptive;
    // They stay with the guard during the search, so that an exit on another thread finds them.
    let waiting = add(guard, news, steps.unwrap_or(0));
    let is_other_check = |it: &Waiting| it.violation.check != Check::Growth;
    let mut must_tell = is_last_chance || (guard.panics() && waiting.iter().any(is_other_check));
    let mut told = Vec::new();
    for it in waiting {
        let mut violation = it.violation;
        let is_growth = violation.check == Check::Growth;
        let search = is_growth.then(|| search(guard, &violation)).flatten();
        let is_over = steps.is_none_or(|now| now >= it.since + MOST_STEPS);
        let may_show = matches!(&search, Some(Search::Found(found)) if found.is_empty())
            && !violation.is_of_one_growing_block();
        if may_show && !is_over && !must_tell {
            // A panic leads with the first, so the others wait for it.
            match guard.panics() {
                true => break,
                false => continue,
            }
        }
        must_tell |= guard.panics();
        if !remove(guard, it.key) {
            continue;
        }
        if let Some(search) = search {
            let (step, place) = (StepId(violation.step), violation.place);
            guard.drained(|session| session.apply(Event::Searched(step, place, &search)));
            keepers::record(guard, step, place, &search);
            violation.explain_keepers(search);
        }
        told.push(violation);
    }
    told
}

/// Returns a copy of all that wait.
fn add(guard: &LiveGuard, news: Vec<Violation>, steps: u64) -> Vec<Waiting> {
    let waiting = &mut guard.state.lock().waiting;
    for violation in news {
        // The panic that is to come stands for the rest of the same growth.
        let is_its_start = |it: &Waiting| {
            (it.violation.check, it.violation.place) == (Check::Growth, violation.place)
        };
        if guard.panics() && violation.check == Check::Growth && waiting.iter().any(is_its_start) {
            continue;
        }
        waiting.push(Waiting {
            key: Key::new(),
            since: steps,
            violation,
        });
    }
    waiting.clone()
}

/// Says whether it was still waiting, so that only one thread tells it.
fn remove(guard: &LiveGuard, key: Key) -> bool {
    let waiting = &mut guard.state.lock().waiting;
    waiting.extract_if(.., |it| it.key == key).count() > 0
}

fn search(guard: &Arc<LiveGuard>, violation: &Violation) -> Option<Search> {
    let sites = violation.sites.iter();
    let sites = Vec::from_iter(sites.map(|it| Frames::from_iter(it.frames.iter().cloned())));
    let inquiry = Inquiry {
        place: violation.place,
        step: StepId(violation.step),
        sites: sites.iter().collect(),
        has_allocators: violation.watched.contains(&Source::Allocators),
    };
    keepers::search(guard, &inquiry)
}
