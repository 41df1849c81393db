//! Has a violation told once, where several guards judge the thread that it is on.

use std::collections::VecDeque;

use crate::model::{Check, Frame, GuardId, Place};
use crate::report::Violation;
use crate::runtime::guard::LiveGuard;
use crate::runtime::process::{self, harness};
use crate::sys::lock::Lock;

/// Only this many of the latest claims are remembered.
const MOST_CLAIMS: usize = 256;

struct Claim {
    what: (Check, Place, Option<Frame>),
    guard: GuardId,
    /// The newest guard at the time. Any later one has not seen the same blocks.
    newest: GuardId,
    is_on_worker: bool,
}

static CLAIMS: Lock<VecDeque<Claim>> = Lock::new(VecDeque::new());

/// Whether it falls to this guard to tell a violation.
pub(super) fn claim(guard: &LiveGuard, violation: &Violation) -> bool {
    if harness::is_shared() {
        return true;
    }
    let mut claims = CLAIMS.lock();
    let new = Claim {
        what: (
            violation.check,
            violation.place,
            violation.location().cloned(),
        ),
        guard: guard.id,
        newest: process::newest_guard(),
        is_on_worker: violation.place.is_remainder()
            || guard.settings.rules.finds_steps
            || violation
                .sites
                .first()
                .is_some_and(|it| !it.threads.is_empty()),
    };
    let is_rival = |it: &Claim| {
        let may_share_blocks = guard.id <= it.newest && (it.is_on_worker || new.is_on_worker);
        let is_cause = violation.place.is_remainder() && it.what.0 == Check::Leak;
        it.guard != guard.id && may_share_blocks && (is_cause || it.what == new.what)
    };
    if claims.iter().any(is_rival) {
        return false;
    }
    claims.truncate(MOST_CLAIMS - 1);
    claims.push_front(new);
    true
}
