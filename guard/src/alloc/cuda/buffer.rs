//! What lets a buffer stand in for a `CudaSlice`.
//!
//! cudarc orders a slice's uses across streams with two events, which cost more to create than the
//! rest of a pool hit. So a buffer makes its slice only when a use needs one: a view, or any use
//! that might be on another stream. Until then all its uses are on the back end's stream.

use std::mem::ManuallyDrop;
use std::ops::{Deref, RangeBounds};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use cudarc::driver::{
    CudaSlice, CudaStream, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs,
    PushKernelArg, SyncOnDrop, result, sys,
};

use super::driver::{Cuda, beside_captures};
use crate::alloc::buffer::{Device, Fitting};
use crate::alloc::raw::{Loan, RawBuffer, Request};
use crate::alloc::{Buffer, Error, Pod};
use crate::model::{Ordinal, Place};

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

pub struct Uses<T> {
    /// It does not own its memory, so it is never dropped and never lent mutably to the user.
    /// The box keeps a buffer small, and cheap to move.
    slice: OnceLock<Box<ManuallyDrop<CudaSlice<T>>>>,
    /// The buffer was used while its stream was being captured.
    captured: AtomicBool,
}

impl<T> Default for Uses<T> {
    #[inline]
    fn default() -> Self {
        Self {
            slice: OnceLock::new(),
            captured: AtomicBool::new(false),
        }
    }
}

/// Makes the back end's stream wait for the slice's uses, and destroys its events. Returns whether a
/// graph may hold the address.
#[inline(never)]
fn dissolve<T>(slice: ManuallyDrop<CudaSlice<T>>, cuda: &Cuda, used_in_capture: bool) -> bool {
    let context = cuda.stream.context();
    // A view from before a capture may have been used in it.
    let captured = used_in_capture || cuda.capturing();
    if captured && !used_in_capture && context.is_managing_stream_synchronization() {
        // Waiting for events from outside a capture would break it, so these are abandoned.
        return true;
    }
    cuda.keeping_errors(|| {
        ManuallyDrop::into_inner(slice).leak();
        if captured {
            // Nothing can wait for the events of a finished capture, and nothing needs to.
            let _ = context.check_err();
        }
    });
    captured
}

impl<T> Buffer<T, Cuda> {
    #[inline]
    fn note_use(&self) {
        if self.backend().capturing() {
            self.uses.captured.store(true, Relaxed);
        }
    }

    /// Notes a use, and says whether it can go without events.
    #[inline]
    fn use_untracked(&self, known_to_be_on_own_stream: bool) -> bool {
        self.note_use();
        let context = self.backend().stream.context();
        !context.is_managing_stream_synchronization()
            || (known_to_be_on_own_stream && self.uses.slice.get().is_none())
    }

    fn tracked(&self) -> &CudaSlice<T> {
        self.uses.slice.get_or_init(|| {
            let cuda = self.backend();
            cuda.keeping_errors(|| {
                // SAFETY: the block holds `len` elements and outlives the slice, which never frees.
                let slice = unsafe { cuda.stream.upgrade_device_ptr(self.address(), self.len()) };
                let mut slice = ManuallyDrop::new(slice);
                // This counts as a write, so other streams wait for the block's earlier uses: the
                // allocation, the last borrower's work, and this buffer's own untracked work.
                drop(slice.device_ptr_mut(&cuda.stream));
                Box::new(slice)
            })
        })
    }

    /// The slice, for a read on a stream that is not known here. That read will replace the slice's
    /// one read event, so the back end's stream, which orders reuse, waits for the event first.
    fn tracked_for_read(&self) -> &CudaSlice<T> {
        let Some(slice) = self.uses.slice.get() else {
            return self.tracked();
        };
        let cuda = self.backend();
        // A block that a graph may use is not reused.
        if cuda.stream.context().is_managing_stream_synchronization()
            && !self.uses.captured.load(Relaxed)
        {
            cuda.keeping_errors(|| {
                let (_, mut read) = slice.device_ptr(&cuda.stream);
                self.follow_last_read(&read);
                // Nothing was read, so the event stays as it is.
                if let SyncOnDrop::Record(target) = &mut read {
                    *target = None;
                }
            });
        }
        slice
    }

