//! Turns the driver's calls into events. It all runs inside CUPTI's callbacks, so it reaches the
//! driver only through [`Driver::ask`].

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::calls::{self, Freed, Kind, MemoryNode, Object, Parameters};
use super::mapping::Mappings;
use super::objects::Owners;
use super::places::Places;
use super::streams::{Captures, Stream};
use crate::model::{Layer, Marks, Memory, Ordinal, Place, Size, StackId};
use crate::runtime::guard::unmarked;
use crate::runtime::ledger::blocks::DRIVER;
use crate::runtime::ledger::events::{self, Freeing, NewBlock};
use crate::runtime::process;
use crate::runtime::run::step::is_in_early_step;
use crate::sources::allocators;
use crate::sys::cuda::helper::InCallback;
use crate::sys::cuda::{self, Counter, Driver, Handle, Status};
use crate::sys::cupti::{Call, CallbackId};
use crate::sys::lock::Lock;

/// What the watch has learnt from the calls so far.
pub(super) struct Knowledge {
    pub owners: Owners,
    pub captures: Captures,
    mappings: Mappings,
    pub places: Places,
    /// Memory that another process or API owns, whose free gives nothing back.
    imports: Lock<BTreeSet<u64>>,
}

pub(super) static KNOWN: Knowledge = Knowledge {
    owners: Owners::new(),
    captures: Captures::new(),
    mappings: Mappings::new(),
    places: Places::new(),
    imports: Lock::new(BTreeSet::new()),
};

/// Whether the driver's events count. CUPTI may have to go on telling of them while they do not.
pub(super) static ARE_EVENTS_WATCHED: AtomicBool = AtomicBool::new(false);

/// How many more allocations are tested for a refill of the pool. Each test waits twice for another
/// thread, and all that comes of it is advice.
static REFILL_TESTS: AtomicU32 = AtomicU32::new(2048);

// Each lasts from the entry of a free to its exit. With no destructor, they work while the thread ends.
// Unlike a key's other methods, `try_with` inlines.
thread_local! {
    static FREEING: RefCell<ManuallyDrop<Freeing<'static>>> = const { RefCell::new(ManuallyDrop::new(Freeing::NONE)) };
    /// What the free gives back if it succeeds, for a block from before the watch.
    static FREEING_OLDER: Cell<Option<(Place, Size)>> = const { Cell::new(None) };
}

/// Forgets all that unseen calls could make untrue. Guards are told that its blocks were freed.
pub(super) fn forget() {
    KNOWN.captures.clear();
    KNOWN.mappings.clear();
    KNOWN.places.clear();
    KNOWN.imports.lock().clear();
    allocators::forget_others_blocks();
    KNOWN.owners.clear();
}

#[cold]
pub(super) fn context_ends(context: Handle) {
    if !process::is_off() {
        KNOWN.owners.end(|owner, _| owner == context);
    }
}

/// A call with its id, and its stack if that has been taken.
pub(super) type Told<'a> = (CallbackId, &'a Call, StackId);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Entry,
    /// The entry of a call that has returned already, so that what it has freed can no longer be asked about.
    LateEntry,
    Exit,
}

impl Phase {
    #[inline(always)]
    fn of(is_exit: bool) -> Self {
        if is_exit { Self::Exit } else { Self::Entry }
    }
}

/// Takes the entry or the exit of `cuMemAllocAsync` or `cuMemFreeAsync`. `is_for_good` says whether the watch will
/// see the block's free.
#[inline(always)]
pub(super) fn usual_call(told @ (_, call, _): Told, is_exit: bool, is_for_good: bool) {
    let _in_callback = InCallback::new(call.context);
    observe(told, Phase::of(is_exit), is_for_good);
}

/// The same for any other call.
pub(super) fn any_call(id: CallbackId, call: &Call, is_for_good: bool) {
    let _in_callback = InCallback::new(call.context);
    observe_any(
        (id, call, StackId::NONE),
        Phase::of(call.site != 0),
        is_for_good,
    );
}

