//! The checks, one to a file. To add one, implement [`Checker`], list it in [`all`], and give it its
//! wording in `report/explain/`.

mod allocation;
mod checker;
mod growth;
mod leak;
mod old_frees;
mod peak;
mod spike;

pub(super) use checker::{Allocated, Checker, StepEnd};

/// Every check, as it is before the first event.
pub(super) fn all() -> Vec<Box<dyn Checker>> {
    vec![
        Box::<allocation::Allocation>::default(),
        Box::<growth::Growth>::default(),
        Box::<spike::Spike>::default(),
        Box::<leak::Leak>::default(),
        Box::new(peak::Peak),
    ]
}
