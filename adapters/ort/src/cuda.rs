//! The gauge of a session's arena on a GPU.
//!
//! That arena reuses a block only when the stream that freed it allows, and CUDA graphs rely on its
//! addresses. Another allocator in its place could change the results, so it is only read.

use std::sync::{Mutex, PoisonError};

use gpu_guard::{Hook, Tracker};
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::Session;

const PROBE_BYTES: usize = 256;

/// Shows an arena to the guards that start on its thread, for as long as it lives.
#[must_use = "the arena is watched only until this is dropped"]
pub struct Watch {
    _gauge: Option<Hook>,
}

/// Starts to watch the bytes that a session has in use on the CUDA device with this number. Call it before
/// the loop, on the loop's thread. With the guard off it does nothing.
///
/// It fails if the guard would be blind, and then says what to change.
pub fn watch_cuda(session: &Session, device: u16) -> ort::Result<Watch> {
    if !Tracker::is_active() {
        return Ok(Watch { _gauge: None });
    }
    let arena = Mutex::new(proven_arena(session, device).map_err(|cause| {
        ort::Error::new(format!(
            "gpu-guard cannot watch ONNX Runtime on cuda:{device}: {cause}; give the session the CUDA \
             provider for that device, with `error_on_failure` and with its own arena"
        ))
    })?);
    let read = move || {
        let arena = arena.lock().unwrap_or_else(PoisonError::into_inner);
        bytes_in_use(&arena).expect("the figures that the probe could read")
    };
    let name = format!("ONNX Runtime's arena on cuda:{device}");
    let _gauge = Some(gpu_guard::gauge(&name, read));
    Ok(Watch { _gauge })
}

/// The session's arena, once a small block has shown in its figures.
fn proven_arena(session: &Session, device: u16) -> ort::Result<Allocator> {
    let (kind, memory) = (AllocatorType::Arena, MemoryType::Default);
    let info = MemoryInfo::new(AllocationDevice::CUDA, device.into(), kind, memory)?;
    let arena = Allocator::new(session, info)?;
    let block = arena.alloc::<u8>(PROBE_BYTES)?;
    let with_block = bytes_in_use(&arena)?;
    drop(block);
    match bytes_in_use(&arena)? < with_block {
        true => Ok(arena),
        false => Err(ort::Error::new("a probe's block went unseen")),
    }
}

#[cfg(not(feature = "enabled"))]
fn bytes_in_use(_: &Allocator) -> ort::Result<u64> {
    Err(ort::Error::new(
        "add `gpu-guard-ort/enabled` to the feature that turns your guard on",
    ))
}

#[cfg(feature = "enabled")]
fn bytes_in_use(arena: &Allocator) -> ort::Result<u64> {
    use ort::AsPointer;
    use std::ffi::CStr;

    let (api, mut figures) = (ort::api(), std::ptr::null_mut());
    // SAFETY: the arena is live, and the text is read before the figures that own it are released.
    let bytes = unsafe {
        ort::Error::result_from_status((api.AllocatorGetStats)(arena.ptr(), &mut figures))?;
        let text = (api.GetKeyValue)(figures, c"InUse".as_ptr()).as_ref();
        let bytes = text.and_then(|text| CStr::from_ptr(text).to_str().ok()?.parse().ok());
        (api.ReleaseKeyValuePairs)(figures);
        bytes
    };
    bytes.ok_or_else(|| ort::Error::new("its allocator keeps no figures"))
}
