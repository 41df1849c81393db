//! Finds out what limits a guard's verdict, and tells the user.

use crate::model::Source;
use crate::report::{Notice, notices};
use crate::runtime::guard::{LiveGuard, State};
use crate::runtime::process::{self, output};
use crate::runtime::thread::strays;
use crate::session::Event;
use crate::stack::ProgramSymbols;
use crate::sys::cuda;
use crate::sys::lock::Tracking;

/// Asks the sources what they cannot see, and prints the notices that have not been printed.
pub(super) fn survey(guard: &LiveGuard) {
    let _untracked = Tracking::FreesOnly.limit();
    if !process::is_ending() {
        guard.sources.look_for_use();
    }
    let (name, sources) = (&guard.settings.name, guard.sources.all.iter());
    let mut limits: Vec<Notice> = sources.flat_map(|it| it.limits(name)).collect();
    limits.extend(process::has_lost_an_event().then(notices::lost_event));
    let stray = {
        let state = &mut *guard.state.lock();
        let is_told = std::mem::replace(&mut state.is_stray_told, state.stray.is_some());
        state.stray.clone().filter(|_| !is_told)
    };
    limits.extend(stray.map(|it| notices::unjudged_thread(name, &it.0, &it.1, &ProgramSymbols)));
    for (thread, block, held) in strays::take_gains() {
        output::notice(&notices::gaining_thread(
            &thread,
            &block,
            held,
            &ProgramSymbols,
        ));
    }

    let mut feed = guard.feed();
    feed.update_watched();
    let State {
        cell,
        notices_shown,
        unmarked,
        ..
    } = &mut *feed.state;
    let Some(session) = cell.drain() else { return };
    let rules = &guard.settings.rules;
    // A guard that finds its own steps finds none while it watches nothing, so only its end can tell.
    let has_run = match rules.finds_steps {
        true => unmarked.is_none() && !rules.is_injected,
        false => session.judge.judged_steps() > 0,
    };
    if session.watched.is_empty() && has_run {
        let cause = match cuda::loaded() {
            None => "there is no CUDA driver",
            Some(driver) if !driver.is_in_use() => "the program has not used CUDA",
            Some(_) => "the CUDA driver shows none of it",
        };
        limits.push(notices::nothing_watched(name, cause));
    }
    // NVML shows what the counters are blind to.
    let has_nvml = session.watched.iter().any(Source::has_rest_of_device);
    limits.retain(|it| !(has_nvml && *it == notices::blind_counters(name)));
    limits.retain(|limit| !session.notices.contains(limit));
    (limits.iter()).for_each(|limit| _ = session.apply(Event::Noticed(limit)));
    let news = session.notices[*notices_shown..].to_vec();
    *notices_shown += news.len();
    drop(feed);
    news.iter().for_each(output::notice);
}
