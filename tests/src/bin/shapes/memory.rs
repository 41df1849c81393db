//! The memory that a shape takes: the heap's, or the driver's on a GPU or its stand-in.

use std::sync::LazyLock;

use libloading::Library;

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

/// The driver, and its primary context.
static DRIVER: LazyLock<Option<(Library, u64)>> = LazyLock::new(|| {
    crate::is_given("device").then(|| {
        // SAFETY: loading the driver runs none of this program's code.
        let (library, mut context) = (unsafe { Library::new("libcuda.so.1") }.unwrap(), 0);
        assert_eq!(find(&library, "cuInit")(0, 0, 0, 0), 0);
        assert_eq!(
            find(&library, "cuDevicePrimaryCtxRetain")(&raw mut context as u64, 0, 0, 0),
            0
        );
        (library, context)
    })
});

type Function = extern "C" fn(u64, u64, u64, u64) -> i32;

fn find(library: &Library, name: &str) -> Function {
    // SAFETY: each function that is called takes at most four words, in registers.
    *unsafe { library.get(name) }.unwrap()
}

pub fn function(name: &str) -> Function {
    find(&DRIVER.as_ref().expect("the word `device`").0, name)
}

/// Calls the driver with live pointers. It is a macro so that the caller's line is blamed.
#[collapse_debuginfo(yes)]
macro_rules! driver {
    ($name:ident($($argument:expr),*)) => {{
        let [a, b, c, d, ..] = [$($argument as u64,)* 0, 0, 0, 0];
        assert_eq!(crate::memory::function(stringify!($name))(a, b, c, d), 0, stringify!($name));
    }};
}

/// The same for a call that gives a handle through its first parameter.
#[collapse_debuginfo(yes)]
macro_rules! create {
    ($name:ident($($argument:expr),*)) => {{
        let mut handle = 0u64;
        driver!($name(&raw mut handle $(, $argument)*));
        handle
    }};
}

/// Starts the driver, if it is used, as a program does before its first step. Says whether it is.
pub fn start() -> bool {
    let context = DRIVER.as_ref().map(|it| it.1);
    context
        .inspect(|&it| driver!(cuCtxSetCurrent(it)))
        .is_some()
}

pub enum Block {
    Heap(#[expect(dead_code, reason = "it is only held")] Vec<u8>),
    Device(u64),
}

impl Block {
    pub fn new(bytes: usize) -> Self {
        match start() {
            true => Self::Device(create!(cuMemAllocAsync(bytes, 0))), // blame: shape
            false => Self::Heap(gpu_guard_tests::block!(bytes)),      // blame: shape
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Self::Device(address) = *self {
            start();
            driver!(cuMemFreeAsync(address, 0));
        }
    }
}
