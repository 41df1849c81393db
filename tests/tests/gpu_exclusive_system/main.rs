//! What looks at the whole card.
//!
//! Some of these fill it, so they take turns, and nothing else may run beside this binary. What they
//! print shows when one fails, or under `--nocapture`.

mod doctor;
mod out_of_memory;
mod snapshot;
mod usage;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::{CudaContext, result};
use gpu_guard_tests::child::{this_binary, this_test};
use gpu_guard_tests::program::Said;
use gpu_guard_tests::verdict::MIB;

const GIB: usize = 1 << 30;

fn alone() -> MutexGuard<'static, ()> {
    static CARD: Mutex<()> = Mutex::new(());
    CARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Another process of the calling test, which holds GPU memory until this is dropped.
struct Tenant(Child);

impl Tenant {
    const ROLE: &str = "TEST_IS_TENANT";

    /// `bytes` turns the card's free memory into how much to take. In the tenant it never returns.
    fn start(bytes: impl FnOnce(usize) -> usize) -> Self {
        if std::env::var_os(Self::ROLE).is_some() {
            let _context = CudaContext::new(0).unwrap();
            let mut left = bytes(result::mem_get_info().unwrap().0);
            let mut piece = GIB;
            while piece >= 2 * MIB {
                // SAFETY: the memory is never read, and the process's exit frees it.
                if left >= piece && unsafe { result::malloc_sync(piece) }.is_ok() {
                    left -= piece;
                } else {
                    piece /= 2;
                }
            }
            println!("\n{}", Self::ROLE);
            std::io::stdin().lines().for_each(drop);
            std::process::exit(0);
        }
        let mut command = this_binary();
        command
            .args(this_test())
            .env(Self::ROLE, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut tenant = Self(command.spawn().unwrap());
        let mut lines = BufReader::new(tenant.0.stdout.as_mut().unwrap()).lines();
        assert!(
            lines.any(|line| line.unwrap() == Self::ROLE),
            "the tenant did not start"
        );
        tenant
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// The MiB of each process on each card, by `nvidia-smi`.
fn nvidia_smi() -> BTreeMap<(u32, String), u64> {
    let query = [
        "--query-compute-apps=pid,gpu_uuid,used_memory",
        "--format=csv,noheader,nounits",
    ];
    let said = Said::by(Command::new("nvidia-smi").args(query));
    println!(
        "this is process {}; nvidia-smi lists:\n{}",
        std::process::id(),
        said.stdout
    );
    let rows = said
        .stdout
        .lines()
        .map(|line| match line.split(", ").collect::<Vec<_>>()[..] {
            [pid, uuid, mib] => (
                (pid.parse().unwrap(), uuid.to_owned()),
                mib.parse().unwrap(),
            ),
            _ => panic!("{line}"),
        });
    rows.collect()
}
