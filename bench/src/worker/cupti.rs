//! The least that any tool built on CUPTI can cost.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_guard::Guard;
use libloading::Library;

use crate::protocol::{Absent, Outcome, failed};

const DRIVER_API: c_int = 1;

/// `cuMemAlloc`, `cuMemFree`, and both forms of `cuMemAllocAsync` and `cuMemFreeAsync`.
const CALLS: [u32; 6] = [243, 245, 598, 599, 600, 601];

static CALLED: AtomicBool = AtomicBool::new(false);

/// The path of the CUPTI that this process has loaded.
pub fn loaded() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("/libcupti.so"))?;
    Some(line[line.find('/')?..].to_owned())
}

/// Lets a guard search for CUPTI, so that the floor is measured with the same library.
pub fn find() -> Outcome<String> {
    super::gpu::context()?;
    let _guard = Guard::builder().build();
    loaded()
        .ok_or_else(|| Absent::Skipped("CUPTI was not found: name it in `GPU_GUARD_CUPTI`".into()))
}

pub fn was_called() -> bool {
    CALLED.load(Relaxed)
}

pub fn subscribe_empty_callback(path: &Path) -> Outcome {
    type Callback = extern "system" fn(*mut c_void, c_int, u32, *const c_void);
    type Subscribe = unsafe extern "system" fn(*mut *mut c_void, Callback, *mut c_void) -> c_int;
    type Enable = unsafe extern "system" fn(u32, *mut c_void, c_int, u32) -> c_int;
    extern "system" fn callback(_: *mut c_void, _: c_int, _: u32, _: *const c_void) {
        CALLED.store(true, Relaxed);
    }
    let check = |code| match code {
        0 => Ok(()),
        code => Err(failed(format!("CUPTI error {code}"))),
    };
    let mut subscriber = null_mut();
    // SAFETY: the signatures are those of CUPTI's headers, and the library is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path).map_err(failed)?));
        let subscribe = library.get::<Subscribe>("cuptiSubscribe").map_err(failed)?;
        let enable = library
            .get::<Enable>("cuptiEnableCallback")
            .map_err(failed)?;
        check(subscribe(&mut subscriber, callback, null_mut()))?;
        CALLS
            .into_iter()
            .try_for_each(|call| check(enable(1, subscriber, DRIVER_API, call)))
    }
}
