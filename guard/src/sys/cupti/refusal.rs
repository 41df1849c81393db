//! The machines on which no copy of CUPTI can be used.

use std::fs::File;
use std::path::Path;

/// A `CUptiResult`.
pub(crate) type Code = std::ffi::c_int;

/// Why the machine rules CUPTI out. The message is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("this user may not profile the GPU")]
    Privileges,
    #[error("this Jetson's profiling devices cannot be opened, and CUPTI may crash without them")]
    JetsonDevices,
    #[error("CUPTI does not support this virtual GPU")]
    VirtualGpu,
    #[error("the hypervisor does not allow profiling")]
    Hypervisor,
    #[error("confidential computing forbids profiling")]
    ConfidentialComputing,
    #[error("CUPTI does not support mining processors (CMP)")]
    MiningProcessor,
    #[error("CUPTI does not support this MIG instance")]
    Mig,
    #[error("CUPTI does not support GPUs that are joined by SLI")]
    Sli,
    #[error("CUPTI does not support this GPU under WSL")]
    Wsl,
}

impl Refusal {
    /// The numbers are those of `cupti_result.h`.
    pub fn of(code: Code) -> Option<Self> {
        Some(match code {
            33 => Self::VirtualGpu,
            35 => Self::Privileges,
            40 => Self::Hypervisor,
            41 => Self::ConfidentialComputing,
            42 => Self::MiningProcessor,
            43 => Self::Mig,
            44 => Self::Sli,
            45 => Self::Wsl,
            _ => return None,
        })
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Privileges => {
                "run as an administrator, give the container `--cap-add=SYS_ADMIN`, or load the driver with \
                 `NVreg_RestrictProfilingToAdminUsers=0`"
            }
            Self::JetsonDevices => {
                "run as root, or join the group that owns `/dev/nvgpu/*/prof*`, usually `debug`, and pass \
                 those devices to any container"
            }
            Self::VirtualGpu => "run on a GPU that is passed through whole",
            Self::Hypervisor => {
                "have the host's administrator enable profiling for this virtual machine"
            }
            Self::ConfidentialComputing => {
                "test on a GPU whose confidential mode is `devtools` or off"
            }
            Self::MiningProcessor => "run on another GPU",
            Self::Mig => "run on a GPU that is not divided",
            Self::Sli => "turn SLI off",
            Self::Wsl => "update the Windows driver, or run outside WSL",
        }
    }
}

/// On a Jetson, CUPTI may crash where it should refuse. So this is asked first, of the file system at `root`.
pub(super) fn before_subscribing(root: &Path) -> Result<(), Refusal> {
    let root = glob::Pattern::escape(&root.to_string_lossy());
    let find = |patterns: [&str; 2]| {
        let paths = patterns.map(|pattern| glob::glob(&format!("{root}/dev/{pattern}")));
        Vec::from_iter(paths.into_iter().flatten().flatten().flatten())
    };
    // Only a Jetson's own driver has these devices. A container may have been given them without the next.
    let is_jetson = !find(["nvgpu", "nvhost-ctrl-gpu"]).is_empty();
    let profiling = find(["nvgpu/*/prof*", "nvhost-prof-gpu"]);
    let opens = |path| File::options().read(true).write(true).open(path).is_ok();
    match is_jetson && (profiling.is_empty() || !profiling.iter().all(opens)) {
        true => Err(Refusal::JetsonDevices),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Not even root can open a folder for writing, so one stands for a device that is forbidden.
    fn allows(devices: &[&str], forbidden: &[&str]) -> bool {
        let root = tempfile::tempdir().unwrap();
        let dev = root.path().join("dev");
        for device in devices.iter().map(|it| dev.join(it)) {
            std::fs::create_dir_all(device.parent().unwrap()).unwrap();
            std::fs::write(device, "").unwrap();
        }
        for device in forbidden {
            std::fs::create_dir_all(dev.join(device)).unwrap();
        }
        before_subscribing(root.path()).is_ok()
    }

    #[test]
    fn a_jetson_needs_all_its_profiling_devices() {
        let (control, profiler) = ("nvgpu/igpu0/ctrl", "nvgpu/igpu0/prof");
        assert!(allows(&["nvidia0"], &[]));
        assert!(allows(&[control, profiler], &[]));
        assert!(allows(&["nvhost-ctrl-gpu", "nvhost-prof-gpu"], &[]));
        assert!(!allows(&[control], &[]));
        assert!(!allows(&[control, profiler], &["nvgpu/igpu0/prof-dev"]));
        assert!(!allows(&["nvhost-ctrl-gpu"], &["nvhost-prof-gpu"]));
    }
}
