//! Runs a workload with no attribute but the one on `main`.

#[path = "../../../support/command_line.rs"]
#[expect(dead_code, reason = "the workloads name their own bugs")]
mod command_line;
include!(concat!(env!("OUT_DIR"), "/src/root.rs"));

use candle_core::{Device, Result};
use workloads::Workload;

const USAGE: &str = "\
usage: unmarked WORKLOAD [--bug BUG] [--seed N] [--cuda]

`gpu-guard-candle --help` lists the workloads and their bugs.";

#[global_allocator]
static HEAP: gpu_guard::Heap = gpu_guard::Heap::system();

#[gpu_guard::no_leak]
fn main() -> Result<()> {
    let (workload, seed, cuda) = command_line::read(USAGE, |arguments| {
        let cuda = arguments.contains("--cuda");
        let name = arguments.subcommand()?.ok_or("expected a workload")?;
        let bug: Option<String> = arguments.opt_value_from_str("--bug")?;
        let workload = Workload::named(&name, bug.as_deref()).ok_or("no such workload or bug")?;
        let seed = arguments.opt_value_from_str("--seed")?.unwrap_or(1);
        Ok((workload, seed, cuda))
    });
    let device = match cuda {
        true => Device::new_cuda(0)?,
        false => Device::Cpu,
    };
    workload.run(&mut fastrand::Rng::with_seed(seed), &device)
}
