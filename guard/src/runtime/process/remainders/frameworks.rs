//! Which frameworks the program was built with. Their memory may lie in a remainder, where no stack shows them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::model::frameworks::{self, Fact};
use crate::sys::memory;

/// A package's name is no longer.
const LONGEST_NAME: usize = 64;

/// A crate's panic messages hold the paths of its files, such as `wgpu-core-31.0.0/src/device.rs`.
static BUILT_IN: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let mut found = BTreeSet::new();
    memory::find_in_constants(b"/src/", |before| {
        let before = &before[before.len().saturating_sub(LONGEST_NAME)..];
        let package = before.rsplit(|&byte| byte == b'/').next();
        let family = package.and_then(|it| it.split(|&byte| byte == b'-').next());
        let mut known = frameworks::with(Fact::HasHandles);
        found.extend(known.find(|it| Some(it.as_bytes()) == family));
    });
    found
});

/// Those, and the families with a cache of plans whose libraries have been loaded by now. Hold no lock.
pub(crate) fn in_use() -> Vec<String> {
    let mut found = BUILT_IN.clone();
    for file in memory::library_files() {
        let facts = frameworks::facts_of(frameworks::library_at(&file));
        let caches = facts.filter(|it| matches!(it, Fact::PlanCache(_)));
        found.extend(caches.flat_map(frameworks::with));
    }
    found.into_iter().map(str::to_owned).collect()
}

pub(super) fn any_has(fact: Fact) -> bool {
    frameworks::with(fact).any(|it| BUILT_IN.contains(it))
}
