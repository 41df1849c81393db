//! Which process a trace comes from: its header and its file's name.

use std::env;
use std::path::Path;
use std::time::SystemTime;

use super::format::{EXTENSION, FORMAT, Header, VERSION};

/// The variables that hold a rank and the number of ranks, and any other that must be set.
///
/// Launchers nest, and each leaves its variables to the next, so the innermost comes first:
/// torchrun runs under mpirun or Slurm, and mpirun under Slurm.
const LAUNCHERS: [(&str, &str, &[&str]); 7] = [
    ("RANK", "WORLD_SIZE", &["WORLD_SIZE", "LOCAL_RANK"]),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", &[]),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", &[]),
    ("PMI_RANK", "PMI_SIZE", &[]),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS", &[]),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", &[]),
    ("RANK", "WORLD_SIZE", &["WORLD_SIZE"]),
];

/// The rank, and the number of ranks if that is known.
fn rank(variable: impl Fn(&str) -> Option<String>) -> Option<(u32, Option<u32>)> {
    let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
    LAUNCHERS.iter().find_map(|&(rank, ranks, needed)| {
        let rank = number(rank).filter(|_| needed.iter().all(|name| number(name).is_some()))?;
        Some((rank, number(ranks).filter(|&ranks| rank < ranks)))
    })
}

impl Header {
    pub fn of_this_process() -> Self {
        let (rank, ranks) = rank(|name| env::var(name).ok()).unzip();
        let program = env::current_exe()
            .ok()
            .map(Into::into)
            .or(env::args_os().next());
        let program = program.as_ref().and_then(|it| Path::new(it).file_name());
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            writer: env!("CARGO_PKG_VERSION").to_owned(),
            program: program.map_or("unknown".into(), |it| it.display().to_string()),
            host: hostname::get().map_or("unknown".into(), |it| it.display().to_string()),
            pid: std::process::id(),
            started_unix_ms: since.as_millis() as u64,
            rank,
            ranks: ranks.flatten(),
        }
    }

    /// Containers repeat process ids and host names, so later attempts get a number.
    pub fn file_name(&self, attempt: u32) -> String {
        let [program, host] = [&self.program, &self.host].map(|text| {
            let text: String = text.chars().take(64).collect();
            text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
        });
        let rank = self.rank.map_or(String::new(), |it| format!("-rank{it}"));
        match attempt {
            1 => format!("{program}{rank}-{host}-{}.{EXTENSION}", self.pid),
            _ => format!("{program}{rank}-{host}-{}-{attempt}.{EXTENSION}", self.pid),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(environment: &str) -> Option<(u32, Option<u32>)> {
        rank(|name| {
            let value = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned());
            environment.split(' ').find_map(value)
        })
    }

    const SRUN: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
    const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4";
    const TORCHRUN: &str = "RANK=9 LOCAL_RANK=1 WORLD_SIZE=16";

    #[test]
    fn each_launcher_is_recognised() {
        assert_eq!(under(SRUN), Some((1, Some(2))));
        assert_eq!(under(MPIRUN), Some((3, Some(4))));
        assert_eq!(under(TORCHRUN), Some((9, Some(16))));
        assert_eq!(under("PMI_RANK=5 PMI_SIZE=6"), Some((5, Some(6))));
        assert_eq!(under("RANK=0 WORLD_SIZE=2"), Some((0, Some(2))));
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let nested = |launchers: &[&str]| under(&launchers.join(" "));
        assert_eq!(nested(&[SRUN, MPIRUN]), Some((3, Some(4))));
        assert_eq!(nested(&[SRUN, MPIRUN, TORCHRUN]), Some((9, Some(16))));
        assert_eq!(nested(&["RANK=0 WORLD_SIZE=2", MPIRUN]), Some((3, Some(4))));
    }

    #[test]
    fn a_stray_variable_is_no_rank() {
        assert_eq!(under("RANK=8"), None);
        assert_eq!(under("SLURM_PROCID=first"), None);
        assert_eq!(under("PMI_RANK=5 PMI_SIZE=2"), Some((5, None)));
    }
}
