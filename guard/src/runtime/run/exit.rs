//! What has to be done before a process's first guard, and when the process ends.

use std::ffi::c_int;
use std::sync::Once;

use super::end;
use crate::config::{Suppressions, environment};
use crate::report::notices;
use crate::runtime::guard::list;
use crate::runtime::process::{self, fork, harness, output, recording, status};
use crate::trace::writer::ProcessEnd;

/// Opens the trace and asks to be told of the end, unless that has been done.
pub(super) fn prepare() {
    static PREPARED: Once = Once::new();

    fork::watch();
    let mut warnings = Vec::new();
    PREPARED.call_once(|| {
        harness::get();
        status::at_exit(at_exit);
        #[cfg(unix)]
        process::signals::watch(|signal| give_last_verdicts(ProcessEnd::Signal(signal)));
        warnings.extend(environment::get().iter().flat_map(|it| it.warnings.clone()));
        warnings.extend(recording::open().err());
    });
    warnings.iter().for_each(|warning| output::warning(warning));
}

/// Ends the guards that are still live: those of the process, and of threads that still run.
pub(crate) fn end_all_guards() {
    for guard in &list::all() {
        end::end_unread(guard).tell(false);
    }
}

fn at_exit(status: Option<c_int>) {
    #[cfg(unix)]
    process::signals::wait_if_dying();
    give_last_verdicts(status.map_or(ProcessEnd::Unknown, |it| ProcessEnd::Status(it & 0xff)));
    status::settle(status);
}

fn give_last_verdicts(end: ProcessEnd) {
    process::mark_ending();
    if process::is_off() {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        end_all_guards();
        if fork::is_child() {
            return;
        }
        for file in Suppressions::all_loaded() {
            for entry in file.entries().iter().filter(|entry| !entry.is_used()) {
                output::notice(&notices::unused_suppression(entry));
            }
        }
        recording::write_out(|writer| writer.close(end));
    });
}
