//! Starting a guard.

use std::sync::Arc;

use super::exit;
use crate::config::{self, ConfigError, Options, Settings};
use crate::model::Role;
use crate::runtime::guard::source::{ForGuard, Sources};
use crate::runtime::guard::{LiveGuard, list};
use crate::runtime::ledger::backlog;
use crate::runtime::process::output::{self, PhaseChange};
use crate::runtime::process::{self, fork, recording};
use crate::runtime::thread::context;
use crate::session::{Session, SessionHandle};
use crate::sys::lock::Tracking;

/// Starts a guard, unless the environment switches guards off. `sources` makes what it watches.
/// Announce it once it is sure to be kept.
pub(crate) fn start(
    options: Options,
    role: Role,
    sources: ForGuard,
) -> Result<Option<Arc<LiveGuard>>, ConfigError> {
    let _untracked = Tracking::FreesOnly.limit();
    if fork::refuses_guards() {
        return Ok(None);
    }
    let Some(settings) = Settings::resolve(options)? else {
        process::switch_off();
        return Ok(None);
    };
    if let Some(conflict) = gpu_guard_options::conflict(settings.watch, settings.rules.rule)
        .filter(|_| role == Role::SteadyState)
    {
        return Err(ConfigError(format!("`{}`: {conflict}", settings.name)));
    }
    config::keepers::check()?;
    exit::prepare();
    settings
        .warning
        .as_deref()
        .inspect(|it| _ = output::warning_once(it));
    let sources = Sources::new(sources(&settings));
    let (home, warm_up) = context::with(|context| {
        context.has_had_guard |= !settings.rules.finds_steps;
        (context.key, context.warm_up())
    })
    .unzip();
    let warm_up = warm_up.flatten().filter(|_| role == Role::SteadyState);
    let (name, rules) = (settings.name.clone(), settings.rules.clone());
    let session = Session::new(name, rules, role, settings.suppressions.clone());
    let guard = Arc::new(LiveGuard::new(settings, role, home, sources));

    let mut recording = recording::lock();
    let carries_on = guard.start(session, warm_up.as_ref());
    let after = warm_up.filter(|_| carries_on).map(|warm_up| warm_up.id);
    recording.add(|trace| _ = guard.drained(|it| trace.guard_started(guard.id, it, after)));
    drop(recording);
    guard.phases.note(PhaseChange::Started, 0);
    list::add(&guard);
    backlog::close();
    guard.sources.look_for_use();
    Ok(Some(guard))
}
