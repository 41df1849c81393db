//! The back end over ordinary memory.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

use super::allocator::device_full;
use super::buffer::{Device, Fitting};
use super::raw::{ALIGNMENT, Loan, Owner, RawBuffer, Request, Sealed};
use super::reuse::Reuse;
use super::{Allocator, Backend, Buffer, DeviceMemory, Error, Pod};
use crate::model::{Place, Size};
use crate::sources::allocators;
use crate::sys::machine_memory;

/// Memory from the global allocator, for machines without a GPU. Its buffers are slices.
#[derive(Clone, Debug)]
pub struct Host(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    capacity: Option<Size>,
    used: AtomicU64,
}

impl Host {
    /// A back end as large as the machine's memory.
    pub fn new() -> Self {
        Self::sized(None)
    }

    /// A back end that acts as a device of this size: fractions refer to it, and it is full beyond
    /// it. For testing what a program does when memory runs out.
    pub fn with_capacity(capacity: Size) -> Self {
        Self::sized(Some(capacity))
    }

    fn sized(capacity: Option<Size>) -> Self {
        allocators::announce(Place::HEAP);
        let used = AtomicU64::new(0);
        Self(Arc::new(Shared { capacity, used }))
    }

    /// The address of a fresh block, as the global allocator returned it.
    fn allocate(&self, bytes: u64) -> Option<u64> {
        let Shared { capacity, used } = &*self.0;
        let capacity = capacity.map_or(u64::MAX, Size::get);
        let layout = layout(bytes)?;
        let charge = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= capacity);
        used.fetch_update(Relaxed, Relaxed, charge).ok()?;
        // SAFETY: the layout's size is not zero.
        let start = unsafe { alloc_zeroed(layout) };
        if start.is_null() {
            used.fetch_sub(bytes, Relaxed);
            return None;
        }
        Some(start.expose_provenance() as u64)
    }
}

/// Padded instead of aligned: with a large alignment the system allocator writes the zeros itself,
/// which would commit every page of a pool's region.
fn layout(bytes: u64) -> Option<Layout> {
    Layout::array::<u8>(usize::try_from(bytes + ALIGNMENT).ok()?).ok()
}

fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl Sealed for Host {}

impl Allocator for Host {
    type Backend = Self;

    fn backend(&self) -> &Self {
        self
    }

    fn take_block(&self, request: Request) -> Result<RawBuffer<Self>, Error> {
        let (place, requested) = (Place::HEAP, request.size());
        if request.guarded {
            allocators::admit(place, requested);
        }
        // `Heap` would count the padding.
        let allocate = || allocators::unseen(|| self.allocate(request.bytes)).ok_or(());
        let start = allocators::fresh(place, requested, allocate, |&start| start)
            .map_err(|()| device_full(self, requested))?;
        let loan = Loan::new(request, start.next_multiple_of(ALIGNMENT), start as usize);
        let mut block = RawBuffer::new(loan, Arc::new(self.clone()));
        block.zeroed = true;
        Ok(block)
    }

    fn reuse(&self) -> Result<Reuse, Error> {
        Reuse::from_environment()
    }
}

impl Owner<Self> for Host {
    fn backend(&self) -> &Self {
        self
    }

    fn give(&self, loan: Loan) {
        let start = loan.token as u64;
        allocators::freeing(Place::HEAP, start);
        let layout = layout(loan.bytes).expect("the block was allocated with this layout");
        // SAFETY: `allocate` got `start` with this layout, and a block is given back once.
        unsafe { dealloc(pointer(start), layout) };
        self.0.used.fetch_sub(loan.bytes, Relaxed);
    }
}

impl Backend for Host {
    fn device_memory(&self) -> Result<DeviceMemory, Error> {
        match self.0.capacity {
            Some(total) => Ok(DeviceMemory {
                free: total - Size::bytes(self.0.used.load(Relaxed)),
                total,
            }),
            None => machine_memory().ok_or(Error::Unsupported {
                reason: "the size of this machine's memory is unknown; \
                         give a size instead of a fraction, or use `Host::with_capacity`",
            }),
        }
    }
}

impl Device for Host {
    type Uses<T> = ();

    fn place(&self) -> Place {
        Place::HEAP
    }

    #[inline(always)]
    fn empty(&self) -> RawBuffer<Self> {
        let loan = Loan::new(Request::new(0), ALIGNMENT, 0);
        RawBuffer::new(loan, Arc::new(self.clone()))
    }

    fn capturing(&self) -> bool {
        false
    }

    fn check_reuse(&self) -> Result<(), Error> {
        Ok(())
    }

    fn fill(&self, loan: &mut Loan, byte: u8) -> Result<(), Error> {
        // SAFETY: the block has this range to itself.
        unsafe { pointer::<u8>(loan.address).write_bytes(byte, loan.bytes as usize) };
        Ok(())
    }

    fn zero<T: Pod>(buffer: &mut Buffer<T, Self>) -> Result<(), Error> {
        bytemuck::fill_zeroes(buffer);
        Ok(())
    }

    fn write<T: Pod>(buffer: &mut Buffer<T, Self>, values: Fitting<&[T]>) -> Result<(), Error> {
        buffer.copy_from_slice(values.0);
        Ok(())
    }

    fn read<T: Pod>(buffer: &Buffer<T, Self>, values: Fitting<&mut [T]>) -> Result<(), Error> {
        values.0.copy_from_slice(buffer);
        Ok(())
    }

    #[inline(always)]
    fn release<T>((): &mut (), _: &mut RawBuffer<Self>) {}
}

impl<T: Pod> Deref for Buffer<T, Host> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the buffer has this aligned range to itself. It began as zeros, only `Pod` values
        // have been written to it since, and any bytes are a valid `T`.
        unsafe { slice::from_raw_parts(pointer(self.address()), self.len()) }
    }
}

impl<T: Pod> DerefMut for Buffer<T, Host> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(pointer(self.address()), self.len()) }
    }
}
