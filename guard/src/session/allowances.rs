//! Keeps the blocks of each `allow_up_to` within its size.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Exemption, Place, Size};

/// What is spent of each, by reason and place.
#[derive(Default)]
pub(crate) struct Allowances(BTreeMap<(Arc<str>, Place), Spent>);

#[derive(Default)]
struct Spent {
    live: Size,
    has_run_out: bool,
}

/// A block does not fit in its allowance.
pub(super) struct RunOut {
    pub is_first: bool,
}

impl Allowances {
    /// Counts `size` against an exemption's limit until it is released, if it fits.
    pub(super) fn charge(
        &mut self,
        of: &Exemption,
        place: Place,
        size: Size,
    ) -> Result<(), RunOut> {
        if let Some(limit) = of.limit {
            let spent = self.0.entry((of.reason.clone(), place)).or_default();
            if spent.live + size > limit {
                let is_first = !std::mem::replace(&mut spent.has_run_out, true);
                return Err(RunOut { is_first });
            }
            spent.live += size;
        }
        Ok(())
    }

    pub fn release(&mut self, of: &Exemption, place: Place, size: Size) {
        if let Some(spent) = of.limit.and(self.0.get_mut(&(of.reason.clone(), place))) {
            spent.live -= size;
        }
    }
}
