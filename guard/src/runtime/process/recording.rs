//! The process's trace, which `GPU_GUARD_TRACE` asks for.
//!
//! A replay must see events in the order in which the sessions did, so whoever tells a session
//! anything takes the [`lock`] first, before any guard's. With no trace, that is one relaxed load.

use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::output;
use crate::config::environment;
use crate::model::{StackId, Symbols};
use crate::stack::ProgramSymbols;
use crate::sys::lock::{Lock, Locked, Tracking};
use crate::trace::writer::{DEFAULT_LIMIT, Writer};

static TRACE: OnceLock<Trace> = OnceLock::new();

struct Trace {
    writer: Lock<Writer>,
    /// A disk can be slow, so those who wait for this sleep, and others can record meanwhile. It is
    /// taken before the writer's lock.
    file: Mutex<File>,
    /// A forked child inherits the file, and must not write to it.
    pid: u32,
}

impl Trace {
    /// Hands the lines that are ready to the system, so that they outlast a kill.
    #[cold]
    fn flush(&self) {
        let _untracked = Tracking::Off.limit();
        if self.pid != std::process::id() {
            return self.writer.lock().abandon(None);
        }
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let lines = self.writer.lock().take_ready();
        if let Err(error) = file.write_all(&lines) {
            self.writer.lock().abandon(Some(error));
        }
    }

    /// Looks up a stack's names and source lines with no lock held, and records them.
    fn name(&'static self, stack: StackId) {
        let frames = ProgramSymbols::look_up(stack);
        let writer = self.writer.lock();
        let new: Vec<_> = frames.iter().filter(|it| writer.needs_source(it)).collect();
        drop(writer);
        let with_source = |frame| Some((frame, ProgramSymbols.source_line(frame)?));
        let sources = new.into_iter().filter_map(with_source).collect();
        let mut writer = self.writer.lock();
        writer.name(stack, &frames, &sources);
        Recording(Some(writer)).unlock_and_spill();
    }
}

/// Starts the trace, if the environment asks for one. The error is a warning for the user.
pub(crate) fn open() -> Result<(), String> {
    if let Ok(environment) = environment::get()
        && let Some(folder) = &environment.trace
    {
        let writer = Writer::create(folder, environment.trace_limit.unwrap_or(DEFAULT_LIMIT));
        let (writer, file) = writer.map_err(|error| format!(
            "cannot write a trace in {} (`GPU_GUARD_TRACE`): {error}. The guard carries on without one",
            folder.display()
        ))?;
        let trace = TRACE.get_or_init(|| Trace {
            writer: Lock::new(writer),
            file: Mutex::new(file),
            pid: std::process::id(),
        });
        trace.flush();
    }
    Ok(())
}

#[inline]
pub(crate) fn is_on() -> bool {
    TRACE.get().is_some()
}

/// The right to record. While it is held, no other thread tells a session anything.
pub(crate) struct Recording(Option<Locked<'static, Writer>>);

#[inline]
pub(crate) fn lock() -> Recording {
    Recording(TRACE.get().map(|trace| trace.writer.lock()))
}

impl Recording {
    #[inline]
    pub fn add(&mut self, record: impl FnOnce(&mut Writer)) {
        let writer = self.0.as_deref_mut();
        writer.filter(|writer| writer.is_recording()).map(record);
    }

    /// Lets go of the lock, and then writes to the file if much is ready. So a long step is written as it goes.
    #[inline]
    pub fn unlock_and_spill(self) {
        if self.0.is_some_and(|writer| writer.is_due()) {
            TRACE.get().inspect(|trace| trace.flush());
        }
    }
}

/// Puts all that has happened in the file, and then does `last` before anything else can happen.
/// This looks up symbols and prints, so call it with no lock held.
pub(crate) fn write_out(last: impl FnOnce(&mut Writer)) {
    let Some(trace) = TRACE.get() else { return };
    let _untracked = Tracking::FreesOnly.limit();
    let mut writer = trace.writer.lock();
    while let Some(stack) = writer.unnamed() {
        drop(writer);
        trace.name(stack);
        writer = trace.writer.lock();
    }
    writer.write_buffer();
    last(&mut writer);
    drop(writer);
    trace.flush();
    let warning = trace.writer.lock().take_warning();
    warning.inspect(|warning| output::warning(warning));
}
