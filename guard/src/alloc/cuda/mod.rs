//! The back end over the CUDA driver.
//!
//! A block belongs to the back end's stream whenever no buffer holds it: whatever was queued on the
//! block comes before later work on that stream. `buffer.rs` keeps to that on other streams.

mod budget;
mod buffer;
mod driver;
mod room;

use std::sync::Arc;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

pub use self::budget::{Budget, DriverPool};
pub use self::driver::Cuda;
use super::allocator::device_full;
use super::buffer::Device;
use super::raw::{Loan, Owner, RawBuffer, Request, Sealed};
use super::reuse::Reuse;
use super::{Allocator, Backend, DeviceMemory, Error};
use crate::model::Size;
use crate::sources::allocators;

impl Sealed for Cuda {}

impl Cuda {
    /// Fails if a large request would make the driver's pool take the whole device and still not be met.
    fn check_room(&self, request: Request) -> Result<(), DriverError> {
        let size = request.size();
        // A captured request takes no memory yet, and a cap stops the pool without the loss of its reserve.
        if size <= room::UNCHECKED
            || !self.is_stream_ordered(request.region)
            || self.capturing()
            || budget::explain_refusal(self, size).is_some()
        {
            return Ok(());
        }
        let (context, mut pool) = (self.stream.context(), std::ptr::null_mut());
        context.bind_to_thread()?;
        // SAFETY: it writes to a local.
        unsafe { sys::cuDeviceGetMemPool(&mut pool, context.cu_device()) }.result()?;
        room::check(pool, size)
    }
}

impl Allocator for Cuda {
    type Backend = Self;

    fn backend(&self) -> &Self {
        self
    }

    fn take_block(&self, request: Request) -> Result<RawBuffer<Self>, Error> {
        let (place, requested) = (self.place(), request.size());
        if request.guarded {
            allocators::admit(place, requested);
        }
        let allocate = || {
            self.check_room(request)
                .and_then(|()| self.allocate(request))
        };
        let address = allocators::fresh(place, requested, allocate, |&at| at);
        let address = address.map_err(|error| match error {
            DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                let is_budgeted = self.is_stream_ordered(request.region);
                let refusal = is_budgeted.then(|| budget::explain_refusal(self, requested));
                refusal
                    .flatten()
                    .unwrap_or_else(|| device_full(self, requested))
            }
            error => error.into(),
        })?;
        let loan = Loan::new(request, address, 0);
        Ok(RawBuffer::new(loan, Arc::new(self.clone())))
    }

    fn reuse(&self) -> Result<Reuse, Error> {
        Reuse::from_environment()
    }
}

impl Owner<Self> for Cuda {
    fn backend(&self) -> &Self {
        self
    }

    fn give(&self, loan: Loan) {
        allocators::freeing(self.place(), loan.address);
        self.keeping_errors(|| self.stream.context().record_err(self.free(loan)));
    }
}

impl Backend for Cuda {
    fn device_memory(&self) -> Result<DeviceMemory, Error> {
        let (free, total) = self.keeping_errors(|| self.stream.context().mem_get_info())?;
        Ok(DeviceMemory {
            free: Size::bytes(free as u64),
            total: Size::bytes(total as u64),
        })
    }
}
