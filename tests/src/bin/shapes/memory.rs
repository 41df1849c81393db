//! The memory that a shape takes: the heap's, or the driver's on a GPU or its stand-in.

use std::sync::LazyLock;

use libloading::Library;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

struct Driver {
    library: Library,
    context: u64,
}

static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| {
    crate::is_given("device").then(|| {
        // SAFETY: loading the driver runs none of this program's code.
        let library = unsafe { Library::new("libcuda.so.1") }.unwrap();
        let (mut driver, mut context) = (
            Driver {
                library,
                context: 0,
            },
            0,
        );
        driver.call("cuInit", [0; 3]);
        driver.call("cuDevicePrimaryCtxRetain", [&raw mut context as u64, 0, 0]);
        driver.context = context;
        driver
    })
});

impl Driver {
    fn call(&self, name: &str, [a, b, c]: [u64; 3]) {
        // SAFETY: each function takes at most three words, in registers, and the pointers are live.
        let function = unsafe {
            self.library
                .get::<extern "C" fn(u64, u64, u64) -> i32>(name)
        };
        assert_eq!(function.unwrap()(a, b, c), 0, "{name}");
    }

    fn call_in_context(&self, name: &str, arguments: [u64; 3]) {
        self.call("cuCtxSetCurrent", [self.context, 0, 0]);
        self.call(name, arguments);
    }
}

/// Starts the driver, if it is used, as a program does before its first step.
pub fn start() {
    LazyLock::force(&DRIVER);
}

pub enum Block {
    Heap(#[expect(dead_code, reason = "it is only held")] Vec<u8>),
    Device(u64),
}

impl Block {
    pub fn new(bytes: usize) -> Self {
        let mut address = 0;
        let arguments = [&raw mut address as u64, bytes as u64, 0];
        let Some(driver) = &*DRIVER else {
            return Self::Heap(gpu_guard_tests::block!(bytes)); // blame: shape
        };
        driver.call("cuCtxSetCurrent", [driver.context, 0, 0]);
        // SAFETY: this is the function's signature.
        let allocate = unsafe {
            driver
                .library
                .get::<extern "C" fn(u64, u64, u64) -> i32>("cuMemAllocAsync")
        };
        let [pointer, bytes, stream] = arguments;
        let status = allocate.unwrap()(pointer, bytes, stream); // blame: shape
        assert_eq!(status, 0);
        Self::Device(address)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let (Self::Device(address), Some(driver)) = (self, &*DRIVER) {
            driver.call_in_context("cuMemFreeAsync", [*address, 0, 0]);
        }
    }
}
