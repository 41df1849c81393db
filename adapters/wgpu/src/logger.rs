//! The process's logger, which reads wgpu's records and passes all records on to the user's logger.

use std::sync::{Once, OnceLock};

use gpu_guard::Tracker;
use log::{LevelFilter, Log, Metadata, Record};

use crate::{Error, device, probe, records};

/// The user's logger, and the most detailed level that it is to get.
static USERS: OnceLock<(Box<dyn Log>, LevelFilter)> = OnceLock::new();

/// Installs your own logger, in place of `log::set_boxed_logger` and `log::set_max_level`.
///
/// It gets the same records as it would alone. With the guard off, it is installed directly. This
/// fails with [`Error::OtherLogger`] if the program has a logger already.
pub fn set_logger(logger: impl Log + 'static, level: LevelFilter) -> Result<(), Error> {
    if !Tracker::is_active() {
        log::set_logger(Box::leak(Box::new(logger))).map_err(|_| Error::OtherLogger)?;
        log::set_max_level(level);
        return Ok(());
    }
    install()?;
    USERS
        .set((Box::new(logger), level))
        .map_err(|_| Error::OtherLogger)?;
    update_level();
    Ok(())
}

/// Sends `log` records to `tracing`, as `tracing_subscriber`'s `init` and bevy's `LogPlugin` would. Call it
/// before either starts. With the guard off it does nothing, and leaves that to them.
///
/// This fails with [`Error::OtherLogger`] if the program has a logger already.
pub fn log_to_tracing() -> Result<(), Error> {
    match Tracker::is_active() {
        true => set_logger(tracing_log::LogTracer::new(), LevelFilter::Trace),
        false => Ok(()),
    }
}

pub(crate) fn install() -> Result<(), Error> {
    static INSTALLED: OnceLock<Result<(), Error>> = OnceLock::new();
    *INSTALLED.get_or_init(|| log::set_logger(&Logger).map_err(|_| Error::OtherLogger))
}

/// Lets every record through while a device is watched, and otherwise those that the user asked for.
pub(crate) fn update_level() {
    device::between_changes(|| {
        log::set_max_level(match USERS.get() {
            _ if !device::watched().is_empty() => LevelFilter::Trace,
            Some(&(_, level)) => level,
            None => LevelFilter::Off,
        })
    });
}

/// Undoes a `log::set_max_level` that would leave the guard blind.
pub(crate) fn keep_level() {
    static WARNING: Once = Once::new();
    if log::max_level() < LevelFilter::Trace {
        update_level();
        WARNING.call_once(|| {
            eprintln!(
                "gpu-guard: `log::set_max_level` hid wgpu's buffers for a while, and has been undone; \
                 give the level to `gpu_guard_wgpu::set_logger` instead"
            )
        });
    }
}

struct Logger;

fn users_logger(metadata: &Metadata) -> Option<&'static dyn Log> {
    let (logger, level) = USERS.get()?;
    (metadata.level() <= *level).then_some(&**logger)
}

impl Log for Logger {
    // wgpu's macros do not ask this, so it can speak for the user's logger alone.
    fn enabled(&self, metadata: &Metadata) -> bool {
        users_logger(metadata).is_some_and(|logger| logger.enabled(metadata))
    }

    fn log(&self, record: &Record) {
        if let Some(event) = records::read(record).and_then(probe::intercept) {
            device::watched().iter().for_each(|(it, _)| it.note(&event));
        }
        if let Some(logger) = users_logger(record.metadata()) {
            logger.log(record);
        }
    }

    fn flush(&self) {
        USERS.get().inspect(|(logger, _)| logger.flush());
    }
}
