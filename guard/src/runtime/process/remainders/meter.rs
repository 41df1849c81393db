//! Reads the remainders, within a share of the time, and keeps what `allow` has added to each.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::devices::Devices;
use super::open_allows::{self, Exempt};
use crate::config::keepers;
use crate::model::{DeviceTotals, Exemption, Layer, Place, SignedBytes, Size, signed};
use crate::runtime::process::state;
use crate::sys::heap_sums;
use crate::sys::lock::{Own, Tracking};
use crate::sys::malloc::Malloc;

#[derive(Default)]
struct Meter {
    levels: BTreeMap<Place, Level>,
    /// The size of each `allow_up_to`.
    limits: BTreeMap<Arc<str>, Size>,
    devices: Devices,
    /// The time that each slow source has taken, for each need.
    spent: BTreeMap<(Slow, Need), Duration>,
    /// The most that the guard's own small blocks have held at a reading.
    most_own: SignedBytes,
}

#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub bytes: SignedBytes,
    /// All that has been added to it inside `allow`.
    pub allowed: SignedBytes,
    first: SignedBytes,
    /// The widest `allow` that has been open since it was read.
    exempt: Exempt,
}

/// The driver and NVML are called under this lock, so it is not one of the guard's own.
static METER: LazyLock<(Instant, Mutex<Meter>)> =
    LazyLock::new(|| (Instant::now(), Mutex::default()));

/// How many live guards judge the remainders.
static JUDGES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct Measurement {
    pub levels: Vec<(Place, Level)>,
    pub devices: Vec<DeviceTotals>,
    /// The remainders that the process has, and that cannot be read.
    pub unseen: Vec<Layer>,
}

/// Whether a context has started or ended since `malloc` was last read.
static HAVE_CONTEXTS_CHANGED: AtomicBool = AtomicBool::new(false);

/// CUPTI takes megabytes from `malloc` for each context and never frees them, which is not the program's leak.
pub(crate) fn note_context() {
    HAVE_CONTEXTS_CHANGED.store(true, Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slow {
    Devices,
    Malloc,
}

/// What a reading is for, which decides how much time all such readings of a slow source may take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Optional,
    /// A verdict on a short run rests on it, but a program can have thousands of those.
    ShortRun,
    /// A verdict rests on it, and such readings get ever rarer.
    LongRun,
}

impl Need {
    fn share(self, elapsed: Duration) -> Duration {
        match self {
            Self::Optional => Duration::from_millis(100) + elapsed / 500,
            Self::ShortRun => Duration::from_secs(1) + elapsed / 500,
            Self::LongRun => Duration::MAX,
        }
    }
}

fn with_meter<R: Default>(work: impl FnOnce(&mut Meter) -> R) -> R {
    if state::is_off() || state::is_ending() {
        return R::default();
    }
    let _untracked = Tracking::Off.limit();
    work(&mut METER.1.lock().unwrap_or_else(PoisonError::into_inner))
}

pub(crate) fn add_judge() {
    open_allows::leave_this_threads();
    if JUDGES.fetch_add(1, Relaxed) == 0 {
        with_meter(|meter| {
            let spent = std::mem::take(&mut meter.spent);
            *meter = Meter {
                spent,
                ..Meter::default()
            };
        });
    }
}

pub(crate) fn remove_judge() {
    JUDGES.fetch_sub(1, Relaxed);
}

/// Copies a result of the guard's into memory that is the program's, since the program will free it.
pub(crate) fn for_the_program<T: Clone>(result: T) -> T {
    if JUDGES.load(Relaxed) == 0 {
        return result;
    }
    let (result, _untracked) = (Own::new(result), Tracking::Foreign.limit());
    T::clone(&result)
}

pub(crate) fn measure(need: Need) -> Measurement {
    with_meter(|meter| meter.read(need))
}

/// Reads only the devices, for a guard that judges no remainder.
pub(crate) fn measure_devices(need: Need) -> Measurement {
    with_meter(|meter| {
        let mut found = Measurement::default();
        meter.slowly((Slow::Devices, need), |meter| {
            _ = meter.read_devices(&mut found)
        });
        found
    })
}

/// An `allow` has opened. `is_wider` says whether it exempts more than those that were open.
pub(super) fn allow_opened(exemption: &Exemption, is_wider: bool) {
    if JUDGES.load(Relaxed) > 0 {
        with_meter(|meter| {
            (meter.limits).extend(exemption.limit.map(|it| (exemption.reason.clone(), it)));
            if is_wider {
                meter.read(Need::Optional);
            }
            (meter.levels.values_mut())
                .for_each(|it| it.exempt = it.exempt.max(Exempt::of(exemption)));
        });
    }
}

/// Less is exempt than was.
pub(super) fn allow_closed() {
    if JUDGES.load(Relaxed) > 0 {
        with_meter(|meter| _ = meter.read(Need::Optional));
    }
}

impl Meter {
    fn read_devices(&mut self, found: &mut Measurement) -> Vec<(Place, SignedBytes)> {
        let remainders = self.devices.read(&mut found.devices);
        let is_unknown = found.devices.iter().any(|it| it.process.is_none());
        found.unseen.extend(is_unknown.then_some(Layer::Remainder));
        remainders
    }

    fn slowly(&mut self, reading: (Slow, Need), work: impl FnOnce(&mut Self)) {
        let (start, spent) = (
            Instant::now(),
            self.spent.get(&reading).copied().unwrap_or_default(),
        );
        if spent < reading.1.share(start - METER.0) {
            work(self);
            self.spent.insert(reading, spent + start.elapsed());
        }
    }

    fn read(&mut self, need: Need) -> Measurement {
        static MALLOC: OnceLock<Option<Malloc>> = OnceLock::new();

        let (mut found, mut readings) = (Measurement::default(), Vec::new());
        let heap = heap_sums::sums();
        // Where keepers are asked for, each small block is judged.
        let small = heap.filter(|_| !keepers::are_asked_for());
        readings.extend(small.map(|it| {
            // If the guard ever frees a block of the program's, that must not look like the program's gain.
            self.most_own = self.most_own.max(it.own);
            (
                Place::HEAP.at(Layer::SmallBlocks),
                it.small + it.own - self.most_own,
            )
        }));
        self.slowly((Slow::Devices, need), |meter| {
            readings.extend(meter.read_devices(&mut found))
        });
        self.slowly((Slow::Malloc, need), |meter| {
            let place = Place::HEAP.at(Layer::Malloc);
            let earlier = meter.levels.get(&place).map(|it| it.bytes);
            match heap.map(|_| *MALLOC.get_or_init(Malloc::find)) {
                Some(Some(malloc)) => {
                    readings.extend(malloc.beyond_rust(earlier).map(|it| (place, it)))
                }
                Some(None) => found.unseen.push(Layer::Malloc),
                None => {}
            }
        });
        let limit = signed(self.limits.values().copied().sum());
        for (place, bytes) in readings {
            let level = self.levels.entry(place).or_insert(Level {
                bytes,
                allowed: 0,
                first: bytes,
                exempt: Exempt::No,
            });
            if place.layer == Layer::Malloc && HAVE_CONTEXTS_CHANGED.swap(false, Relaxed) {
                level.exempt = Exempt::Fully;
            }
            match level.exempt {
                Exempt::No => {}
                Exempt::UpToLimit if bytes - level.first > limit => {}
                _ => level.allowed += bytes - level.bytes,
            }
            (level.bytes, level.exempt) = (bytes, open_allows::widest());
            found.levels.push((place, *level));
        }
        found
    }
}