    /// Makes the stream of `read` wait for the event that `read` is about to replace.
    fn follow_last_read(&self, read: &SyncOnDrop) {
        if let SyncOnDrop::Record(Some((event, stream))) = read {
            let wait = || stream.context().record_err(stream.wait(event));
            self.backend().keeping_errors(wait);
        }
    }

    fn tracked_mut(&mut self) -> &mut CudaSlice<T> {
        self.tracked();
        self.uses.slice.get_mut().expect("it was just made")
    }

    /// A mutable view of the whole buffer.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice_mut(..)
    }

    /// A mutable view of a range.
    ///
    /// # Panics
    /// If the range is out of bounds.
    #[track_caller]
    pub fn slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> CudaViewMut<'_, T> {
        self.try_slice_mut(bounds)
            .expect("the range lies outside the buffer")
    }

    /// A mutable view of a range, or `None` if it is out of bounds.
    pub fn try_slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> Option<CudaViewMut<'_, T>> {
        self.note_use();
        self.tracked_mut().try_slice_mut(bounds)
    }

    /// Mutable views of the elements before `mid` and of the rest.
    ///
    /// # Panics
    /// If `mid` is beyond the end.
    #[track_caller]
    pub fn split_at_mut(&mut self, mid: usize) -> (CudaViewMut<'_, T>, CudaViewMut<'_, T>) {
        self.try_split_at_mut(mid)
            .expect("the split lies outside the buffer")
    }

    /// Mutable views of the elements before `mid` and of the rest, or `None` if it is beyond the end.
    pub fn try_split_at_mut(
        &mut self,
        mid: usize,
    ) -> Option<(CudaViewMut<'_, T>, CudaViewMut<'_, T>)> {
        self.note_use();
        self.tracked_mut().try_split_at_mut(mid)
    }
}

/// For views, and for functions that take `&CudaSlice<T>`.
///
/// `buffer.clone()` therefore gives a `CudaSlice` that cudarc allocates, outside any pool or cache.
impl<T> Deref for Buffer<T, Cuda> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        self.note_use();
        self.tracked_for_read()
    }
}

impl<T> DeviceSlice<T> for Buffer<T, Cuda> {
    fn len(&self) -> usize {
        Buffer::len(self)
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.backend().stream
    }
}

impl<T> DevicePtr<T> for Buffer<T, Cuda> {
    #[inline]
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        // Even on its own stream: another borrower could make the slice before this read is queued.
        if self.use_untracked(false) {
            return (self.address(), SyncOnDrop::Record(None));
        }
        let (address, read) = self.tracked().device_ptr(stream);
        self.follow_last_read(&read);
        (address, read)
    }
}

impl<T> DevicePtrMut<T> for Buffer<T, Cuda> {
    #[inline]
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        if self.use_untracked(*stream == *self.backend().stream) {
            return (self.address(), SyncOnDrop::Record(None));
        }
        self.tracked_mut().device_ptr_mut(stream)
    }
}

// SAFETY: the argument is the device address, borrowed for the launch and ordered as a slice's is.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b Buffer<T, Cuda>> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, buffer: &'b Buffer<T, Cuda>) -> &mut Self {
        if buffer.use_untracked(false) {
            return self.arg(&buffer.block.loan.address);
        }
        self.arg(buffer.tracked_for_read())
    }
}

// SAFETY: as above.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut Buffer<T, Cuda>> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, buffer: &'b mut Buffer<T, Cuda>) -> &mut Self {
        if buffer.use_untracked(false) {
            return self.arg(&buffer.block.loan.address);
        }
        self.arg(buffer.tracked_mut())
    }
}

impl Device for Cuda {
    type Uses<T> = Uses<T>;

