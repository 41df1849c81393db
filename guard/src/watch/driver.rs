//! The driver watch: turns CUPTI's callbacks into events.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::calls::{self, Kind, Parameters};
use super::{CUDA, mapping, tap};
use crate::driver::cuda::{self, Counter, Driver, Status};
use crate::driver::cupti::{self, Call, CallbackId, CuptiError, Subscription};
use crate::engine::{Address, Marks};
use crate::place::Ordinal;
use crate::scope::events::{self, Freeing, Via};
use crate::sync::Sight;
use crate::{Layer, Memory, Place, Size};

/// How far the driver can be seen.
#[derive(Debug)]
pub(crate) enum Access {
    NoDriver,
    Cupti(Subscription),
    CountersOnly(CuptiError),
}

static ACCESS: OnceLock<Access> = OnceLock::new();

/// The stream captures under way. While there is none, no stream needs to be asked.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static PROBING: Cell<bool> = const { Cell::new(false) };
    /// From the entry of a free to its exit. With no destructor, it works while the thread ends.
    static FREEING: Cell<Option<ManuallyDrop<Freeing>>> = const { Cell::new(None) };
}

/// Starts the watch, once for the process.
pub(crate) fn start() -> &'static Access {
    ACCESS.get_or_init(|| match cuda::driver() {
        None => Access::NoDriver,
        Some(driver) => cupti::subscribe(driver, callback, calls::WATCHED)
            .map_or_else(Access::CountersOnly, Access::Cupti),
    })
}

/// `None` until the watch has been started.
pub(crate) fn access() -> Option<&'static Access> {
    ACCESS.get()
}

/// Whether this thread's allocations check if the driver's pool had to refill, which costs time.
#[inline]
pub(crate) fn probe_refills(probe: bool) {
    PROBING.replace(probe);
}

unsafe extern "system" fn callback(
    _: *mut c_void,
    _domain: c_int,
    id: CallbackId,
    call: *const Call,
) {
    // SAFETY: for the driver domain, CUPTI passes a `CUpti_CallbackData`.
    let Some(call) = (unsafe { call.as_ref() }) else {
        return;
    };
    if call.parameters.is_null() || Sight::current() == Sight::Nothing {
        return;
    }
    // A panic must not cross the driver's frames.
    let _ = std::panic::catch_unwind(|| match id {
        // A framework makes these two calls for every tensor, so each has its own copy of the code.
        calls::ALLOC_ASYNC => observe(calls::ALLOC_ASYNC, call),
        calls::FREE_ASYNC => observe(calls::FREE_ASYNC, call),
        _ => observe_any(id, call),
    });
}

#[cold]
#[inline(never)]
fn observe_any(id: CallbackId, call: &Call) {
    observe(id, call);
}

