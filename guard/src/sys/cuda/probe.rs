//! What a diagnosis tries. Unlike the guard's queries, these start CUDA and make contexts.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use super::{Driver, Status};
use crate::model::{Ordinal, Size};

/// `CUDA_ERROR_NOT_FOUND`, for a function that the library lacks.
const NO_SUCH_FUNCTION: Status = Status(500);

fn result(status: Status) -> Result<(), Status> {
    (status == Status::SUCCESS).then_some(()).ok_or(status)
}

impl Driver {
    pub fn start(&self) -> Result<(), Status> {
        // SAFETY: `cuInit` takes only flags, which must be zero.
        result(unsafe { self.init.ok_or(NO_SUCH_FUNCTION)?(0) })
    }

    /// Holds a device's primary context for a moment, and gives its free and total memory.
    pub fn try_context(&self, device: Ordinal) -> Result<Option<(Size, Size)>, Status> {
        let mut context = null_mut();
        // SAFETY: the pointer is to a live handle.
        result(unsafe {
            self.retain_primary.ok_or(NO_SUCH_FUNCTION)?(&mut context, device.into())
        })?;
        let mut memory = None;
        if call!(self.push_context, context) {
            memory = self.memory().map(|memory| (memory.free, memory.total));
            let _ = call!(self.pop_context, &mut context);
        }
        let _ = call!(self.release_primary, device.into());
        Ok(memory)
    }

    /// Such as `CUDA_ERROR_NO_DEVICE`.
    pub fn name_of(&self, status: Status) -> String {
        let mut name = null();
        if !call!(self.error_name, status, &mut name) || name.is_null() {
            return format!("error {}", status.0);
        }
        // SAFETY: the driver has given a terminated string that it never frees.
        unsafe { CStr::from_ptr(name) }
            .to_string_lossy()
            .into_owned()
    }
}
