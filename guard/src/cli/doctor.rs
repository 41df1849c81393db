//! `gpu-guard doctor`.

use super::output::{Error, Outcome, print_as};
use crate::system::{self, CudaVersion};

/// Checks the driver, each GPU and CUPTI, and gives the remedy for what is wrong
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Also check that the driver can run a program built for this release of CUDA
    #[arg(long, value_name = "VERSION")]
    cuda: Option<CudaVersion>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<Outcome, Error> {
        let diagnosis = self
            .cuda
            .map_or_else(system::diagnose, system::diagnose_for);
        print_as(self.json, &diagnosis, &diagnosis)?;
        Ok(Outcome::clean_if(diagnosis.is_ok()))
    }
}
