//! From a step's alarms to violations and warnings.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::causes;
use super::cell::SessionHandle;
use crate::engine::{Alarm, Cause, Severity};
use crate::model::{Frames, Place, Search, Size, Source, Symbols};
use crate::report::blame::Blame;
use crate::report::explain::{self, GuardInfo, LeakingSite, Warning};
use crate::report::keepers::Inquiry;
use crate::report::sites::Sites;
use crate::report::text::list;
use crate::report::{Notice, Violation, ViolationKey};

/// What to do with a violation of a site that has had one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeats {
    Count,
    /// Count it and tell it again, as a guard that panics must.
    Tell,
}

#[derive(Default)]
pub(crate) struct Review {
    /// The violations that the user is to be told of.
    pub news: Vec<Violation>,
    /// The leaks that the user is to be warned of.
    pub warnings: Vec<Warning>,
    /// Where each violation was and which it is, repeats included.
    pub all: Vec<(Place, ViolationKey)>,
}

/// When the alarms are reviewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Running,
    /// Someone reads the guard's statistics. That must not stall the program with a search for keepers.
    Preview,
    /// The guard ends, so growth that is still in doubt gets a notice.
    End,
}

/// What a review has to find out from the running program, or from its trace.
#[derive(Clone, Copy)]
pub(crate) struct Lookups<'a> {
    pub symbols: &'a dyn Symbols,
    /// How much more fits in a place. Only a live guard can ask the card.
    pub room: fn(Place) -> Option<Size>,
    /// What keeps a leak alive. It gives `None` unless keepers are asked for.
    pub keepers: &'a dyn Fn(&Inquiry) -> Option<Search>,
}

/// Explains and logs the alarms that no suppression excuses and that no other alarm covers.
#[cold]
pub(crate) fn review(
    guard: &impl SessionHandle,
    mut alarms: Vec<Alarm>,
    (repeats, moment): (Repeats, Moment),
    lookups: Lookups,
) -> Review {
    let mut review = Review::default();
    if repeats == Repeats::Count {
        guard.drained(|session| {
            alarms.retain(|alarm| {
                let repeat = session.violations.count_repeat(alarm);
                review.all.extend(repeat.map(|key| (alarm.place, key)));
                repeat.is_none()
            })
        });
    }
    let Some(findings) = examine(guard, &alarms, (repeats, moment), lookups) else {
        return review;
    };
    guard.drained(|session| {
        session
            .violations
            .note_uses(findings.excusing, &session.suppressions);
        session.violations.has_excused_the_driver |= findings.excuses_the_driver;
        let is_growth = |alarm: &Alarm| matches!(alarm.cause, Cause::Growth { .. });
        let was_unsure =
            alarms.iter().any(is_growth) && std::mem::take(&mut session.is_reviewing_growth);
        for alarm in findings
            .standing
            .into_iter()
            .filter(|it| was_unsure || !is_growth(it))
        {
            session.judge.reported(alarm);
        }
        session.notices.extend(findings.doubts);
        for warning in findings.warnings {
            session.warnings.add(warning.clone());
            review.warnings.push(warning);
        }
        for (alarm, violation, leaking) in findings.violations {
            if violation.leak.is_some() && session.violations.has_leak(alarm.place, alarm.step) {
                continue;
            }
            review.all.push((violation.place, violation.key()));
            let has_new_site = match alarm.cause {
                Cause::Leak { span, .. } => !session
                    .warnings
                    .claim(alarm.place, span, &leaking)
                    .is_empty(),
                _ => false,
            };
            if session.violations.add(&violation, alarm) || has_new_site || repeats == Repeats::Tell
            {
                review.news.push(violation);
            }
        }
    });
    review
}

/// The leaks that a verdict would find now. They are not logged.
pub(crate) fn leaks_so_far(
    guard: &impl SessionHandle,
    moment: Moment,
    lookups: Lookups,
) -> Vec<Violation> {
    let alarms = guard.drained(|it| it.alarms_so_far()).unwrap_or_default();
    let found = examine(guard, &alarms, (Repeats::Tell, moment), lookups).into_iter();
    found.flat_map(|it| it.violations).map(|it| it.1).collect()
}

/// What comes of some alarms.
#[derive(Default)]
struct Findings<'a> {
    /// The alarms that no suppression excuses, and the violations of those that no other covers.
    standing: Vec<&'a Alarm>,
    violations: Vec<(&'a Alarm, Violation, Vec<LeakingSite>)>,
    warnings: Vec<Warning>,
    doubts: Vec<Notice>,
    /// The entries of the suppressions file that have excused something.
    excusing: Vec<usize>,
    excuses_the_driver: bool,
}

