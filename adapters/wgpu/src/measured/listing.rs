//! The allocator's list of its blocks, which has exact sizes but takes long to make. Vulkan has none in wgpu 27.

use std::time::{Duration, Instant};

use gpu_guard::Size;

use super::ledger::{Name, is_about};
use crate::records::{Kind, Label};
use crate::wgpu;

/// The lists may take this long, and a quarter of the time since the watch began.
const ALLOWANCE: Duration = Duration::from_secs(1);
const SHARE: u32 = 4;

/// The records do not tell an empty label from none, but the list does.
fn is_listed_as(name: &Name, listed: &Label) -> bool {
    let unlabeled = match name.kind {
        Kind::Buffer => "Unlabeled buffer",
        Kind::Texture => "Unlabeled texture",
    };
    *listed == name.label || (name.label.0.is_empty() && *listed.0 == *unlabeled)
}

fn list(device: &wgpu::Device) -> impl Iterator<Item = (Label, Size)> + use<> {
    let blocks = device
        .generate_allocator_report()
        .into_iter()
        .flat_map(|it| it.allocations);
    blocks.map(|it| (Label::escape(&it.name), Size::bytes(it.size)))
}

/// Each block. The list does not tell buffers from textures, so one with a label is given as both.
pub(super) fn all(device: &wgpu::Device) -> impl Iterator<Item = (Name, Size)> {
    list(device).flat_map(|(listed, size)| {
        let label = match listed.0.starts_with("Unlabeled ") {
            true => Label::default(),
            false => listed.clone(),
        };
        let names = [Kind::Buffer, Kind::Texture].map(|kind| Name::new(kind, &label));
        let names = names
            .into_iter()
            .filter(move |it| is_listed_as(it, &listed));
        names.map(move |it| (it, size))
    })
}

pub(super) struct Listing {
    started: Instant,
    spent: Duration,
}

impl Listing {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            spent: Duration::ZERO,
        }
    }

    /// The size of a listed block of that name which is not among the `known` ones. If other threads have
    /// made some too, it is the one that has just moved the counters by `latest`, or the `usual` one, or else the smallest.
    pub fn new_block(
        &mut self,
        device: &wgpu::Device,
        name: &Name,
        known: impl Iterator<Item = Size>,
        (latest, usual): (Size, Option<Size>),
    ) -> Option<Size> {
        let began = Instant::now();
        if self.spent > ALLOWANCE + (began - self.started) / SHARE {
            return None;
        }
        let listed = list(device).filter(|it| is_listed_as(name, &it.0));
        let listed = listed.map(|it| it.1);
        let new = extras(listed.collect(), known.collect());
        let new = new.min_by_key(|&it| (!is_about(it, latest), Some(it) != usual));
        self.spent += began.elapsed();
        new
    }
}

fn extras(mut listed: Vec<Size>, mut known: Vec<Size>) -> impl Iterator<Item = Size> {
    listed.sort_unstable();
    known.sort_unstable();
    let mut known = known.into_iter().peekable();
    listed.into_iter().filter(move |&size| {
        // A known block that is not listed is being freed by another thread.
        while known
            .next_if(|&it| it < size && !is_about(it, size))
            .is_some()
        {}
        known.next_if(|&it| is_about(it, size)).is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_with_no_text_in_its_label_is_found_under_either_name() {
        let name = Name::new(Kind::Buffer, &Label::default());
        let listed = ["", "Unlabeled buffer", "Unlabeled texture", "weights"];
        let found = listed.map(|it| is_listed_as(&name, &Label::escape(it)));
        assert_eq!(found, [true, true, false, false]);
    }
}
