//! What a violation says once its keepers have been looked for.

use super::evidence::{IF_BOUNDED, LOOK_FOR_A_COLLECTION, NO_BACKTRACE};
use crate::model::{Check, Keeper, KeeperKind, Layer, Search};
use crate::report::Violation;

impl Violation {
    pub(crate) fn explain_keepers(&mut self, search: Search) {
        self.was_searched = true;
        match search {
            Search::Refused(reason) => self.notes.push(format!(
                "no keeper was looked for, because the system does not let the process read its own \
                 memory ({reason}); the verdict does not depend on that"
            )),
            Search::Found(keepers) => {
                self.keepers = keepers;
                self.keepers.retain(|keeper| keeper.location().is_some());
                let keeps_graphs = self.may_be_a_graph();
                match self.keepers.first().map(|it| help(it, keeps_graphs)) {
                    Some(help) => self.lead_with_keeper(help),
                    None => self.note_weak_evidence(),
                }
            }
        }
    }

    /// The first help was a guess at what the keeper now shows. It stays if it says why a collection grows.
    fn lead_with_keeper(&mut self, help: &str) {
        let is_collection = self.keepers[0].kind == KeeperKind::Collection;
        let says_why = |first: &String| {
            !first.starts_with(LOOK_FOR_A_COLLECTION) && *first != self.longer_warm_up()
        };
        let stays =
            is_collection && !self.sites.is_empty() && self.help.first().is_some_and(says_why);
        let replaced = self.help.len().min(usize::from(!stays));
        self.help.splice(..replaced, [help.to_owned()]);
        if !is_collection {
            self.help.retain(|help| help != IF_BOUNDED);
        }
        self.notes.retain(|note| !note.starts_with(NO_BACKTRACE));
        if self.place.layer == Layer::SmallBlocks {
            self.notes.retain(|note| !note.ends_with("no backtrace"));
        }
    }

    fn note_weak_evidence(&mut self) {
        if self.is_of_one_growing_block() {
            return;
        }
        let remedy = match self.check {
            Check::Growth => "; `rule = \"no_leak\"` waits for more",
            _ => "",
        };
        self.notes.push(format!(
            "the evidence is too weak to name a keeper: nothing on the heap clearly gains these \
             blocks over three steps or more{remedy}"
        ));
    }
}

/// The first keeper, for a notice.
pub(super) fn in_a_sentence(search: Search) -> Option<String> {
    let Search::Found(keepers) = search else {
        return None;
    };
    let keeper = keepers.first()?;
    let inside = keeper.library_location().map(|it| format!(", at {it}"));
    let (line, inside) = (keeper.location()?, inside.unwrap_or_default());
    Some(format!(" {line} {}{inside}.", keeper.action()))
}

fn help(keeper: &Keeper, keeps_graphs: bool) -> &'static str {
    match keeper.kind {
        KeeperKind::Collection if keeper.library_location().is_some() => {
            "the collection is the library's own: look for a method that clears it, give it fewer \
             distinct inputs, or make its owner afresh now and then"
        }
        KeeperKind::Collection if keeps_graphs => {
            "keep a number or a detached copy instead, or remove each entry when it is done with"
        }
        KeeperKind::Collection => "remove each entry when it is done with, or bound the collection",
        KeeperKind::Chain => {
            "carry a detached copy or a plain number into the next step, so that the earlier ones \
             can be freed"
        }
        KeeperKind::Forgotten => {
            "follow this value to a `mem::forget`, `ManuallyDrop`, `Box::leak` or `into_raw`, or to \
             foreign code that never releases it"
        }
        KeeperKind::Cycle => {
            "make one link of the cycle a `Weak`, or clear it before the last drop"
        }
    }
}
