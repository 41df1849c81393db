//! The owning, typed buffer that every allocator returns, and what it needs of a back end.

use std::fmt;
use std::marker::PhantomData;

use super::raw::{Loan, RawBuffer};
use super::{Error, Pod};
use crate::model::{Place, Size};

/// A slice that is as long as the buffer that it is copied to or from.
///
/// Code outside can call a back end's methods, and must not be able to make one:
///
/// ```compile_fail,E0308
/// use gpu_guard::alloc::{Backend, Buffer};
///
/// fn overrun<B: Backend>(buffer: &mut Buffer<u8, B>) {
///     B::write(buffer, &[0; 4096][..]);
/// }
/// ```
pub struct Fitting<S>(pub(super) S);

/// What buffers and adaptors need of a back end.
pub trait Device: Sized {
    /// What a buffer keeps to order its uses.
    type Uses<T>: Default + Send + Sync;

    fn place(&self) -> Place;

    /// A block of no bytes. It is never given back.
    fn empty(&self) -> RawBuffer<Self>;

    /// Whether work is being recorded into a graph instead of run.
    fn capturing(&self) -> bool;

    /// Fails during a capture, which `action` would break.
    fn check_not_capturing(&self, action: &'static str) -> Result<(), Error> {
        match self.capturing() {
            true => Err(Error::Capturing { action }),
            false => Ok(()),
        }
    }

    /// Fails if a freed block cannot be handed out again safely.
    fn check_reuse(&self) -> Result<(), Error>;

    /// Sets every byte of a block that is not yet in a buffer.
    fn fill(&self, loan: &mut Loan, byte: u8) -> Result<(), Error>;

    fn zero<T: Pod>(buffer: &mut Buffer<T, Self>) -> Result<(), Error>;

    fn write<T: Pod>(buffer: &mut Buffer<T, Self>, values: Fitting<&[T]>) -> Result<(), Error>;

    fn read<T: Pod>(buffer: &Buffer<T, Self>, values: Fitting<&mut [T]>) -> Result<(), Error>;

    /// Makes a dropped buffer's block fit to give back.
    fn release<T>(uses: &mut Self::Uses<T>, block: &mut RawBuffer<Self>);
}

/// `len` elements in a back end's memory. Dropping it returns the memory to its allocator.
///
/// On [`Host`](super::Host) it dereferences to `[T]`. On `Cuda` it dereferences to a `CudaSlice`
/// and goes wherever one does: into kernel launches, copies and cuBLAS, on any stream.
pub struct Buffer<T, B: Device> {
    pub(super) block: RawBuffer<B>,
    pub(super) uses: B::Uses<T>,
    len: usize,
    element: PhantomData<T>,
}

impl<T, B: Device> Buffer<T, B> {
    #[inline(always)]
    pub(super) fn new(block: RawBuffer<B>, len: usize) -> Self {
        Self {
            block,
            uses: Default::default(),
            len,
            element: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of the elements together.
    pub fn size(&self) -> Size {
        Size::bytes(self.block.loan.bytes)
    }

    /// Where the buffer starts, to tell buffers apart. For a pointer to hand to CUDA, use cudarc's
    /// `DevicePtr`, which orders the access.
    pub fn address(&self) -> u64 {
        self.block.loan.address
    }

    /// The back end whose memory this is.
    pub fn backend(&self) -> &B {
        self.block.backend()
    }

    fn check_len(&self, slice: usize) -> Result<(), Error> {
        match self.len {
            buffer if buffer == slice => Ok(()),
            buffer => Err(Error::LengthMismatch { buffer, slice }),
        }
    }
}

impl<T: Pod, B: Device> Buffer<T, B> {
    /// Sets every element to zero.
    pub fn zero(&mut self) -> Result<(), Error> {
        B::zero(self)
    }

    /// Copies in `values`, which must be as long as the buffer. From pinned memory, it waits for
    /// the device. It fails while the stream is being captured.
    pub fn write(&mut self, values: &[T]) -> Result<(), Error> {
        self.check_len(values.len())?;
        B::write(self, Fitting(values))
    }

    /// Copies out to `values`, which must be as long as the buffer. It waits for the device.
    pub fn read(&self, values: &mut [T]) -> Result<(), Error> {
        self.check_len(values.len())?;
        B::read(self, Fitting(values))
    }

    /// Copies out to a new vector. It waits for the device.
    pub fn to_host(&self) -> Result<Vec<T>, Error> {
        let mut values = vec![T::zeroed(); self.len];
        self.read(&mut values)?;
        Ok(values)
    }
}

impl<T, B: Device> Drop for Buffer<T, B> {
    #[inline(always)]
    fn drop(&mut self) {
        B::release(&mut self.uses, &mut self.block);
    }
}

impl<T, B: Device> fmt::Debug for Buffer<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("place", &format_args!("{}", self.backend().place()))
            .field("address", &format_args!("{:#x}", self.address()))
            .field("len", &self.len)
            .finish()
    }
}
