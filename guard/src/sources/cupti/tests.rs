//! Leases, against the stand-ins in `tests/stand_ins` and on a GPU.

use std::ffi::c_void;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::Library;

use super::callback;
use super::lease::Lease;
use crate::model::{Place, Size};
use crate::runtime::ledger::blocks::DRIVER;
use crate::runtime::ledger::events::{self, Freeing};
use crate::sources::allocators;
use crate::sys::cuda;

const IS_CHILD: &str = "LEASE_TEST_IS_CHILD";

/// The program's side of the driver.
struct Program(Library, usize);

impl Program {
    fn start() -> Self {
        // SAFETY: it is the driver or its stand-in.
        let mut program = Self(unsafe { Library::new("libcuda.so.1") }.unwrap(), 0);
        let mut context = 0;
        program.call("cuInit", [0; 3]);
        program.call(
            "cuDevicePrimaryCtxRetain",
            [(&raw mut context) as usize, 0, 0],
        );
        program.1 = context;
        program.enter();
        program
    }

    fn enter(&self) {
        self.call("cuCtxSetCurrent", [self.1, 0, 0]);
    }

    fn call(&self, name: &str, [first, second, third]: [usize; 3]) {
        type Function = extern "C" fn(usize, usize, usize) -> i32;
        // SAFETY: each of these functions takes at most three integers or pointers, in registers.
        let function = unsafe { self.0.get::<Function>(name) }.unwrap();
        assert_eq!(function(first, second, third), 0, "{name}");
    }

    fn allocate(&self) -> u64 {
        let mut block = 0u64;
        self.call("cuMemAllocAsync", [(&raw mut block) as usize, 1 << 20, 0]);
        block
    }

    /// Whether CUPTI has been left attached. Only the stand-in can say.
    fn stand_in_has_cupti(&self) -> Option<bool> {
        // SAFETY: the symbol is a pointer, and no other thread is running.
        unsafe { Some(**self.0.get::<*const usize>("stand_in_tool").ok()? != 0) }
    }

    fn free(&self, block: u64) {
        self.call("cuMemFreeAsync", [block as usize, 0, 0]);
    }
}

fn is_live(block: u64) -> bool {
    let mut freeing = Freeing::NONE;
    events::begin_free(&mut freeing, DRIVER.address(block)) && freeing.end(false)
}

fn another_tool_can_subscribe() -> bool {
    use crate::sys::cupti::{self, CallbackId, Domain};
    unsafe extern "system" fn ignore(_: *mut c_void, _: Domain, _: CallbackId, _: *const c_void) {}
    let subscription = cupti::subscribe(cuda::load().unwrap(), ignore, &[]);
    subscription.map(cupti::Subscription::end).is_ok()
}

fn calls_are_watched_only_under_a_lease() {
    let (program, driver) = (Program::start(), cuda::load().unwrap());
    let take = || Lease::take(driver).unwrap();
    assert!(!is_live(program.allocate()));

    let (first, second) = (take(), take());
    let early = program.allocate();
    drop(first);
    let late = program.allocate();
    let own = || Ok::<_, ()>(program.allocate());
    let own = allocators::fresh(Place::device(0), Size::mib(1), own, |&it| it).unwrap();
    assert_eq!([early, late, own].map(is_live), [true; 3]);
    assert_eq!(second.check(), Ok(()));
    drop(second);
    assert_eq!([early, late, own].map(is_live), [false, false, true]);
    assert_ne!(program.stand_in_has_cupti(), Some(false));
    assert!(callback::is_silent(driver) && another_tool_can_subscribe());

    program.free(early);
    let unwatched = program.allocate();
    let lease = take();
    assert!(!is_live(unwatched));
    program.free(unwatched);
    assert!(is_live(program.allocate()));
    assert_eq!(lease.check(), Ok(()));
    drop(lease);

    // Leases come and go while another thread is in the driver.
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            program.enter();
            let mut addresses = std::collections::BTreeSet::new();
            while !is_over.load(Relaxed) {
                let block = program.allocate();
                program.free(block);
                addresses.insert(block);
            }
            addresses
        });
        let checks = [(); 20].map(|()| {
            let lease = take();
            std::thread::sleep(std::time::Duration::from_millis(1));
            lease.check()
        });
        is_over.store(true, Relaxed);
        assert_eq!(checks, [Ok(()); 20]);
        assert!(!worker.join().unwrap().into_iter().any(is_live));
    });

    take().keep_for_good();
    drop(take());
    assert!(is_live(program.allocate()));
}

/// A process has one driver and one subscription, so the test runs in one of its own.
fn in_child(prepare: impl FnOnce(&mut Command)) {
    if std::env::var_os(IS_CHILD).is_some() {
        return calls_are_watched_only_under_a_lease();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg(std::thread::current().name().unwrap());
    child
        .args(["--exact", "--include-ignored"])
        .env(IS_CHILD, "1");
    prepare(&mut child);
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{output:?}"
    );
}

#[test]
fn leases_on_the_stand_in() {
    let folder = tempfile::tempdir().unwrap();
    in_child(|child| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stand_ins/build");
        assert!(
            Command::new(script)
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
        child.env("LD_LIBRARY_PATH", folder.path());
        child.env(
            "GPU_GUARD_CUPTI",
            folder.path().join("cupti/libcupti.so.13"),
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn leases_on_a_gpu() {
    in_child(|_| ());
}
