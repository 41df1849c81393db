//! A keeper as text.

use super::plural;
use crate::model::{Held, Keeper, KeeperKind, Size};

/// The last line of a report whose keepers were not looked for.
pub(super) const HOW_TO_ASK: &str =
    "run again with `GPU_GUARD_KEEPERS=1` to see the line that keeps this memory";

const FORGOTTEN: &str =
    "nothing on Rust's heap, in a static or on this thread's stack points at what this line made";
const IN_A_CYCLE: &str = "these blocks point at each other, and nothing else points at them";

/// The calls that make a collection with room to spare, so that adding to it allocates nothing.
const MAKERS: [&str; 8] = [
    "with_capacity",
    "with_capacity_and_hasher",
    "reserve",
    "reserve_exact",
    "from_elem",
    "collect",
    "sync_channel",
    "bounded",
];

impl Keeper {
    /// What its line does.
    pub(crate) fn action(&self) -> String {
        let steps = plural(self.steps, "step");
        match self.kind {
            KeeperKind::Collection => format!("keeps something from each of {steps}"),
            KeeperKind::Chain => format!("points at its last value, in a chain over {steps}"),
            KeeperKind::Forgotten => format!("was forgotten in each of {steps}"),
            KeeperKind::Cycle => format!("was left in a reference cycle in each of {steps}"),
        }
    }

    pub(super) fn brief(&self) -> String {
        let line = self.location().map(ToString::to_string).unwrap_or_default();
        let held = self.bytes + self.shared;
        format!("{line} {}, and holds {held}", self.action())
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let kind = match self.kind {
            KeeperKind::Collection => self.whose_collection(),
            KeeperKind::Chain => None,
            KeeperKind::Forgotten => Some(FORGOTTEN.to_owned()),
            KeeperKind::Cycle => Some(IN_A_CYCLE.to_owned()),
        };
        kind.into_iter().chain([self.holdings()]).collect()
    }

    fn whose_collection(&self) -> Option<String> {
        if let Some(frame) = self.library_location() {
            let library = frame.library.as_deref()?;
            return Some(format!("the collection is inside {library}, at {frame}"));
        }
        let called = self.frames.iter().take_while(|it| !it.is_users()).last()?;
        MAKERS.contains(&called.bare_name()).then(|| {
            "this line made the collection, with room to spare; look for the one that adds to it"
                .to_owned()
        })
    }

    fn holdings(&self) -> String {
        let (all, shared) = (self.bytes + self.shared, self.shared);
        let lines = plural(self.lines, "line");
        let from = match &self.largest {
            None if all == Size::ZERO => return "it holds blocks that the framework made".into(),
            Some(Held { frame, .. }) if all == Size::ZERO => {
                return format!(
                    "the leaked blocks cannot be traced, but it holds what the framework made on the \
                     heap for {lines}, the most for {frame}"
                );
            }
            None => String::new(),
            Some(Held { frame, .. }) if self.lines == 1 => format!(" from {frame}"),
            Some(Held { frame, bytes }) => {
                format!(" from {lines}; the most, {bytes}, from {frame}")
            }
        };
        // The newest blocks are nearly always in use elsewhere too, which is not worth a word.
        match shared.get() > all.get() / 4 {
            true => format!("it holds {all}{from}; {shared} of that is also held elsewhere"),
            false => format!("it holds {all}{from}"),
        }
    }
}
