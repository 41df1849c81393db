//! The twins of the sources that other folders call, for the guard off: nothing is recorded.

pub(crate) mod allocators {
    use crate::model::{DeviceMemory, Place, Refusal, Size};

    type ReadMemory<'a> = &'a dyn Fn() -> Option<DeviceMemory>;

    #[inline]
    pub fn announce(_: Place) {}

    #[inline]
    pub fn admit(_: Place, _: Size) {}

    pub fn fresh<T, R>(
        _: Place,
        _: Size,
        allocate: impl FnOnce() -> Result<T, R>,
        _: impl FnOnce(&T) -> u64,
    ) -> Result<T, R> {
        allocate()
    }

    #[inline]
    pub fn failed(_: Place, _: Size, _: Option<Refusal>, _: ReadMemory) {}

    #[inline]
    pub fn lent(_: Place, _: u64, _: Size) {}

    #[inline]
    pub fn freeing(_: Place, _: u64) {}

    pub fn unseen<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

pub(crate) mod heap {
    use std::alloc::Layout;

    #[inline]
    pub fn count_quickly(_: usize, _: isize) -> bool {
        true
    }

    #[inline]
    pub unsafe fn cleared(block: *mut u8, _: Layout, _: usize) -> *mut u8 {
        block
    }

    #[inline]
    pub fn allocated(_: *mut u8, _: Layout, _: bool) {}

    #[inline]
    pub fn freeing(_: *mut u8, _: Layout) {}

    pub fn resizing(_: *mut u8, _: (Layout, Layout), resize: impl FnOnce() -> *mut u8) -> *mut u8 {
        resize()
    }
}

pub(crate) mod trackers {
    use crate::model::{Memory, Place, Size, TrackerName};

    pub struct TrackedBlocks;

    impl TrackedBlocks {
        #[inline]
        pub fn is_active() -> bool {
            false
        }

        #[inline]
        pub fn new() -> Self {
            Self
        }

        #[inline]
        pub fn announce(&self, _: TrackerName, _: Memory) {}

        #[inline]
        pub fn allocated(&self, _: u64, _: Size, _: Place, _: Option<&str>) {}

        #[inline]
        pub fn freed(&self, _: u64) {}
    }
}