/// The session is not held while stacks are named, since the symboliser allocates and takes locks.
fn examine<'a>(
    guard: &impl SessionHandle,
    alarms: &'a [Alarm],
    (repeats, moment): (Repeats, Moment),
    lookups: Lookups,
) -> Option<Findings<'a>> {
    alarms.first()?;
    let symbols = lookups.symbols;
    let (info, rules, suppressions) = guard.drained(|session| {
        let rules = session.judge.rules().clone();
        let info = GuardInfo {
            name: session.name.clone(),
            warm_up: session.judge.warm_up().to_string(),
            watched: session.watched.clone(),
            threads: session.reach,
            devices: session.devices.values().copied().collect(),
            is_injected: rules.is_injected,
            clock: session.clock.clone(),
            window: session.adaptive.as_ref().map(|it| it.window_start()),
        };
        (info, rules, session.suppressions.clone())
    })?;

    let search = |alarm: &Alarm, sites: Vec<&Frames>| -> Option<Search> {
        (lookups.keepers)(&Inquiry {
            place: alarm.place,
            step: alarm.step,
            sites,
            has_allocators: info.watched.contains(&Source::Allocators),
        })
    };

    let mut findings = Findings::default();
    let (mut standing, mut in_doubt) = (Vec::new(), Vec::new());
    let mut merged = FxHashMap::default();
    for alarm in alarms {
        let merge = || Sites::of_alarm(alarm, &rules, &suppressions, symbols);
        let sites = merged
            .entry(Arc::as_ptr(&alarm.stacks))
            .or_insert_with(merge);
        let mut blame = Blame::assign(alarm, sites, &rules, (&suppressions, &info), symbols);
        let is_gain = matches!(alarm.cause, Cause::Growth { .. } | Cause::Leak { .. });
        findings.excuses_the_driver |=
            is_gain && alarm.place.is_from_driver() && !blame.excusing.is_empty();
        findings.excusing.append(&mut blame.excusing);
        match blame.stands() {
            true => standing.push((alarm, blame)),
            false => in_doubt.push((alarm, blame)),
        }
    }
    standing.retain(|it| !causes::is_accounted_for(it, &in_doubt));
    findings.standing = standing.iter().map(|it| it.0).collect();
    // There can be very many allocations, and none of them covers another alarm.
    let is_whole = |it: &&causes::Blamed| !matches!(it.0.cause, Cause::Allocation { .. });
    let whole: Vec<_> = standing.iter().filter(is_whole).collect();
    let effects = standing.iter().map(|it| {
        let is_covered = whole.iter().any(|other| causes::covers(other, it));
        let effects = whole.iter().filter(|other| {
            let place = other.0.place;
            let is_other_memory =
                place.is_remainder() || (place.counts_objects() && !place.counts_graphs());
            is_leak(it.0) && is_other_memory && causes::covers(it, other)
        });
        (!is_covered).then(|| list(effects.map(|it| it.1.in_a_clause(it.0.place, &info))))
    });
    let effects: Vec<_> = effects.collect();
    for ((alarm, mut blame), effects) in standing.into_iter().zip(effects) {
        let Some(effects) = effects else { continue };
        // An adaptive guard may end with the leaks of two windows, the later first.
        let is_same_leak = |it: &Alarm| is_leak(it) && it.place == alarm.place;
        if is_leak(alarm) && findings.violations.iter().any(|it| is_same_leak(it.0)) {
            continue;
        }
        let explain =
            |blame: &Blame| explain::violation(&info, alarm, blame, || (lookups.room)(alarm.place));
        let keepers =
            |blame: &Blame| search(alarm, blame.sites.iter().map(|it| &it.frames).collect());
        let leaking = blame.leaking_sites();
        if let Cause::Leak {
            span,
            severity: Severity::Warning,
            ..
        } = alarm.cause
        {
            let news = guard.drained(|it| it.warnings.claim(alarm.place, span, &leaking))?;
            blame.narrow_to(&news);
            if !news.is_empty()
                && let Some(mut warning) = Warning::new(explain(&blame), &blame, &info)
            {
                keepers(&blame)
                    .into_iter()
                    .for_each(|found| warning.explain_keepers(found));
                findings.warnings.push(warning);
            }
            continue;
        }
        let mut violation = explain(&blame);
        (violation.notes).extend((!effects.is_empty()).then(|| format!("with it goes {effects}")));
        if let Some(site) = violation.sites.first_mut() {
            site.source = site.location().and_then(|frame| symbols.source_line(frame));
        }
        let is_told = || {
            repeats == Repeats::Tell
                || guard.drained(|it| it.violations.is_repeat(&violation)) == Some(false)
        };
        if moment != Moment::Preview
            && violation.may_have_keepers()
            && is_told()
            && let Some(found) = keepers(&blame)
        {
            violation.explain_keepers(found);
        }
        findings.violations.push((alarm, violation, leaking));
    }
    // What leaks on the heap beside a device is mostly the handles of the device's blocks.
    (findings.violations).sort_by_key(|(_, it, _)| it.leak.is_some() && it.place == Place::HEAP);
    (findings.warnings).sort_by_key(|it| it.finding.place == Place::HEAP);
    // Beside a leak, the doubts are mostly its own smaller parts.
    if findings.standing.is_empty() && moment == Moment::End {
        for (alarm, blame) in in_doubt {
            let keepers = || search(alarm, blame.doubts.iter().map(|it| &it.2).collect());
            let notice = explain::possible_leak(&info, alarm.place, &blame, keepers);
            findings.doubts.extend(notice);
        }
    }
    Some(findings)
}

fn is_leak(alarm: &Alarm) -> bool {
    matches!(alarm.cause, Cause::Leak { .. })
}
