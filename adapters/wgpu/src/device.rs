//! The devices that are watched.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use gpu_guard::Tracker;

use crate::blocks::{self, Blocks};
use crate::records::Event;
use crate::staging::Staging;
use crate::{Error, probe, wgpu};

/// Each device, with the number of its watches. The logger reads this, so nothing that may log is done
/// while it is locked for writing.
static WATCHED: RwLock<Vec<(Arc<WatchedDevice>, usize)>> = RwLock::new(Vec::new());

/// Watches start and stop one at a time.
static TURN: Mutex<()> = Mutex::new(());

pub(crate) fn watched() -> RwLockReadGuard<'static, Vec<(Arc<WatchedDevice>, usize)>> {
    WATCHED.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct WatchedDevice {
    device: wgpu::Device,
    ordinal: u16,
    blocks: Blocks,
    staging: Staging,
}

impl WatchedDevice {
    /// Proves the hook, and adds a device to the list under the lowest free number. One that is there
    /// already is shared, so that its blocks count once.
    pub fn start(device: &wgpu::Device) -> Result<Arc<Self>, Error> {
        let _turn = TURN.lock();
        let others = Vec::from_iter(watched().iter().map(|(it, _)| it.clone()));
        log::set_max_level(log::LevelFilter::Trace);
        let found = probe::run(device, others.iter().map(|it| &it.device))?;
        let write = || WATCHED.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = found.same_as {
            write()[index].1 += 1;
            return Ok(others[index].clone());
        }
        match (found.has_counters, blocks::NEEDS_COUNTERS) {
            (true, _) => {}
            (false, true) => return Err(Error::NoCounters),
            (false, false) => eprintln!(
                "gpu-guard: warning: staging that is never submitted will go unseen: {}",
                Error::NoCounters
            ),
        }
        let is_free = |&ordinal: &u16| others.iter().all(|it| it.ordinal != ordinal);
        let ordinal = (0..u16::MAX).find(is_free).unwrap_or(u16::MAX);
        let tracker = Tracker::new("wgpu");
        let place = tracker.device(ordinal);
        let watched = Arc::new(Self {
            device: device.clone(),
            ordinal,
            blocks: Blocks::new(device, tracker, place),
            staging: Staging::new(device.clone(), ordinal),
        });
        write().push((watched.clone(), 1));
        Ok(watched)
    }

    /// Ends one watch. The caller's own reference keeps the device from being dropped under the lock.
    pub fn stop(self: &Arc<Self>) {
        let _turn = TURN.lock();
        let mut all = WATCHED.write().unwrap_or_else(PoisonError::into_inner);
        all.retain_mut(|(it, watches)| {
            *watches -= usize::from(Arc::ptr_eq(it, self));
            *watches > 0
        });
    }

    pub fn note(&self, event: &Event) {
        self.staging.note(event, self.blocks.note(event));
    }

    /// The end of a step, or either side of an `allow`.
    pub fn pass_boundary(&self) {
        self.blocks.note(&Event::Other);
        self.staging.pass_boundary();
    }
}

/// Runs `work` while no watch starts or stops.
pub(crate) fn between_changes(work: impl FnOnce()) {
    let _turn = TURN.lock();
    work();
}
