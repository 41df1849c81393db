//! A device's remainders: the pool's reserve beyond its greatest use, and what NVML shows beyond all that is known.

use std::collections::BTreeMap;

use super::frameworks;
use crate::model::frameworks::Fact;
use crate::model::{
    Block, DeviceTotals, Layer, Memory, Ordinal, Place, SignedBytes, Size, signed, size,
};
use crate::sys::cuda::{self, Counter, Driver};
use crate::sys::lock::Lock;
use crate::sys::nvml;

/// The driver packs smaller blocks together, and gives any other whole pages of twice this size.
const HALF_PAGE: u64 = 1 << 20;

/// What the followed blocks outside the driver's pool take of each device.
static UNPOOLED: Lock<BTreeMap<Ordinal, SignedBytes>> = Lock::new(BTreeMap::new());

/// Counts such a block, or with a `sign` of -1 its free.
#[cold]
pub(crate) fn note_unpooled(block: &Block, sign: SignedBytes) {
    let taken = match block.size.get() {
        bytes @ ..=HALF_PAGE => bytes,
        bytes => bytes.div_ceil(2 * HALF_PAGE).saturating_mul(2 * HALF_PAGE),
    };
    if let Some(device) = block.place.device {
        *UNPOOLED.lock().entry(device).or_default() += sign * SignedBytes::from(taken);
    }
}

#[derive(Default)]
pub(super) struct Devices(BTreeMap<Ordinal, Device>);

struct Device {
    uuid: Option<String>,
    /// The pool's high mark at the first reading, which is older than the guards, and its greatest use since.
    old_mark: Size,
    greatest_use: Size,
    /// The card's free memory with all that is known added back, and the remainder, when NVML was last asked.
    latest: Option<(SignedBytes, SignedBytes)>,
}

impl Devices {
    /// Adds each device's totals to `found`, and returns its remainders.
    pub fn read(&mut self, found: &mut Vec<DeviceTotals>) -> Vec<(Place, SignedBytes)> {
        let mut remainders = Vec::new();
        match cuda::loaded().filter(|it| it.is_in_use()) {
            Some(driver) => {
                for device in driver.devices_in_use() {
                    self.read_device(driver, device, found, &mut remainders);
                }
            }
            // Without CUDA, the cards have no numbers.
            None if frameworks::any_has(Fact::Draws) => {
                let place = Place::host(Memory::Device).at(Layer::Remainder);
                remainders.extend(nvml::own_memory(None).map(|it| (place, signed(it))));
            }
            None => {}
        }
        remainders
    }

    fn read_device(
        &mut self,
        driver: &Driver,
        ordinal: Ordinal,
        found: &mut Vec<DeviceTotals>,
        remainders: &mut Vec<(Place, SignedBytes)>,
    ) {
        let known = || {
            let pool = driver.read(
                ordinal,
                [Counter::Reserved, Counter::Used, Counter::UsedHigh],
            );
            let unpooled = UNPOOLED.lock().get(&ordinal).copied();
            (pool.unwrap_or_default(), unpooled.unwrap_or(0))
        };
        let ([reserved, used, mark], unpooled) = known();
        let device = self.0.entry(ordinal).or_insert_with(|| Device {
            uuid: driver.uuid(ordinal),
            old_mark: mark,
            greatest_use: used,
            latest: None,
        });
        let mark = Some(mark).filter(|&it| it != device.old_mark);
        device.greatest_use = device.greatest_use.max(mark.unwrap_or(used));
        let place = Place::device(ordinal);
        if reserved > Size::ZERO {
            remainders.push((
                place.at(Layer::PoolReserve),
                signed(reserved - device.greatest_use),
            ));
        }

        // NVML takes up to a millisecond. The driver says in microseconds whether anything else has changed.
        let known_bytes = signed(reserved) + unpooled;
        let is_current = driver.current_device() == Some(ordinal);
        let free = is_current
            .then(|| driver.memory())
            .flatten()
            .map(|it| signed(it.free) + known_bytes);
        let unchanged = device.latest.filter(|it| Some(it.0) == free).map(|it| it.1);
        let remainder = unchanged.or_else(|| {
            Some(signed(nvml::own_memory(Some(device.uuid.as_deref()?))?) - known_bytes)
        });
        // If another thread has allocated meanwhile, the numbers do not belong together.
        let ([reserved_after, ..], unpooled_after) = known();
        if remainder.is_some() && (reserved_after, unpooled_after) != (reserved, unpooled) {
            return;
        }
        device.latest = free.zip(remainder);
        remainders.extend(remainder.map(|it| (place.at(Layer::Remainder), it)));
        let process = remainder.map(|it| size(it + known_bytes));
        found.push(DeviceTotals {
            device: ordinal,
            process,
            reserved,
            used,
        });
    }
}
