//! The user's gauges and flushes.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::config::Rules;
use crate::model::{Layer, Memory, Place, Size, Source};
use crate::runtime::guard::list;
use crate::runtime::guard::source::{MemorySource, Total, may_call_user};
use crate::runtime::process::{Key, harness};
use crate::runtime::thread::context::{self, UserHook};
use crate::sys::lock::Lock;

/// The process's gauges, each with the thread that made it.
static GAUGES: Lock<Vec<(Key, Weak<UserHook>)>> = Lock::new(Vec::new());

/// Offers a gauge to the guards of other threads too.
pub(crate) fn share(hook: &Arc<UserHook>) {
    if let (Some(_), Some(thread)) = (gauge_name(hook), context::with(|it| it.key)) {
        let mut gauges = GAUGES.lock();
        gauges.retain(|(_, gauge)| gauge.strong_count() > 0);
        gauges.push((thread, Arc::downgrade(hook)));
    }
}

/// The thread's hooks, oldest first. If it has no gauge and the process is not shared, the gauges of the
/// threads that have no guard follow.
fn on_offer() -> Vec<Arc<UserHook>> {
    let mut hooks = context::hooks();
    if !harness::is_shared() && hooks.iter().all(|it| gauge_name(it).is_none()) {
        let gauges = GAUGES.lock().clone();
        let unclaimed = gauges
            .iter()
            .filter(|(thread, _)| !list::has_guard(*thread));
        hooks.extend(unclaimed.filter_map(|(_, gauge)| gauge.upgrade()));
    }
    hooks
}

struct HookSource {
    /// The hooks on offer when the guard started. Each stops applying when the user drops it.
    first: Arc<[Original]>,
    index: usize,
    /// A gauge's number among the guard's gauges.
    number: Option<u16>,
}

struct Original {
    hook: Weak<UserHook>,
    gauge_name: Option<String>,
}

fn gauge_name(hook: &UserHook) -> Option<&str> {
    match hook {
        UserHook::Gauge(name, _) => Some(name),
        UserHook::Flush(_) => None,
    }
}

pub(super) fn for_guard() -> impl Iterator<Item = Box<dyn MemorySource>> {
    let original = |hook: &Arc<UserHook>| Original {
        hook: Arc::downgrade(hook),
        gauge_name: gauge_name(hook).map(str::to_owned),
    };
    let first: Arc<[_]> = on_offer().iter().map(original).collect();
    let mut numbers = 0..=u16::MAX;
    (0..first.len()).map(move |index| {
        let number = first[index]
            .gauge_name
            .as_ref()
            .and_then(|_| numbers.next());
        let first = first.clone();
        Box::new(HookSource {
            first,
            index,
            number,
        }) as _
    })
}

impl HookSource {
    fn callable(&self) -> Option<Arc<UserHook>> {
        may_call_user().then(|| {
            self.first[self.index]
                .hook
                .upgrade()
                .or_else(|| self.successor())
        })?
    }

    /// The hook that has taken this one's place, as when each epoch makes its own. Hooks of one name
    /// succeed each other in the order in which they were made.
    #[cold]
    fn successor(&self) -> Option<Arc<UserHook>> {
        let name = self.first[self.index].gauge_name.as_deref();
        let is_vacant =
            |it: &&Original| it.gauge_name.as_deref() == name && it.hook.strong_count() == 0;
        let rank = self.first[..self.index].iter().filter(is_vacant).count();
        let is_new = |hook: &Arc<_>| {
            self.first
                .iter()
                .all(|it| it.hook.as_ptr() != Arc::as_ptr(hook))
        };
        let hooks = on_offer().into_iter();
        hooks
            .filter(|it| gauge_name(it) == name && is_new(it))
            .nth(rank)
    }
}

impl MemorySource for HookSource {
    fn describe(&self, rules: &Rules) -> Option<Source> {
        let name = self.first[self.index].gauge_name.clone()?;
        rules
            .judges(Memory::Device)
            .then_some(Source::Gauge { name })
    }

    fn is_polled(&self) -> bool {
        true
    }

    fn flush(&self) {
        if let Some(UserHook::Flush(flush)) = self.callable().as_deref() {
            flush();
        }
    }

    fn read(&self) -> Vec<Total> {
        let hook = self.callable();
        let (Some(UserHook::Gauge(_, read)), Some(number)) = (hook.as_deref(), self.number) else {
            return Vec::new();
        };
        let place = Place::host(Memory::Device).at(Layer::Gauge(number));
        let (used, high) = (Size::bytes(read()), None);
        vec![Total { place, used, high }]
    }
}

/// The gauges of the whole process, for a guard that starts before the program makes them. Those of one name are
/// one total.
#[derive(Default)]
pub(super) struct AllGauges {
    names: Lock<Vec<String>>,
}

impl MemorySource for AllGauges {
    fn describe(&self, _: &Rules) -> Option<Source> {
        None
    }

    fn describe_all(&self, rules: &Rules) -> Vec<Source> {
        let names = self.names.lock().clone().into_iter();
        let names = names.filter(|_| rules.judges(Memory::Device));
        names.map(|name| Source::Gauge { name }).collect()
    }

    fn is_polled(&self) -> bool {
        true
    }

    fn read(&self) -> Vec<Total> {
        let gauges = GAUGES.lock().clone();
        let mut sums = BTreeMap::<usize, Size>::new();
        for hook in gauges.iter().filter_map(|(_, it)| it.upgrade()) {
            if let (UserHook::Gauge(name, read), true) = (&*hook, may_call_user()) {
                let (used, mut names) = (Size::bytes(read()), self.names.lock());
                let number = names.iter().position(|it| it == name).unwrap_or_else(|| {
                    names.push(name.clone());
                    names.len() - 1
                });
                drop(names);
                *sums.entry(number).or_default() += used;
            }
        }
        let total = |(number, used): (usize, Size)| {
            let place = Place::host(Memory::Device).at(Layer::Gauge(number.try_into().ok()?));
            let high = None;
            Some(Total { place, used, high })
        };
        sums.into_iter().filter_map(total).collect()
    }
}
