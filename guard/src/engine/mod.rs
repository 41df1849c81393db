//! Decides what is a violation. No I/O, no CUDA and no threads: live and replayed events alike.
//!
//! A [`Ledger`] knows every live block and which guards count it. Each guard has a [`Judge`], which
//! keeps an account for every place and returns [`Finding`]s when a step ends.

#![forbid(unsafe_code)]

mod account;
mod block;
mod finding;
mod judge;
mod ledger;
mod meter;
#[cfg(test)]
mod model;
mod rise;
mod rules;
mod site;

pub(crate) use block::{
    Address, Block, Claim, Epoch, GuardId, Marks, Space, StackId, StepId, Worker,
};
pub(crate) use finding::{Cause, Finding};
pub(crate) use judge::Judge;
pub(crate) use ledger::{Entry, Ledger, Seat};
pub(crate) use meter::Reading;
pub(crate) use rules::Rules;
pub(crate) use site::{Few, Site};

use crate::Size;

/// A difference in bytes. Wide enough that no sum of sizes overflows it.
pub(crate) type Level = i128;

pub(crate) fn level(size: Size) -> Level {
    size.get().into()
}

/// A level as a size: zero if it is negative.
pub(crate) fn size(level: Level) -> Size {
    Size::bytes(level.max(0).try_into().unwrap_or(u64::MAX))
}

/// `push` builds its value on the stack and then copies it, which stalls the processor for longer
/// than the rest of an empty step takes. This makes the room first.
#[inline]
pub(crate) fn push_in_place<T>(list: &mut Vec<T>, make: impl FnOnce() -> T) {
    list.extend(std::iter::once_with(make));
}