    fn place(&self) -> Place {
        Place::device(self.stream.context().ordinal() as Ordinal)
    }

    #[inline(always)]
    fn empty(&self) -> RawBuffer<Self> {
        RawBuffer::new(Loan::new(Request::new(0), 0, 0), Arc::new(self.clone()))
    }

    #[inline]
    fn capturing(&self) -> bool {
        let stream = self.stream.cu_stream();
        // The default stream cannot be captured.
        !stream.is_null()
            // SAFETY: the stream is alive.
            && unsafe { result::stream::is_capturing(stream) }
                .or_else(|_| self.keeping_errors(|| self.stream.capture_status()))
                .is_ok_and(|status| status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    fn check_reuse(&self) -> Result<(), Error> {
        if self.stream.cu_stream().addr() != PER_THREAD_STREAM {
            return Ok(());
        }
        Err(Error::Unsupported {
            reason: "the per-thread stream is another stream on each thread, so it cannot order \
                     the reuse of blocks; use `default_stream` or `new_stream`",
        })
    }

    fn fill(&self, loan: &mut Loan, byte: u8) -> Result<(), Error> {
        loan.captured |= self.capturing();
        self.set_bytes(loan.address, loan.bytes, byte)
    }

    fn zero<T: Pod>(buffer: &mut Buffer<T, Self>) -> Result<(), Error> {
        let (cuda, bytes) = (buffer.backend().clone(), buffer.size().get());
        let (address, _written) = buffer.device_ptr_mut(&cuda.stream);
        cuda.set_bytes(address, bytes, 0)
    }

    fn write<T: Pod>(buffer: &mut Buffer<T, Self>, values: Fitting<&[T]>) -> Result<(), Error> {
        let Fitting(values) = values;
        // The graph would keep the address of `values`, and read it at each launch.
        buffer
            .backend()
            .check_not_capturing("write to a buffer from the host")?;
        if size_of_val(values) != 0 {
            let stream = buffer.backend().stream.clone();
            stream.context().bind_to_thread()?;
            let (address, _written) = buffer.device_ptr_mut(&stream);
            // SAFETY: the lengths agree, and `values` is read before it is released: the driver stages
            // pageable memory before it returns, and any other copy is waited for.
            unsafe { result::memcpy_htod_async(address, values, stream.cu_stream()) }?;
            if !is_pageable(values) {
                // SAFETY: the stream is alive, and its context is current.
                beside_captures(|| unsafe { result::stream::synchronize(stream.cu_stream()) })?;
            }
        }
        Ok(())
    }

    fn read<T: Pod>(buffer: &Buffer<T, Self>, values: Fitting<&mut [T]>) -> Result<(), Error> {
        let (cuda, Fitting(values)) = (buffer.backend(), values);
        cuda.check_not_capturing("read a buffer back")?;
        if size_of_val(values) != 0 {
            cuda.stream.context().bind_to_thread()?;
            let (address, _read) = buffer.device_ptr(&cuda.stream);
            // SAFETY: the lengths agree, and the copy ends before `values` is released.
            unsafe { result::memcpy_dtoh_async(values, address, cuda.stream.cu_stream()) }?;
            cuda.stream.synchronize()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn release<T>(uses: &mut Uses<T>, block: &mut RawBuffer<Self>) {
        block.loan.captured |= *uses.captured.get_mut();
        if let Some(slice) = uses.slice.take() {
            block.loan.captured = dissolve(*slice, block.backend(), block.loan.captured);
        }
    }
}

/// Whether the driver says that it has neither pinned nor allocated this memory.
fn is_pageable<T>(values: &[T]) -> bool {
    let mut attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    let mut memory_type = 0u32;
    let mut answer = (&raw mut memory_type).cast();
    let address = values.as_ptr().addr() as u64;
    // SAFETY: there is one attribute, whose value is an unsigned integer.
    let status = unsafe { sys::cuPointerGetAttributes(1, &mut attribute, &mut answer, address) };
    status.result().is_ok() && memory_type == 0
}
