//! Runs the program, and stands in for it towards whoever sends signals.

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

const PASSED_ON: [libc::c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Returns its status, as a shell gives it. The signals stay blocked, so that a late one loses no report.
pub(super) fn run(mut command: Command) -> io::Result<u8> {
    // SAFETY: all zeros is a valid set, and each call is given live ones.
    let (awaited, before, on_child) = unsafe {
        let (mut awaited, mut before) = (zeroed(), zeroed());
        libc::sigemptyset(&mut awaited);
        for signal in PASSED_ON.into_iter().chain([SIGCHLD]) {
            libc::sigaddset(&mut awaited, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut before);
        // While it is ignored, no child can be waited for.
        (awaited, before, libc::signal(SIGCHLD, libc::SIG_DFL))
    };
    // SAFETY: these calls are safe after a fork.
    unsafe {
        command.pre_exec(move || {
            libc::signal(SIGCHLD, on_child);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            // This is the one signal that cannot be passed on.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|it| 128 + it));
            return Ok(code.unwrap_or(1) as u8);
        }
        // SAFETY: the record is plain data, and the child keeps its id until it has been waited for.
        unsafe {
            let mut about: libc::siginfo_t = zeroed();
            let signal = libc::sigwaitinfo(&awaited, &mut about);
            // A key such as Ctrl-C has signalled the program too, since both are in the terminal's group.
            let is_typed = about.si_code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT);
            if PASSED_ON.contains(&signal) && !is_typed {
                libc::kill(child.id().cast_signed(), signal);
            }
        }
    }
}
