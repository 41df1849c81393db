//! A budget on the driver's own pool, which unmodified cudarc and candle allocate from.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUmemoryPool, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};

use super::{Cuda, room};
use crate::alloc::allocator::{device_full, for_user};
use crate::alloc::amount::Limits;
use crate::alloc::buffer::Device;
use crate::alloc::raw::lock;
use crate::alloc::reuse::Reuse;
use crate::alloc::{Amount, Error, Level};
use crate::model::Size;

/// The driver's pool grows in steps of this size, and rounds its limit up to one.
const CHUNK: u64 = 32 << 20;

const FREED_MEMORY_KEPT: Attribute = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;

/// The first driver that can cap a pool.
const CUDA_12_2: i32 = 12020;

/// The budgets in force, one for each device. This keeps their pools and contexts alive.
static APPLIED: Mutex<Vec<DriverPool>> = Mutex::new(Vec::new());

/// A memory budget for code that allocates through cudarc, as candle does, with no change to it.
///
/// It preallocates, caps, and keeps freed memory in the driver's stream-ordered pool. It covers
/// allocations made after it is applied, and not `cuMemAlloc`, which libraries and a
/// [`Pool`](crate::alloc::Pool) use.
///
/// It needs the `cuda` feature.
///
/// ```no_run
/// use gpu_guard::{Size, alloc::Budget};
///
/// let context = cudarc::driver::CudaContext::new(0)?;
/// Budget::new().preallocate(Size::gib(1)).cap(0.5).apply(&context)?;
/// # Ok::<(), gpu_guard::alloc::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Budget {
    limits: Limits,
}

impl Budget {
    /// A budget that only keeps freed memory, instead of returning it at each synchronisation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reserves this much at once. A fraction is clipped to 0.95.
    pub fn preallocate(mut self, amount: impl Into<Amount>) -> Self {
        self.limits.start = Some(amount.into());
        self
    }

    /// Allocations beyond this, rounded down to 32 MiB, fail as out of memory. It needs a driver
    /// for CUDA 12.2 or later.
    pub fn cap(mut self, amount: impl Into<Amount>) -> Self {
        self.limits.cap = Some(amount.into());
        self
    }

    /// Puts the budget in force on the context's device, until the process ends or another budget
    /// replaces it. After an error, the earlier budget, if any, stays in force.
    pub fn apply(self, context: &Arc<CudaContext>) -> Result<DriverPool, Error> {
        if !context.has_async_alloc() {
            return Err(Error::Unsupported {
                reason: "this device has no stream-ordered pool to budget; use a `Pool`",
            });
        }
        let cuda = Cuda {
            stream: context.default_stream(),
        };
        let (start, cap) = self.limits.resolve(&cuda)?;
        let cap = cap.map(enforceable).transpose()?;
        let mut applied = lock(&APPLIED);
        let pool = DriverPool::create(cuda, cap)?;
        if !Reuse::from_environment()?.is_off() {
            pool.set(FREED_MEMORY_KEPT, u64::MAX)?;
            pool.fill(cap.map_or(start, |cap| start.min(cap)))?;
        }
        // SAFETY: the pool is on this device, and `APPLIED` keeps it alive.
        unsafe { sys::cuDeviceSetMemPool(context.cu_device(), pool.0.handle) }.result()?;
        let is_replaced = |other: &mut DriverPool| other.0.cuda.place() == pool.0.cuda.place();
        let replaced = applied.extract_if(.., is_replaced).next();
        applied.push(pool.clone());
        if let Some(replaced) = replaced {
            replaced.set(FREED_MEMORY_KEPT, 0)?;
            replaced.trim()?;
        }
        Ok(pool)
    }
}

fn enforceable(cap: Size) -> Result<Size, Error> {
    let mut version = 0;
    // SAFETY: it writes to a local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    if version < CUDA_12_2 {
        return Err(Error::Unsupported {
            reason: "a budget's cap needs a driver for CUDA 12.2 or later; update it, or use a `Pool`",
        });
    }
    let reason = "the driver's pool takes at least 32 MiB";
    match cap.get() - cap.get() % CHUNK {
        0 => Err(Error::invalid("cap", cap, reason)),
        bytes => Ok(Size::bytes(bytes)),
    }
}

/// `CapReached`, if a budget is why the driver refused `requested` more bytes.
pub(super) fn explain_refusal(cuda: &Cuda, requested: Size) -> Option<Error> {
    let applied = lock(&APPLIED);
    let pool = applied.iter().find(|p| p.0.cuda.place() == cuda.place())?;
    let (cap, in_use) = (pool.cap()?, pool.in_use().ok()?.current);
    (in_use + requested > cap).then(|| Error::CapReached {
        place: cuda.place(),
        requested,
        in_use,
        cap,
    })
}