/// Takes an exit whose entry was never told.
#[cold]
pub(super) fn whole_call(told @ (_, call, _): Told, is_for_good: bool) {
    let _in_callback = InCallback::new(call.context);
    observe_any(told, Phase::LateEntry, is_for_good);
    observe_any(told, Phase::Exit, is_for_good);
}

#[cold]
#[inline(never)]
fn observe_any(told @ (id, call, _): Told, phase: Phase, is_for_good: bool) {
    let is_paused = !ARE_EVENTS_WATCHED.load(Relaxed);
    if is_paused && calls::OF_EVENTS.contains(&id) {
        return;
    }
    // Loading a model waits too, so that shows work only while launches may go unseen.
    if calls::LAUNCHES.contains(&id)
        || calls::GRAPH_LAUNCHES.contains(&id)
        || (is_paused && calls::WAITS.contains(&id))
    {
        return unmarked::note_launch();
    }
    if let (Some(Kind::Free(_)), Phase::Entry | Phase::LateEntry) = (calls::kind(id), phase) {
        // SAFETY: a free's first parameter is its block.
        let block = unsafe { Parameters::new(call.parameters) }.word(0);
        KNOWN.owners.remove(block);
        KNOWN.mappings.array_lets_go(block);
    }
    observe(told, phase, is_for_good);
}

#[inline(always)]
fn observe((id, call, stack): Told, phase: Phase, is_for_good: bool) {
    let (Some(kind), Some(driver)) = (calls::kind(id), cuda::loaded()) else {
        return;
    };
    let seen = Seen {
        driver,
        kind,
        // SAFETY: `Seen` reads them by `kind`, and follows pointers only at the exit.
        parameters: unsafe { Parameters::new(call.parameters) },
        context: call.context_id,
        owner: call.context,
        stack,
        is_for_good,
    };
    // SAFETY: the scratch word is the subscriber's own until the call has returned.
    let scratch = unsafe { call.scratch.as_mut() };
    if phase != Phase::Exit {
        return seen.entering(scratch, phase == Phase::Entry);
    }
    let has_succeeded = call.has_succeeded();
    match kind {
        Kind::Free(_) => {
            if FREEING.try_with(|it| it.borrow_mut().end(has_succeeded)) != Ok(true)
                && let Some(older) = FREEING_OLDER.take().filter(|_| has_succeeded)
            {
                events::freed_unknown(older);
            }
        }
        Kind::EndCapture { per_thread } => {
            let is_new_graph = KNOWN.captures.ended(seen.stream(0, per_thread));
            if is_new_graph && has_succeeded {
                seen.succeeded(None);
            }
        }
        _ if has_succeeded => seen.succeeded(scratch.map(|word| *word)),
        _ if call.status() == Some(Status::OUT_OF_MEMORY) => seen.failed(),
        _ => {}
    }
}

/// A call that a callback is told of.
#[derive(Clone, Copy)]
struct Seen {
    driver: &'static Driver,
    kind: Kind,
    parameters: Parameters,
    /// CUPTI's number for the caller's context, and its handle.
    context: u32,
    owner: Handle,
    stack: StackId,
    is_for_good: bool,
}

/// In the scratch word of an allocation that is not tested for a refill.
const UNTESTED: u64 = u64::MAX;

impl Seen {
    #[inline(always)]
    fn entering(self, scratch: Option<&mut u64>, is_in_time: bool) {
        let first = self.parameters.word(0);
        match self.kind {
            Kind::Free(_) if first == 0 => {}
            Kind::Free(what) => {
                let address = DRIVER.address(first);
                let is_recorded = allocators::was_freed_above(address);
                if FREEING.try_with(|it| events::begin_free(&mut it.borrow_mut(), address))
                    != Ok(true)
                {
                    FREEING_OLDER.set(
                        (!is_recorded && is_in_time)
                            .then(|| self.older_block(what))
                            .flatten(),
                    );
                }
            }
            Kind::Release => KNOWN.mappings.releasing(first),
            Kind::Unmap => (KNOWN.mappings).unmapping(self.driver, first, self.parameters.word(1)),
            Kind::DestroyPool => KNOWN.places.destroying(first),
            Kind::Destroy(object) => self.destroying(object, first),
            Kind::Async { .. } => {
                let take_test = || REFILL_TESTS.try_update(Relaxed, Relaxed, |n| n.checked_sub(1));
                if let Some(scratch) = scratch {
                    let is_tested = is_in_time && is_in_early_step() && take_test().is_ok();
                    *scratch = match is_tested {
                        true => reserved(self.driver).unwrap_or(UNTESTED),
                        false => UNTESTED,
                    };
                }
            }
            _ => {}
        }
    }

