//! From facts about a machine to findings. Nothing here touches the machine.

use super::{CudaVersion, Diagnosis, Finding, Problem, Severity};
use crate::model::Size;
use crate::sys::cupti::{Refusal, pip_package};
use crate::sys::nvml::Card;

/// The oldest driver that cudarc supports. It has the stream-ordered allocator.
const OLDEST: CudaVersion = CudaVersion::new(11, 4);

const OUT_OF_MEMORY: u32 = 2;
const STUB_LIBRARY: u32 = 34;
const INSUFFICIENT_DRIVER: u32 = 35;
const DEVICE_UNAVAILABLE: u32 = 46;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const SYSTEM_NOT_READY: u32 = 802;
const SYSTEM_DRIVER_MISMATCH: u32 = 803;
const COMPAT_NOT_SUPPORTED: u32 = 804;

pub(crate) struct Facts {
    /// `None` if its library does not load.
    pub driver: Option<Driver>,
    /// What NVML lists. It is empty where NVML does not start.
    pub cards: Vec<Card>,
    pub cuda_visible_devices: Option<String>,
    /// `None` where there is no device to try it on.
    pub cupti: Option<Cupti>,
    /// The release that the user's program was built for.
    pub built_for: Option<CudaVersion>,
}

pub(crate) struct Driver {
    /// The newest release that it supports.
    pub version: Option<CudaVersion>,
    /// The visible devices in the order of their ordinals, or how `cuInit` failed.
    pub devices: Result<Vec<Device>, Failure>,
}

pub(crate) struct Device {
    pub uuid: Option<String>,
    /// The free and total memory once it has a context, or how making one failed.
    pub context: Result<Option<(Size, Size)>, Failure>,
    /// The other processes on it, largest first, in words.
    pub others: Vec<String>,
}

/// A `CUresult` other than success.
pub(crate) struct Failure {
    pub code: u32,
    pub name: String,
}

pub(crate) enum Cupti {
    Ready(String),
    Missing {
        driver_major: u32,
    },
    /// A file was found or named, and does not work.
    Unusable(String),
    Taken,
    Refused(Refusal),
    /// It refuses a driver that is older than its toolkit.
    NewerThanDriver,
}

fn ok(message: String) -> Finding {
    Finding {
        severity: Severity::Ok,
        problem: None,
        message,
        remedy: None,
    }
}

fn error(problem: Problem, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding {
        severity: Severity::Error,
        problem: Some(problem),
        message: message.into(),
        remedy: Some(remedy.into()),
    }
}

fn warning(problem: Problem, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding {
        severity: Severity::Warning,
        ..error(problem, message, remedy)
    }
}

impl Facts {
    pub fn diagnose(&self) -> Diagnosis {
        let mut findings = Vec::new();
        match &self.driver {
            None => findings.push(self.no_driver()),
            Some(driver) => {
                findings.extend(driver.version.map(|version| self.version(version)));
                match &driver.devices {
                    Err(failure) => findings.push(self.did_not_start(failure)),
                    Ok(devices) if devices.is_empty() => findings.push(self.no_device()),
                    Ok(devices) => {
                        findings.extend(devices.iter().enumerate().map(|d| self.device(d.0, d.1)));
                        findings.extend(self.partly_hidden(devices));
                    }
                }
            }
        }
        findings.extend(self.cupti.as_ref().map(Cupti::finding));
        Diagnosis { findings }
    }