/// The driver's pool under a [`Budget`], to read its statistics. Dropping this changes nothing. It needs the
/// `cuda` feature.
#[derive(Clone, Debug)]
pub struct DriverPool(Arc<OwnedPool>);

#[derive(Debug)]
struct OwnedPool {
    handle: CUmemoryPool,
    cuda: Cuda,
    cap: Option<Size>,
}

// SAFETY: the driver's pool calls may be made from any thread.
unsafe impl Send for OwnedPool {}
// SAFETY: as above.
unsafe impl Sync for OwnedPool {}

impl Drop for OwnedPool {
    fn drop(&mut self) {
        // SAFETY: this is the last use. The driver keeps the pool until its blocks are freed.
        let destroyed = unsafe { sys::cuMemPoolDestroy(self.handle) }.result();
        self.cuda.stream.context().record_err(destroyed);
    }
}

/// `CUmemPoolProps`, whose fields cudarc names differently for each CUDA version.
#[repr(C)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    device: i32,
    security_attributes: *mut c_void,
    max_size: usize,
    reserved: [u8; 56],
}

const _: () = assert!(size_of::<Properties>() == size_of::<sys::CUmemPoolProps>());

impl DriverPool {
    /// The cap that the driver enforces.
    pub fn cap(&self) -> Option<Size> {
        self.0.cap
    }

    /// The bytes of live allocations.
    pub fn in_use(&self) -> Result<Level, Error> {
        self.level(
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
        )
    }

    /// The bytes that the pool takes up on the device.
    pub fn held(&self) -> Result<Level, Error> {
        self.level(
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
        )
    }

    /// Waits for the device, and returns the pool's unused memory to it.
    pub fn trim(&self) -> Result<(), Error> {
        self.0.cuda.stream.context().synchronize()?;
        // SAFETY: the pool is alive.
        Ok(unsafe { sys::cuMemPoolTrimTo(self.0.handle, 0) }.result()?)
    }

    fn create(cuda: Cuda, cap: Option<Size>) -> Result<Self, Error> {
        let context = cuda.stream.context();
        context.bind_to_thread()?;
        let properties = Properties {
            allocation_type: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as u32,
            handle_types: 0,
            location_type: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32,
            device: context.cu_device(),
            security_attributes: ptr::null_mut(),
            // The driver refuses a limit far above the device's size, where none is needed.
            max_size: match cap {
                Some(cap) if cap.get() < context.total_mem()? as u64 => cap.get() as usize,
                _ => 0,
            },
            reserved: [0; 56],
        };
        let mut handle = ptr::null_mut();
        // SAFETY: `Properties` has the layout of `CUmemPoolProps`.
        unsafe { sys::cuMemPoolCreate(&mut handle, (&raw const properties).cast()) }.result()?;
        Ok(Self(Arc::new(OwnedPool { handle, cuda, cap })))
    }

    fn set(&self, attribute: Attribute, mut bytes: u64) -> Result<(), DriverError> {
        // SAFETY: the pool is alive, and the attributes that are set are `u64`s.
        unsafe { sys::cuMemPoolSetAttribute(self.0.handle, attribute, (&raw mut bytes).cast()) }
            .result()
    }

    fn fill(&self, size: Size) -> Result<(), Error> {
        if size == Size::ZERO {
            return Ok(());
        }
        let cuda = &self.0.cuda;
        let (stream, bytes) = (cuda.stream.cu_stream(), size.get() as usize);
        let explain = |error| match error {
            DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                for_user(device_full(cuda, size), cuda, size)
            }
            other => other.into(),
        };
        room::check(self.0.handle, size).map_err(explain)?;
        let mut address = 0;
        // SAFETY: the pool is alive, and it writes to a local.
        let status =
            unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.0.handle, stream) };
        status.result().map_err(explain)?;
        // SAFETY: the block was just allocated on this stream, and nothing uses it.
        unsafe { result::free_async(address, stream) }?;
        cuda.stream.synchronize()?;
        // Zero resets the peak.
        Ok(self.set(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0)?)
    }

    fn level(&self, current: Attribute, peak: Attribute) -> Result<Level, Error> {
        Ok(Level {
            current: room::read(self.0.handle, current)?,
            peak: room::read(self.0.handle, peak)?,
        })
    }
}