    /// An object ends on entry, since events may no longer be watched by the exit.
    #[inline(never)]
    fn destroying(self, object: Object, handle: u64) {
        if object == Object::Stream {
            KNOWN.places.destroying(handle);
        }
        let address = object.address(handle, self.context);
        KNOWN.owners.remove(address);
        let older = || Some((self.on_device().at(object.layer()), Size::bytes(1)));
        if handle != 0 && !events::freed(DRIVER.address(address)) {
            events::unknown_block(older).inspect(|&it| events::freed_unknown(it));
        }
    }

    #[cold]
    fn older_block(self, what: Freed) -> Option<(Place, Size)> {
        let block = self.parameters.word(0);
        if KNOWN.imports.lock().remove(&block) {
            return None;
        }
        events::unknown_block(|| {
            let size = match what {
                Freed::Pointer => return self.driver.ask(move |it| it.block_at(block)),
                Freed::Graph(layer) => return Some((self.on_device().at(layer), Size::bytes(1))),
                Freed::Array => {
                    // SAFETY: the program is about to destroy the array, so it is live.
                    (self.driver).ask(move |it| unsafe { it.array_size(block as Handle) })
                }
                Freed::MipmappedArray => {
                    // SAFETY: as above.
                    (self.driver).ask(move |it| Some(unsafe { it.mipmapped_size(block as Handle) }))
                }
            };
            Some((self.on_device(), size?))
        })
    }

    #[inline]
    fn stream(self, index: usize, per_thread: bool) -> Stream {
        Stream::new(self.parameters.word(index), per_thread)
    }

    #[inline]
    fn on_device(self) -> Place {
        KNOWN.places.of_context(self.driver, self.context)
    }

    /// Where the call's block goes. `block` is its address, if it has one that the driver knows.
    #[inline(always)]
    fn place(self, block: Option<u64>) -> Place {
        let (driver, parameters) = (self.driver, self.parameters);
        match self.kind {
            Kind::Plain(Memory::Device) => self.on_device(),
            Kind::Plain(memory) => Place::host(memory),
            Kind::Register => Place::host(Memory::Pinned),
            Kind::Physical => parameters.place(2).unwrap_or_else(move || self.on_device()),
            Kind::Async {
                from_pool,
                per_thread,
            } => {
                let stream = self.stream(2 + usize::from(from_pool), per_thread);
                if from_pool
                    && let Some(place) = KNOWN.places.of_pool(driver, parameters.word(2), block)
                {
                    return place;
                }
                KNOWN.places.of_stream(driver, self.context, stream)
            }
            Kind::Graph(layer) => self.on_device().at(layer),
            Kind::Create(Object::Context(offset)) => {
                Place::device(parameters.half_word(offset) as Ordinal).at(Layer::Contexts)
            }
            Kind::Create(object) => self.on_device().at(object.layer()),
            Kind::EndCapture { .. } => self.on_device().at(Layer::Graphs),
            _ => self.on_device(),
        }
    }

