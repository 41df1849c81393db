//! Where the blocks of each context, stream and pool lie. The driver is asked once about each.

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::streams::Stream;
use crate::model::{Ordinal, Place};
use crate::sys::cuda::{Driver, Handle};
use crate::sys::lock::Lock;

/// What decides where a block goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// By CUPTI's number for it.
    Context(u32),
    /// With the caller's context, since destroying a context ends its streams without a call.
    Stream(u64, u32),
    Pool(u64),
}

pub(super) struct Places(Lock<FxHashMap<Owner, Place>>);

impl Places {
    pub const fn new() -> Self {
        Self(Lock::new(FxHashMap::with_hasher(FxBuildHasher)))
    }

    #[inline]
    pub fn of_context(&self, driver: &'static Driver, context: u32) -> Place {
        self.of_stream(driver, context, Stream::Legacy)
    }

    /// A stream belongs to a device, which need not be that of the caller's context.
    #[inline(always)]
    pub fn of_stream(&self, driver: &'static Driver, context: u32, stream: Stream) -> Place {
        Place::device(match driver.is_known_to_have_one_device() {
            true => 0,
            false => self.among_devices(driver, context, stream),
        })
    }

    #[inline(never)]
    fn among_devices(&self, driver: &'static Driver, context: u32, stream: Stream) -> Ordinal {
        let owner = match stream {
            Stream::Created(handle) => Owner::Stream(handle, context),
            _ => Owner::Context(context),
        };
        let found = self.find(driver, owner, move |driver| {
            let device = match stream {
                _ if driver.device_count() == 1 => Some(0),
                // SAFETY: the driver has accepted the stream, in a call that has yet to return.
                Stream::Created(handle) => unsafe { driver.stream_device(handle as Handle) },
                _ => driver.current_device(),
            };
            device.map(Place::device)
        });
        found.and_then(|it| it.device).unwrap_or(0)
    }

    /// `block` is one that the pool has just given, which shows the place of a pool from before the watch.
    pub fn of_pool(&self, driver: &'static Driver, pool: u64, block: Option<u64>) -> Option<Place> {
        let owner = Owner::Pool(pool);
        match block {
            Some(address) => self.find(driver, owner, move |it| Some(it.block_at(address)?.0)),
            None => self.0.lock().get(&owner).copied(),
        }
    }

    fn find(
        &self,
        driver: &'static Driver,
        owner: Owner,
        query: impl FnOnce(&Driver) -> Option<Place> + Send + 'static,
    ) -> Option<Place> {
        let known = self.0.lock().get(&owner).copied();
        known.or_else(|| {
            let place = driver.ask(query)?;
            self.0.lock().insert(owner, place);
            Some(place)
        })
    }

    #[cold]
    pub fn pool_created(&self, pool: u64, place: Place) {
        self.0.lock().insert(Owner::Pool(pool), place);
    }

    /// The handle of a stream or a pool is about to be free for another.
    #[cold]
    pub fn destroying(&self, handle: u64) {
        let is_it = |owner| matches!(owner, Owner::Stream(it, _) | Owner::Pool(it) if it == handle);
        self.0.lock().retain(|&owner, _| !is_it(owner));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
