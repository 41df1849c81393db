//! The few queries that the guard makes of the CUDA driver. None creates a context or synchronises.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::Library;

use self::array::{Descriptor, MOST_LEVELS};
use crate::model::{DeviceMemory, Memory, Ordinal, Place, Size};

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const OUT_OF_MEMORY: Self = Self(2);
}

/// A context, stream or pool.
pub(crate) type Handle = *mut c_void;

/// A `CUmemPool_attribute` that is a number of bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Counter {
    Reserved = 5,
    Used = 7,
    UsedHigh = 8,
}

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        /// The driver. A function that it is too old to have is `None`.
        #[cfg_attr(not(feature = "system"), allow(dead_code))]
        pub(crate) struct Driver {
            _library: Library,
            devices: OnceLock<Ordinal>,
            is_in_use: AtomicBool,
            $($field: Option<unsafe extern "system" fn($($argument),*) -> Status>,)*
        }

        impl Driver {
            fn bind(library: Library) -> Self {
                let (devices, is_in_use) = Default::default();
                // SAFETY: the signatures are those of `cuda.h`, and the library stays loaded.
                unsafe { Self { $($field: library.get($symbol).ok().map(|symbol| *symbol),)* devices, is_in_use, _library: library } }
            }
        }
    };
}

functions! {
    version = "cuDriverGetVersion"(*mut c_int);
    device_count = "cuDeviceGetCount"(*mut c_int);
    primary_state = "cuDevicePrimaryCtxGetState"(c_int, *mut c_uint, *mut c_int);
    current_device = "cuCtxGetDevice"(*mut c_int);
    current_pool = "cuDeviceGetMemPool"(*mut Handle, c_int);
    default_pool = "cuDeviceGetDefaultMemPool"(*mut Handle, c_int);
    pool_attribute = "cuMemPoolGetAttribute"(Handle, Counter, *mut u64);
    pointer_attributes = "cuPointerGetAttributes"(c_uint, *const c_int, *const *mut c_void, u64);
    is_capturing = "cuStreamIsCapturing"(Handle, *mut c_int);
    stream_context = "cuStreamGetCtx"(Handle, *mut Handle);
    array_descriptor = "cuArray3DGetDescriptor_v2"(*mut Descriptor, Handle);
    mipmap_level = "cuMipmappedArrayGetLevel"(*mut Handle, Handle, c_uint);
    device_uuid = "cuDeviceGetUuid"(*mut [u8; 16], c_int);
    memory = "cuMemGetInfo_v2"(*mut usize, *mut usize);
    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(*mut c_int);
    init = "cuInit"(c_uint);
    error_name = "cuGetErrorName"(Status, *mut *const std::ffi::c_char);
    retain_primary = "cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
    release_primary = "cuDevicePrimaryCtxRelease_v2"(c_int);
    push_context = "cuCtxPushCurrent_v2"(Handle);
    pop_context = "cuCtxPopCurrent_v2"(*mut Handle);
}

/// Calls a driver function whose pointer arguments are live locals, and says whether it succeeded.
macro_rules! call {
    ($function:expr, $($argument:expr),*) => {
        // SAFETY: each pointer is to a live value of the type that the function writes, and each
        // handle came from the driver.
        $function.is_some_and(|function| unsafe { function($($argument),*) } == Status::SUCCESS)
    };
}

pub(crate) mod array;
#[cfg(feature = "enabled")]
pub(crate) mod helper;
#[cfg(feature = "system")]
mod probe;

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// The driver, if [`load`] has found one.
#[inline]
pub(crate) fn loaded() -> Option<&'static Driver> {
    DRIVER.get()
}

/// The driver, if this machine has one.
pub(crate) fn load() -> Option<&'static Driver> {
    let name = if cfg!(windows) {
        "nvcuda.dll"
    } else {
        "libcuda.so.1"
    };
    loaded().or_else(|| {
        // SAFETY: loading the driver runs only its own initialisers.
        let library = unsafe { Library::new(name) }.ok()?;
        Some(DRIVER.get_or_init(|| Driver::bind(library)))
    })
}

impl Driver {
    /// The newest version of CUDA that the driver supports, with 12.4 as 12040.
    pub fn version(&self) -> Option<u32> {
        let mut version = 0;
        call!(self.version, &mut version).then(|| version.unsigned_abs())
    }

    pub fn major_version(&self) -> Option<u32> {
        Some(self.version()? / 1000)
    }

    /// Zero until the program has initialised CUDA.
    #[inline]
    pub fn device_count(&self) -> Ordinal {
        let count = || {
            self.count_devices()
                .map(|it| self.devices.get_or_init(|| it))
        };
        self.devices.get().or_else(count).map_or(0, |&count| count)
    }

    /// Unlike [`Self::device_count`], this calls the driver every time.
    pub fn count_devices(&self) -> Option<Ordinal> {
        let mut count = 0;
        let is_known = call!(self.device_count, &mut count) && count > 0;
        count.try_into().ok().filter(|_| is_known)
    }

    /// This never calls the driver.
    #[inline]
    pub fn is_known_to_have_one_device(&self) -> bool {
        self.devices.get() == Some(&1)
    }

    /// Whether the program is known to use CUDA. A driver that it never calls is nothing to watch.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    /// Writes only once, so that threads can share the cache line.
    #[inline]
    pub fn note_use(&self) {
        if !self.is_in_use() {
            self.is_in_use.store(true, Relaxed);
        }
    }

    /// Notes a use if the program has a context.
    pub fn look_for_use(&self) {
        if !self.is_in_use() && self.devices_in_use().next().is_some() {
            self.note_use();
        }
    }