#[inline(always)]
fn observe(id: CallbackId, call: &Call) {
    let (Some(kind), Some(driver)) = (calls::kind(id), cuda::driver()) else {
        return;
    };
    // SAFETY: the functions below read them by `kind`, and follow pointers only on success.
    let parameters = unsafe { Parameters::new(call.parameters) };
    // SAFETY: the scratch word is the subscriber's own until the call has returned.
    let scratch = unsafe { call.scratch.as_mut() };
    if call.site == 0 {
        return entering(driver, kind, parameters, scratch);
    }
    if kind == Kind::EndCapture {
        let _ = CAPTURES.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
    // SAFETY: on exit it points at the call's result.
    let status = unsafe { call.status.as_ref() };
    // Unlike `take`, `try_with` inlines.
    if matches!(kind, Kind::Free | Kind::Destroy)
        && let Ok(Some(freeing)) = FREEING.try_with(Cell::take)
    {
        ManuallyDrop::into_inner(freeing).end(status == Some(&Status::SUCCESS));
    }
    match status {
        Some(&Status::SUCCESS) => {
            succeeded(driver, kind, parameters, scratch.map_or(0, |word| *word))
        }
        Some(&Status::OUT_OF_MEMORY) => failed(driver, kind, parameters),
        _ => {}
    }
}

#[inline(always)]
fn entering(driver: &Driver, kind: Kind, parameters: Parameters, scratch: Option<&mut u64>) {
    let address = || Address::of_driver(parameters.word(0));
    match kind {
        Kind::Free | Kind::Destroy if parameters.word(0) == 0 => {}
        Kind::Free => {
            let announced = tap::was_announced(address());
            let freeing = Freeing::begin(address());
            if freeing.is_none() && !announced {
                events::freed_unknown(|| driver.block_at(address().value));
            }
            FREEING.replace(freeing.map(ManuallyDrop::new));
        }
        Kind::Destroy => FREEING.set(Freeing::begin(address()).map(ManuallyDrop::new)),
        Kind::Release => mapping::releasing(parameters.word(0)),
        Kind::Unmap => mapping::unmapping(parameters.word(0), parameters.word(1)),
        Kind::Async { .. } if PROBING.get() => {
            if let Some(scratch) = scratch {
                *scratch = reserved(driver).get();
            }
        }
        _ => {}
    }
}

#[cold]
fn reserved(driver: &Driver) -> Size {
    driver
        .read(device(driver), [Counter::Reserved])
        .unwrap_or_default()[0]
}

/// The device of the calling thread's context. With one device there is no need to ask.
#[inline]
fn device(driver: &Driver) -> Ordinal {
    if has_one_device(driver) {
        0
    } else {
        driver.current_device().unwrap_or(0)
    }
}

#[inline]
fn has_one_device(driver: &Driver) -> bool {
    static COUNT: OnceLock<Ordinal> = OnceLock::new();
    let count = COUNT.get().copied().or_else(|| {
        Some(driver.device_count())
            .filter(|&count| count > 0)
            .map(|count| *COUNT.get_or_init(|| count))
    });
    count == Some(1)
}

fn place(driver: &Driver, memory: Memory) -> Place {
    if memory == Memory::Device {
        Place::device(device(driver))
    } else {
        Place::host(memory)
    }
}

#[inline(always)]
fn succeeded(driver: &Driver, kind: Kind, parameters: Parameters, reserved_before: u64) {
    let mut marks = Marks::default();
    let on_device = || Place::device(device(driver));
    let bytes = |index| Size::bytes(parameters.word(index));
    let graph = |layer, index| {
        (
            on_device().at(layer),
            parameters.output(index),
            Size::bytes(1),
        )
    };
    let (place, address, size) = match kind {
        Kind::Plain(memory) => (place(driver, memory), parameters.output(0), bytes(1)),
        Kind::Async {
            from_pool,
            per_thread,
        } => {
            let (address, stream) = (
                parameters.output(0),
                parameters.handle(2 + usize::from(from_pool)),
            );
            // SAFETY: the driver has just accepted the stream.
            marks.captured =
                CAPTURES.load(Relaxed) > 0 && unsafe { driver.is_capturing(stream, per_thread) };
            marks.refilled = PROBING.get() && reserved(driver).get() > reserved_before;
            // The stream or the pool decides where the block is, not the thread's context.
            let elsewhere = (from_pool || !has_one_device(driver)) && !marks.captured;
            let found = elsewhere.then(|| driver.block_at(address)).flatten();
            (
                match found {
                    Some((place, _)) => place,
                    None => on_device(),
                },
                address,
                bytes(1),
            )
        }
        Kind::Pitched => {
            let size = parameters.output(1).saturating_mul(parameters.word(3));
            (on_device(), parameters.output(0), Size::bytes(size))
        }
        Kind::Register => (Place::host(Memory::Pinned), parameters.word(0), bytes(1)),
        Kind::Array(shape) => (
            on_device(),
            parameters.output(0),
            parameters.array_size(shape).unwrap_or_default(),
        ),
        Kind::Physical => {
            mapping::created(parameters.output(0));
            (
                parameters.physical_place().unwrap_or_else(on_device),
                parameters.output(0),
                bytes(1),
            )
        }
        Kind::Graph(layer) => graph(layer, 0),
        Kind::EndCapture => graph(Layer::Graphs, 1),
        Kind::BeginCapture => {
            CAPTURES.fetch_add(1, Relaxed);
            return;
        }
        Kind::Retain => return mapping::retained(parameters.output(0)),
        Kind::Map => return mapping::mapped(parameters.word(0), parameters.word(3)),
        Kind::Free | Kind::Destroy | Kind::Release | Kind::Unmap => return,
    };
    CUDA.note();
    if address != 0 && size > Size::ZERO {
        tap::seen_below(Via::Driver, place, address, size, marks);
    }
}

#[cold]
fn failed(driver: &Driver, kind: Kind, parameters: Parameters) {
    let (memory, bytes) = match kind {
        Kind::Plain(memory) => (memory, parameters.word(1)),
        Kind::Async { .. } | Kind::Physical => (Memory::Device, parameters.word(1)),
        Kind::Pitched => (
            Memory::Device,
            parameters.word(2).saturating_mul(parameters.word(3)),
        ),
        _ => return,
    };
    tap::failed_below(place(driver, memory), Size::bytes(bytes));
}
