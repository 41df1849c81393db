//! What a diagnosis holds. `findings` decides it, from the facts that `examine` gathers.

mod findings;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

pub(super) use findings::{Cupti, Device, Driver, Facts, Failure};

/// Whether CUDA and the driver watch can start in this process. `Display` gives a checklist.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Diagnosis {
    /// What was checked, in order.
    pub findings: Vec<Finding>,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong, if anything.
    pub problem: Option<Problem>,
    /// What was found.
    pub message: String,
    /// What to do about the problem.
    pub remedy: Option<String>,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Severity {
    /// The check passed.
    Ok,
    /// CUDA works, with a limit.
    Warning,
    /// CUDA does not work, or not on that device.
    Error,
}

/// A cause for CUDA or the driver watch not to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Problem {
    /// The driver's library is missing, or is the toolkit's stub.
    NoDriver,
    /// The driver is older than the program, the toolkit or gpu-guard needs.
    DriverTooOld,
    /// The driver is there and fails.
    DriverFailed,
    /// The driver finds no GPU.
    NoDevice,
    /// `CUDA_VISIBLE_DEVICES` hides a GPU.
    DeviceHidden,
    /// A GPU has too little free memory for a context.
    NoRoomForContext,
    /// A GPU refuses a context for another reason, such as its compute mode.
    DeviceUnavailable,
    /// CUPTI was not found, or does not work.
    CuptiMissing,
    /// A profiler or sanitizer has CUPTI.
    CuptiTaken,
}

impl Diagnosis {
    /// Whether no finding is an error.
    pub fn is_ok(&self) -> bool {
        let fails = |finding: &Finding| finding.severity == Severity::Error;
        !self.findings.iter().any(fails)
    }

    /// Whether any finding names `problem`.
    pub fn has(&self, problem: Problem) -> bool {
        let names = |finding: &Finding| finding.problem == Some(problem);
        self.findings.iter().any(names)
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            let label = match finding.severity {
                Severity::Ok => "ok",
                Severity::Warning => "warning",
                Severity::Error => "error",
            };
            writeln!(f, "{label:>7}: {}", finding.message)?;
            if let Some(remedy) = &finding.remedy {
                writeln!(f, "{:>7}  help: {remedy}", "")?;
            }
        }
        Ok(())
    }
}

/// A release of CUDA. It parses from `13` or `12.4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion {
    major: u32,
    minor: u32,
}

impl CudaVersion {
    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// From the driver's own form, in which 12.4 is 12040.
    pub(super) const fn from_driver(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Text that is not a [`CudaVersion`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid CUDA version `{0}`; expected one such as `13` or `12.4`")]
pub struct ParseVersionError(String);

impl FromStr for CudaVersion {
    type Err = ParseVersionError;

    fn from_str(text: &str) -> Result<Self, ParseVersionError> {
        let parts: Result<Vec<u32>, _> = text.trim().split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major @ 1..100]) => Ok(Self::new(major, 0)),
            Ok(&[major @ 1..100, minor] | &[major @ 1..100, minor, _]) => {
                Ok(Self::new(major, minor))
            }
            _ => Err(ParseVersionError(text.to_owned())),
        }
    }
}