    #[inline(always)]
    fn succeeded(self, reserved_before: Option<u64>) {
        let Self { parameters, .. } = self;
        let mut marks = Marks::default();
        let (address, bytes) = match self.kind {
            Kind::Plain(_) => (parameters.output(0), parameters.word(1)),
            Kind::Async {
                from_pool,
                per_thread,
            } => {
                let stream = self.stream(2 + usize::from(from_pool), per_thread);
                marks.captured = KNOWN.captures.records(self.driver, stream);
                if let Some(before) = reserved_before.filter(|&it| it != UNTESTED) {
                    marks.refilled = reserved(self.driver) > Some(before);
                }
                (parameters.output(0), parameters.word(1))
            }
            Kind::Pitched => {
                let bytes = parameters.output(1).saturating_mul(parameters.word(3));
                (parameters.output(0), bytes)
            }
            Kind::Register => (parameters.word(0), parameters.word(1)),
            Kind::Array(shape) => {
                let size = parameters.array_size(shape).unwrap_or_default();
                (parameters.output(0), size.get())
            }
            Kind::Physical => {
                KNOWN.mappings.created(parameters.output(0));
                (parameters.output(0), parameters.word(1))
            }
            Kind::Graph(_) => (parameters.output(0), 1),
            Kind::Create(object) => (object.address(parameters.output(0), self.context), 1),
            Kind::EndCapture { .. } => (parameters.output(1), 1),
            _ => return self.take_note(),
        };
        if address != 0 && bytes > 0 {
            let place = self.place((!marks.captured).then_some(address));
            use Kind::*;
            if matches!(self.kind, Plain(_) | Pitched | Array(_) | Physical) {
                marks.unpooled = self.is_for_good;
            }
            match self.kind {
                Create(Object::Context(_) | Object::Library) => {}
                Plain(_) | Pitched | Register | Array(_) | Create(_) => {
                    KNOWN.owners.add(address, self.owner, place.layer)
                }
                _ => {}
            }
            self.allocated(place, address, bytes, marks);
        }
        self.driver.note_use();
    }

    #[inline(always)]
    fn allocated(self, place: Place, address: u64, bytes: u64, marks: Marks) {
        let mut new = NewBlock::new(place, address, Size::bytes(bytes));
        (new.block.marks, new.block.stack, new.is_driver_call) = (marks, self.stack, true);
        allocators::allocated_below(
            new.address,
            #[inline(always)]
            || events::allocated_uncontained(&new),
        );
    }

    /// Takes the successful calls that do not simply give a block.
    #[cold]
    fn take_note(self) {
        let Self { parameters, .. } = self;
        let word = |index| parameters.word(index);
        match self.kind {
            Kind::Import => _ = KNOWN.imports.lock().insert(parameters.output(0)),
            Kind::Retain => KNOWN.mappings.retained(parameters.output(0)),
            Kind::Map => KNOWN.mappings.mapped(word(0), word(1), word(3)),
            Kind::MapArrays => {
                for (array, block) in parameters.array_mappings() {
                    match block {
                        Some(block) => KNOWN.mappings.array_holds(array, block),
                        None => KNOWN.mappings.array_lets_go(array),
                    }
                }
            }
            Kind::BeginCapture {
                per_thread,
                makes_graph,
            } => KNOWN
                .captures
                .began(self.stream(0, per_thread), makes_graph),
            Kind::CreatePool => {
                if let Some(place) = parameters.place(1) {
                    KNOWN.places.pool_created(parameters.output(0), place);
                }
            }
            // As in a capture, a node counts when it is added and not when its graph is launched.
            kind => match parameters.memory_node(kind) {
                Some(MemoryNode::Allocation(node)) => {
                    let place = node.properties.place().unwrap_or_else(|| self.on_device());
                    self.allocated(place, node.address, node.bytes, Marks::default());
                    self.driver.note_use();
                }
                Some(MemoryNode::Free(block) | MemoryNode::MovedGraph(block)) => {
                    events::freed(DRIVER.address(block));
                }
                None => {}
            },
        }
    }

    #[cold]
    fn failed(self) {
        let word = |index| self.parameters.word(index);
        let bytes = match self.kind {
            Kind::Plain(_) | Kind::Async { .. } | Kind::Physical => word(1),
            Kind::Pitched => word(2).saturating_mul(word(3)),
            _ => return,
        };
        allocators::failed_below(self.place(None), Size::bytes(bytes));
    }
}

/// The bytes that the pool of the caller's device has taken from it.
#[cold]
fn reserved(driver: &'static Driver) -> Option<u64> {
    let read = |it: &Driver| it.read(it.current_device()?, [Counter::Reserved]);
    driver.ask(read).map(|[reserved]| reserved.get())
}
