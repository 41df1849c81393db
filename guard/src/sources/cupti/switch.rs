//! The callbacks that are on only at times: those of events, and those of kernel launches where these show work.
//!
//! They may be switched only by the one thread that calls the driver: see [`super::callers`]. Any other leaves that
//! to the next callback.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::callers::Company;
use super::calls;
use crate::sys::cupti::{CallbackId, Subscription};
use crate::sys::lock::Lock;

pub(super) static WANTS_LAUNCHES: AtomicBool = AtomicBool::new(false);

static REQUEST: Lock<Option<(Subscription, bool)>> = Lock::new(None);
static HAS_REQUEST: AtomicBool = AtomicBool::new(false);

/// The subscription must be one that is kept for good.
pub(super) fn set(subscription: &Subscription, is_on: bool, company: Company) {
    let request = (company == Company::OnlyAnother).then(|| (subscription.clone(), is_on));
    *REQUEST.lock() = request;
    HAS_REQUEST.store(company == Company::OnlyAnother, Relaxed);
    if company == Company::None {
        switch(subscription, is_on);
    }
}

/// Call this at the exit of a call.
#[inline(always)]
pub(super) fn serve_request(id: CallbackId) {
    if HAS_REQUEST.load(Relaxed) {
        serve(id);
    }
}

#[cold]
fn serve(id: CallbackId) {
    // The thread is still inside that call.
    if calls::OF_EVENTS.contains(&id) || calls::LAUNCHES.contains(&id) {
        return;
    }
    HAS_REQUEST.store(false, Relaxed);
    let request = REQUEST.lock().take();
    request.inspect(|(subscription, is_on)| switch(subscription, *is_on));
}

fn switch(subscription: &Subscription, is_on: bool) {
    let launches = calls::LAUNCHES.iter();
    let launches = launches.filter(|_| WANTS_LAUNCHES.load(Relaxed));
    for &id in calls::OF_EVENTS.iter().chain(launches) {
        subscription.set_enabled(id, is_on);
    }
}
