//! The one trait that back ends and adaptors share.

use std::any::type_name;

use super::buffer::Device;
use super::raw::{ALIGNMENT, LARGEST, RawBuffer, Request, Sealed};
use super::reuse::Reuse;
use super::{Buffer, Error, Pitched, Pod, pitched};
use crate::model::{DeviceMemory, Refusal, Size};
use crate::sources::allocators;

/// A source of typed buffers. Every buffer starts at a multiple of 256 bytes.
///
/// Allocators are handles: a clone shares its memory with the original, on any thread, and a
/// buffer may outlive them all. The trait is sealed.
pub trait Allocator: Sealed + Send + Sync {
    /// Where the memory lives.
    type Backend: Backend;

    /// The back end at the bottom of this stack of adaptors.
    fn backend(&self) -> &Self::Backend;

    #[doc(hidden)]
    fn take_block(&self, request: Request) -> Result<RawBuffer<Self::Backend>, Error>;

    #[doc(hidden)]
    fn reuse(&self) -> Result<Reuse, Error>;

    /// A buffer of `len` elements with unspecified contents: write it before you read it.
    #[inline(always)]
    #[track_caller]
    fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T, Self::Backend>, Error>
    where
        Self: Sized,
    {
        const {
            assert!(
                align_of::<T>() as u64 <= ALIGNMENT,
                "buffers are aligned to 256 bytes, and this element type needs more"
            );
        }
        let block = match (len as u64).checked_mul(size_of::<T>() as u64) {
            Some(0) => self.backend().empty(),
            Some(bytes @ ..=LARGEST) => match self.take_block(Request::new(bytes)) {
                Ok(block) => block,
                Err(error) => return Err(for_user(error, self.backend(), Size::bytes(bytes))),
            },
            _ => return Err(Error::overflow(len, type_name::<T>())),
        };
        Ok(Buffer::new(block, len))
    }

    /// A buffer of `len` zeros.
    #[track_caller]
    fn alloc_zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T, Self::Backend>, Error>
    where
        Self: Sized,
    {
        let mut buffer = self.alloc(len)?;
        if !buffer.block.zeroed {
            buffer.zero()?;
        }
        Ok(buffer)
    }

    /// A buffer that holds a copy of `values`.
    #[track_caller]
    fn alloc_from<T: Pod>(&self, values: &[T]) -> Result<Buffer<T, Self::Backend>, Error>
    where
        Self: Sized,
    {
        let mut buffer = self.alloc(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// A matrix with unspecified contents, in which each row starts at a multiple of 256 bytes.
    #[track_caller]
    fn alloc_pitched<T: Pod>(
        &self,
        rows: usize,
        columns: usize,
    ) -> Result<Pitched<T, Self::Backend>, Error>
    where
        Self: Sized,
    {
        let (pitch, len) = pitched::layout::<T>(rows, columns)
            .ok_or_else(|| Error::overflow(format!("{rows} × {columns}"), type_name::<T>()))?;
        Ok(Pitched {
            buffer: self.alloc(len)?,
            rows,
            columns,
            pitch,
        })
    }
}

/// An allocator that takes memory from the system: [`Host`](super::Host) or `Cuda`.
pub trait Backend: Allocator<Backend = Self> + Device + Clone + 'static {
    /// The device's own statistics, which count every process.
    fn device_memory(&self) -> Result<DeviceMemory, Error>;
}

/// Marks the point where an error leaves the allocators, so that no adaptor can recover from it any
/// more. A shortage takes the size that the user asked for, and a guard explains it.
#[cold]
#[inline(never)]
pub(super) fn for_user(mut error: Error, backend: &impl Backend, size: Size) -> Error {
    let refusal = match error {
        Error::CapReached { in_use, cap, .. } => Some(Refusal::Cap { in_use, cap }),
        Error::Fragmented { free, largest, .. } => Some(Refusal::Fragmented { free, largest }),
        _ => None,
    };
    if let Error::CapReached { requested, .. }
    | Error::Fragmented { requested, .. }
    | Error::DeviceFull { requested, .. } = &mut error
    {
        *requested = size;
        let memory = || backend.device_memory().ok();
        allocators::failed(backend.place(), size, refusal, &memory);
    }
    error
}

/// The error for a request that the back end itself could not meet.
pub(super) fn device_full(backend: &impl Backend, requested: Size) -> Error {
    Error::DeviceFull {
        place: backend.place(),
        requested,
        memory: backend.device_memory().ok(),
    }
}

macro_rules! forward {
    ($($pointer:ty),*) => {$(
        impl<A: Allocator + ?Sized> Sealed for $pointer {}

        impl<A: Allocator + ?Sized> Allocator for $pointer {
            type Backend = A::Backend;

            fn backend(&self) -> &A::Backend {
                (**self).backend()
            }

            #[inline(always)]
            fn take_block(&self, request: Request) -> Result<RawBuffer<A::Backend>, Error> {
                (**self).take_block(request)
            }

            fn reuse(&self) -> Result<Reuse, Error> {
                (**self).reuse()
            }
        }
    )*};
}

forward!(&A, Box<A>, std::sync::Arc<A>);
