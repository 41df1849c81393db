//! The short way from `cuMemAllocAsync` and `cuMemFreeAsync` to the ledger's backlog.
//!
//! An allocation that has gone through [`super::observe`] shows where the blocks of its stream lie. While the thread has the
//! backlog, the next ones on that stream then need nothing but their address, size and stack.

use std::cell::Cell;

use super::calls::Parameters;
use super::observe::KNOWN;
use super::streams::Stream;
use crate::model::{Size, StackId};
use crate::runtime::ledger::backlog;
use crate::runtime::process;
use crate::runtime::run::step::is_in_early_step;
use crate::sources::allocators;
use crate::stack;
use crate::sys::cuda::{self, helper::InCallback};
use crate::sys::cupti::Call;
use crate::sys::lock::Tracking;

/// A stream's handle, with CUPTI's number for the caller's context.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Route(u64, u32);

thread_local! {
    /// The route of the allocation at which the thread was last given the backlog.
    static ROUTE: Cell<Route> = const { Cell::new(Route(0, 0)) };
}

/// The parameters of an allocation that is to be recorded, which [`stack`] has shown by giving it a stack.
#[inline(always)]
fn parameters(call: &Call, stack: StackId) -> Option<Parameters> {
    // SAFETY: they are `(pointer*, size, stream)`, and a call has a stack only once it has succeeded.
    (stack != StackId::NONE).then(|| unsafe { Parameters::new(call.parameters) })
}

/// The stack of an allocation that has returned, if its block is to be recorded.
#[inline(always)]
pub(super) fn stack(call: &Call) -> StackId {
    let is_tracked = Tracking::current() == Tracking::All && !process::is_off();
    if !is_tracked || !call.has_succeeded() || call.parameters.is_null() {
        return StackId::NONE;
    }
    let _untracked = Tracking::Off.limit();
    process::catch_own_panic(stack::capture).unwrap_or(StackId::NONE)
}

/// Takes an allocation's exit, if it can, and says so.
#[inline(always)]
pub(super) fn allocated(call: &Call, stack: StackId) -> bool {
    let Some(parameters) = parameters(call, stack).filter(|_| backlog::is_own()) else {
        return false;
    };
    let (address, size) = (parameters.output(0), Size::bytes(parameters.word(1)));
    let is_on_route = ROUTE.get() == Route(parameters.word(2), call.context_id);
    address == 0 || size == Size::ZERO || (is_on_route && backlog::allocated(address, size, stack))
}

/// Takes a free's entry, if it can, and says so.
#[inline(always)]
pub(super) fn freeing(call: &Call) -> bool {
    // SAFETY: they are `(pointer, stream)`.
    let address = || unsafe { Parameters::new(call.parameters) }.word(0);
    backlog::is_own() && !call.parameters.is_null() && backlog::freeing(address())
}

/// Offers the backlog to a thread whose allocation has just been recorded without it.
#[inline(always)]
pub(super) fn offer(call: &Call, stack: StackId) {
    if let Some(parameters) = parameters(call, stack).filter(|_| backlog::is_due()) {
        open(call, parameters.word(2));
    }
}

#[cold]
fn open(call: &Call, stream: u64) {
    // An early step's blocks are tested for a refill of the pool, and a back end's must be noted as seen.
    let is_special = is_in_early_step() || allocators::is_in_back_end();
    let Some(driver) = cuda::loaded().filter(|_| !is_special) else {
        return;
    };
    let _in_callback = InCallback::new(call.context);
    process::catch_own_panic(|| {
        let place = (KNOWN.places).of_stream(driver, call.context_id, Stream::new(stream, false));
        ROUTE.set(Route(stream, call.context_id));
        backlog::open(place, || KNOWN.captures.is_empty());
    });
}