    /// The device of this thread's context.
    pub fn current_device(&self) -> Option<Ordinal> {
        let mut device = 0;
        call!(self.current_device, &mut device).then(|| device.try_into().ok())?
    }

    /// A device's identity, as NVML spells it. Under MIG it is that of the whole card.
    pub fn uuid(&self, device: Ordinal) -> Option<String> {
        let mut bytes = [0; 16];
        call!(self.device_uuid, &mut bytes, device.into()).then(|| {
            let hex = format!("{:032x}", u128::from_be_bytes(bytes));
            let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
            format!("GPU-{}", groups.join("-"))
        })
    }

    /// The free and the total memory of the device of this thread's context.
    pub fn memory(&self) -> Option<DeviceMemory> {
        let (mut free, mut total) = (0, 0);
        let known = self.outside_capture(|| call!(self.memory, &mut free, &mut total));
        let [free, total] = [free, total].map(|bytes| Size::bytes(bytes as u64));
        known.then_some(DeviceMemory { free, total })
    }

    /// The devices on which the program has a context.
    pub fn devices_in_use(&self) -> impl Iterator<Item = Ordinal> {
        (0..self.device_count()).filter(|&device| {
            let (mut flags, mut active) = (0, 0);
            (call!(self.primary_state, device.into(), &mut flags, &mut active) && active != 0)
                || self.current_device() == Some(device)
        })
    }

    /// The pool that `cuMemAllocAsync` uses on a device, and the default pool if that is another.
    fn pools(&self, device: Ordinal) -> impl Iterator<Item = Handle> {
        let [current, default] = [self.current_pool, self.default_pool].map(|function| {
            let mut pool = null_mut();
            call!(function, &mut pool, device.into()).then_some(pool)
        });
        current
            .into_iter()
            .chain(default.filter(|_| default != current))
    }

    /// Counters summed over a device's pools, or `None` if it has none.
    pub fn read<const N: usize>(
        &self,
        device: Ordinal,
        counters: [Counter; N],
    ) -> Option<[Size; N]> {
        self.outside_capture(|| {
            self.pools(device).fold(None, |sums, pool| {
                let mut sums = sums.unwrap_or([Size::ZERO; N]);
                for (sum, counter) in sums.iter_mut().zip(counters) {
                    let mut bytes = 0;
                    let _ = call!(self.pool_attribute, pool, counter, &mut bytes);
                    *sum += Size::bytes(bytes);
                }
                Some(sums)
            })
        })
    }

    /// Runs queries in the relaxed capture mode, in which they cannot invalidate a capture.
    fn outside_capture<R>(&self, queries: impl FnOnce() -> R) -> R {
        const RELAXED: c_int = 2;
        let mut mode = RELAXED;
        let exchanged = call!(self.exchange_capture_mode, &mut mode);
        let result = queries();
        if exchanged {
            let _ = call!(self.exchange_capture_mode, &mut mode);
        }
        result
    }

    fn in_context<R>(&self, context: Handle, query: impl FnOnce(&Self) -> R) -> R {
        let is_pushed = !context.is_null() && call!(self.push_context, context);
        let answer = self.outside_capture(|| query(self));
        if is_pushed {
            let _ = call!(self.pop_context, &mut null_mut());
        }
        answer
    }

    /// The place and size of the live block at an address.
    #[inline(never)]
    pub fn block_at(&self, address: u64) -> Option<(Place, Size)> {
        // `CU_POINTER_ATTRIBUTE_` `MEMORY_TYPE`, `IS_MANAGED`, `DEVICE_ORDINAL` and `RANGE_SIZE`.
        const ATTRIBUTES: [c_int; 4] = [2, 8, 9, 12];
        const HOST: c_uint = 1;
        let (mut kind, mut managed, mut device, mut size) =
            (0 as c_uint, 0 as c_uint, 0 as c_int, 0usize);
        let outputs: [*mut c_void; 4] = [
            (&raw mut kind).cast(),
            (&raw mut managed).cast(),
            (&raw mut device).cast(),
            (&raw mut size).cast(),
        ];
        let (asked, outputs) = (ATTRIBUTES.as_ptr(), outputs.as_ptr());
        let query = || call!(self.pointer_attributes, 4, asked, outputs, address);
        let known = self.outside_capture(query);
        let place = match kind {
            _ if !known || size == 0 => return None,
            _ if managed != 0 => Place::host(Memory::Managed),
            HOST => Place::host(Memory::Pinned),
            _ => Place::device(device.try_into().ok()?),
        };
        Some((place, Size::bytes(size as u64)))
    }

    /// # Safety
    /// `stream` is a live stream.
    pub unsafe fn is_capturing(&self, stream: Handle) -> bool {
        let mut status = 0;
        call!(self.is_capturing, stream, &mut status) && status != 0
    }

    /// # Safety
    /// `array` is a live array.
    pub unsafe fn array_size(&self, array: Handle) -> Option<Size> {
        let mut descriptor = Descriptor::default();
        call!(self.array_descriptor, &mut descriptor, array).then(|| descriptor.size(1))
    }

    /// # Safety
    /// `array` is a live mipmapped array.
    pub unsafe fn mipmapped_size(&self, array: Handle) -> Size {
        let sizes = (0..MOST_LEVELS).map_while(|number| {
            let mut level = null_mut();
            call!(self.mipmap_level, &mut level, array, number).then_some(())?;
            // SAFETY: the driver has just given the level.
            unsafe { self.array_size(level) }
        });
        sizes.sum()
    }

    /// # Safety
    /// `stream` is a live stream.
    pub unsafe fn stream_device(&self, stream: Handle) -> Option<Ordinal> {
        let mut context = null_mut();
        call!(self.stream_context, stream, &mut context)
            .then(|| self.in_context(context, Self::current_device))?
    }
}