    fn no_driver(&self) -> Finding {
        let remedy = if self.cards.is_empty() {
            "install NVIDIA's driver; in a container, start it with `--gpus all`"
        } else {
            "NVML sees a GPU, so only the library is out of reach: add the folder of \
             libcuda.so.1 to LD_LIBRARY_PATH; in a container, set \
             NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        };
        let message = "no CUDA driver: its library was not found";
        error(Problem::NoDriver, message, remedy)
    }

    /// Within a major release, a program runs on an older driver too, unless it loads PTX.
    fn version(&self, driver: CudaVersion) -> Finding {
        let supports = format!("the driver supports CUDA {driver}");
        let update = |to| format!("update the driver to one for CUDA {to} or later");
        match self.built_for {
            _ if driver < OLDEST => error(
                Problem::DriverTooOld,
                format!("{supports}, and gpu-guard needs {OLDEST}"),
                update(self.built_for.unwrap_or(OLDEST).max(OLDEST)),
            ),
            Some(needed) if driver.major < needed.major => error(
                Problem::DriverTooOld,
                format!("{supports}, and the program needs {needed}"),
                format!("{}, or build for CUDA {driver}", update(needed)),
            ),
            Some(needed) if driver < needed => warning(
                Problem::DriverTooOld,
                format!("{supports}, so it cannot load PTX from CUDA {needed}, as NVRTC makes it"),
                format!("{}, or build for CUDA {driver}", update(needed)),
            ),
            _ => ok(supports),
        }
    }

    fn did_not_start(&self, failure: &Failure) -> Finding {
        let Failure { code, name } = failure;
        let failed = |remedy| {
            let message = format!("the driver does not start: {name}");
            error(Problem::DriverFailed, message, remedy)
        };
        match *code {
            NO_DEVICE => self.no_device(),
            INVALID_DEVICE if self.cuda_visible_devices.is_some() => self.no_device(),
            STUB_LIBRARY => error(
                Problem::NoDriver,
                "no CUDA driver: the library that loaded is the toolkit's stub",
                "take the `stubs` folder out of LD_LIBRARY_PATH, and install NVIDIA's driver",
            ),
            INSUFFICIENT_DRIVER | COMPAT_NOT_SUPPORTED => error(
                Problem::DriverTooOld,
                format!("the kernel's driver is older than the CUDA library that loaded: {name}"),
                "update the driver, or take CUDA's `compat` folder out of the library path",
            ),
            SYSTEM_DRIVER_MISMATCH => failed(
                "its library and its kernel module differ in version; reboot if it was just updated",
            ),
            SYSTEM_NOT_READY => {
                failed("start the nvidia-fabricmanager service, in the driver's version")
            }
            _ => failed(
                "check that `nvidia-smi` works and the nvidia_uvm module is loaded, and read `dmesg`",
            ),
        }
    }

    fn no_device(&self) -> Finding {
        let choices = match self.cards.len() {
            0 | 1 => "0".to_owned(),
            count => format!("distinct numbers from 0 to {}", count - 1),
        };
        let remedy = format!("unset CUDA_VISIBLE_DEVICES, or set it to {choices}");
        match self.cuda_visible_devices.as_deref() {
            Some(value) if value.trim().is_empty() => error(
                Problem::DeviceHidden,
                "CUDA_VISIBLE_DEVICES is the empty string, which hides every GPU",
                remedy,
            ),
            // Device 0 would be visible if there were one.
            Some(value) if !self.cards.is_empty() || value.trim() != "0" => error(
                Problem::DeviceHidden,
                format!("CUDA_VISIBLE_DEVICES={value:?} hides every GPU"),
                remedy,
            ),
            _ if !self.cards.is_empty() => error(
                Problem::NoDevice,
                "NVML sees a GPU, and CUDA finds none",
                "check the permissions of /dev/nvidia*; a GPU in MIG mode needs an instance",
            ),
            _ => error(
                Problem::NoDevice,
                "the driver finds no GPU",
                "check that `nvidia-smi` lists one; under Slurm ask for `--gpus`, and start a \
                 container with `--gpus all`",
            ),
        }
    }

    /// Launchers hide devices on purpose, so this is only a warning.
    fn partly_hidden(&self, devices: &[Device]) -> Option<Finding> {
        let value = self.cuda_visible_devices.as_deref()?;
        let visible: Vec<_> = devices
            .iter()
            .map(|it| it.uuid.clone())
            .collect::<Option<_>>()?;
        let hidden = self.cards.iter().filter(|it| !visible.contains(&it.uuid));
        let hidden: Vec<String> = hidden.map(|card| format!("GPU {}", card.index)).collect();
        (!hidden.is_empty()).then(|| {
            warning(
                Problem::DeviceHidden,
                format!("CUDA_VISIBLE_DEVICES={value:?} hides {}", hidden.join(", ")),
                "if the program needs more, list them there; CUDA numbers the visible ones from 0 \
                 and ignores everything after an invalid entry",
            )
        })
    }

    fn device(&self, ordinal: usize, device: &Device) -> Finding {
        let same = |card: &&Card| Some(&card.uuid) == device.uuid.as_ref();
        let card = self.cards.iter().find(same);
        let name = match card {
            Some(card) => format!("cuda:{ordinal} (GPU {}, {})", card.index, card.name),
            None => format!("cuda:{ordinal}"),
        };
        let others = String::from_iter(device.others.iter().map(|it| format!("; {it}")));
        match &device.context {
            Ok(None) => ok(format!("{name} takes a context{others}")),
            Ok(Some((free, total))) => ok(format!("{name} has {free} free of {total}{others}")),
            Err(failure) if failure.code == OUT_OF_MEMORY => {
                let free = card.and_then(|card| card.free.zip(card.total));
                let free = free.map(|(free, total)| format!(", with {free} free of {total}"));
                let free = free.unwrap_or_default();
                error(
                    Problem::NoRoomForContext,
                    format!("{name} has no room for a context{free}{others}"),
                    "a context takes several hundred MiB: stop a process on that GPU \
                     (`gpu-guard usage` lists them), or pick another with CUDA_VISIBLE_DEVICES",
                )
            }
            Err(failure) => error(
                Problem::DeviceUnavailable,
                format!("{name} refuses a context: {}{others}", failure.name),
                if failure.code == DEVICE_UNAVAILABLE {
                    "its compute mode admits one process or none (`nvidia-smi -q -d COMPUTE`): \
                     wait for it, or pick another GPU with CUDA_VISIBLE_DEVICES"
                } else {
                    "read `nvidia-smi -q` and `dmesg` for a fault of that GPU"
                },
            ),
        }
    }
}

impl Cupti {
    fn finding(&self) -> Finding {
        let cost = "so allocations in the driver get no backtrace";
        match self {
            Cupti::Ready(which) => ok(format!("{which} is there to watch the driver")),
            Cupti::Unusable(cause) => warning(
                Problem::CuptiMissing,
                format!("CUPTI does not work, {cost}: {cause}"),
                "set GPU_GUARD_CUPTI to a libcupti file that suits the driver",
            ),
            Cupti::Missing { driver_major } => warning(
                Problem::CuptiMissing,
                format!("CUPTI is missing, {cost}"),
                format!(
                    "install the CUDA toolkit or `pip install {}`, or set GPU_GUARD_CUPTI to a \
                     libcupti file",
                    pip_package(*driver_major)
                ),
            ),
            Cupti::Taken => warning(
                Problem::CuptiTaken,
                format!("CUPTI is taken by another tool in this process, {cost}"),
                "run without Nsight, compute-sanitizer or the framework's profiler, and unset \
                 CUDA_INJECTION64_PATH",
            ),
            Cupti::Refused(refusal) => warning(
                Problem::CuptiMissing,
                format!("{refusal}, {cost}"),
                refusal.remedy(),
            ),
            Cupti::NewerThanDriver => warning(
                Problem::DriverTooOld,
                format!("the driver is too old for the installed CUPTI, {cost}"),
                "update the driver, or set GPU_GUARD_CUPTI to the libcupti of the driver's release",
            ),
        }
    }
}
