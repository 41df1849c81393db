//! The back end's handle, and its calls of the driver.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use cudarc::driver::{CudaStream, DriverError, result};

use crate::alloc::Error;
use crate::alloc::buffer::Device;
use crate::alloc::raw::{Loan, Request};
use crate::sources::allocators;

/// Device memory, allocated and freed in the order of one stream, as cudarc does it. It needs the `cuda` feature.
#[derive(Clone, Debug)]
pub struct Cuda {
    pub(super) stream: Arc<CudaStream>,
}

impl Cuda {
    /// A back end on the device of `stream`.
    pub fn new(stream: Arc<CudaStream>) -> Self {
        let cuda = Self { stream };
        allocators::announce(cuda.place());
        cuda
    }

    /// The stream that orders allocations, frees and the buffers' own copies.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// A pool's regions bypass the driver's pool, which would keep them after a trim.
    pub(super) fn is_stream_ordered(&self, region: bool) -> bool {
        !region && self.stream.context().has_async_alloc()
    }

    pub(super) fn allocate(&self, request: Request) -> Result<u64, DriverError> {
        self.stream.context().bind_to_thread()?;
        let bytes = request.bytes as usize;
        if self.is_stream_ordered(request.region) {
            // SAFETY: the stream is alive, and buffers order their uses after it.
            unsafe { result::malloc_async(self.stream.cu_stream(), bytes) }
        } else {
            // SAFETY: the context is current, and any bytes are valid `Pod` values.
            beside_captures(|| unsafe { result::malloc_sync(bytes) })
        }
    }

    pub(super) fn free(&self, loan: Loan) -> Result<(), DriverError> {
        self.stream.context().bind_to_thread()?;
        if self.is_stream_ordered(loan.region) {
            // SAFETY: `allocate` made the block, and all its uses are ordered before the stream.
            return unsafe { result::free_async(loan.address, self.stream.cu_stream()) };
        }
        if self.capturing() {
            // Waiting would break the capture, and the graph may use the block: it has to stay.
            return Ok(());
        }
        beside_captures(|| {
            self.stream.synchronize()?;
            // SAFETY: `allocate` made the block, and all its uses have finished.
            unsafe { result::free_sync(loan.address) }
        })
    }

    /// cudarc keeps an error from a destructor for its next call to return. This runs `work` without
    /// tripping over that error or losing it.
    pub(super) fn keeping_errors<R>(&self, work: impl FnOnce() -> R) -> R {
        let context = self.stream.context();
        let earlier = context.check_err();
        let result = work();
        context.record_err(earlier);
        result
    }

    pub(super) fn set_bytes(&self, address: u64, bytes: u64, byte: u8) -> Result<(), Error> {
        if bytes != 0 {
            self.stream.context().bind_to_thread()?;
            let stream = self.stream.cu_stream();
            // SAFETY: callers pass a block that they have to themselves, ordered on this stream.
            unsafe { result::memset_d8_async(address, byte, bytes as usize, stream) }?;
        }
        Ok(())
    }
}

/// Runs driver calls that would otherwise invalidate a capture on some other stream.
pub(super) fn beside_captures<R>(
    calls: impl FnOnce() -> Result<R, DriverError>,
) -> Result<R, DriverError> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps the thread's mode with a local.
    let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result();
    swap()?;
    let result = calls();
    swap().and(result)
}
