//! Gathers the facts of a diagnosis from this machine.

use super::diagnosis::{Cupti, Device, Driver, Facts, Failure};
use super::{CudaVersion, Diagnosis};
use crate::sys::cuda::{self, Status};
use crate::sys::cupti::{self, CuptiError};
use crate::sys::nvml::{self, Card};

/// Checks the driver, each visible GPU and CUPTI, as this process sees them.
///
/// It starts CUDA, and for a moment holds a context on each GPU, which takes several hundred MiB.
///
/// ```no_run
/// let diagnosis = gpu_guard::system::diagnose();
/// assert!(diagnosis.is_ok(), "{diagnosis}");
/// ```
pub fn diagnose() -> Diagnosis {
    examine(None).diagnose()
}

/// As [`diagnose`], and checks that the driver can run a program built for that release of CUDA.
pub fn diagnose_for(cuda: CudaVersion) -> Diagnosis {
    examine(Some(cuda)).diagnose()
}

fn examine(built_for: Option<CudaVersion>) -> Facts {
    let cards = nvml::cards().unwrap_or_default();
    let library = cuda::load();
    let driver = library.map(|library| Driver {
        version: library
            .version()
            .filter(|&it| it > 0)
            .map(CudaVersion::from_driver),
        devices: devices(library, &cards),
    });
    let has_started = driver.as_ref().is_some_and(|driver| driver.devices.is_ok());
    let visible = std::env::var_os("CUDA_VISIBLE_DEVICES");
    Facts {
        driver,
        cards,
        cuda_visible_devices: visible.map(|value| value.to_string_lossy().into_owned()),
        cupti: library.filter(|_| has_started).map(cupti),
        built_for,
    }
}

fn devices(driver: &cuda::Driver, cards: &[Card]) -> Result<Vec<Device>, Failure> {
    let failure = |status: Status| Failure {
        code: status.0.unsigned_abs(),
        name: driver.name_of(status),
    };
    driver.start().map_err(failure)?;
    let devices = (0..driver.device_count()).map(|ordinal| {
        let uuid = driver.uuid(ordinal);
        let card = cards.iter().find(|card| Some(&card.uuid) == uuid.as_ref());
        let others = card.map(Card::others).unwrap_or_default();
        Device {
            uuid,
            context: driver.try_context(ordinal).map_err(failure),
            others,
        }
    });
    Ok(devices.collect())
}

fn cupti(driver: &cuda::Driver) -> Cupti {
    match own_subscription().map_or_else(|| cupti::probe(driver), Ok) {
        Ok(cupti) => {
            let (version, path) = (cupti.version(), &cupti.path);
            Cupti::Ready(format!("CUPTI {version} ({})", path.display()))
        }
        Err(CuptiError::Missing { driver_major }) => Cupti::Missing { driver_major },
        Err(CuptiError::Taken) => Cupti::Taken,
        Err(CuptiError::Refused(refusal)) => Cupti::Refused(refusal),
        Err(CuptiError::Unusable { path, cause }) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let major = name.strip_prefix("libcupti.so.");
            let major = major.and_then(|major| major.parse::<u32>().ok());
            match major.zip(driver.major_version()) {
                Some((cupti, driver)) if cupti > driver && path.exists() => Cupti::NewerThanDriver,
                _ => Cupti::Unusable(format!("{}: {cause}", path.display())),
            }
        }
    }
}

/// CUPTI is not taken by another tool if a guard has it.
fn own_subscription() -> Option<&'static cupti::Cupti> {
    #[cfg(feature = "enabled")]
    return crate::sources::cupti::lease::in_use();
    #[cfg(not(feature = "enabled"))]
    None
}

/// The UUID behind each ordinal. There are none until the program has started CUDA.
pub(super) fn started_devices() -> Vec<(u16, String)> {
    let Some(driver) = cuda::load() else {
        return Vec::new();
    };
    (0..driver.device_count())
        .filter_map(|ordinal| Some((ordinal, driver.uuid(ordinal)?)))
        .collect()
}
