//! The words for an allocation that failed.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Violation;
use super::text::{
    Brief, Emphasis, MOST_SITES, Palette, annotation, backtrace, further_sites, plural,
};
use crate::engine::Footprint;
use crate::model::{
    DeviceMemory, DeviceTotals, DeviceUsage, Frame, Memory, Place, Refusal, Size, StackId, StepId,
    Symbols, site_frames, size,
};

/// How things stood when an allocation failed. `None` is unknown.
pub(crate) struct OutOfMemory {
    pub step: StepId,
    pub has_marked_steps: bool,
    pub place: Place,
    pub request: Size,
    pub stack: StackId,
    pub refusal: Option<Refusal>,
    pub memory: Option<DeviceMemory>,
    /// The live blocks that the guard has seen, by stack.
    pub sites: Vec<(StackId, Footprint)>,
    /// What is not lent of the pools' regions that hold a buffer.
    pub unlent: Size,
    /// All that this process holds on the card.
    pub own: Option<Size>,
    /// What the driver's pool has reserved and not lent.
    pub pool_idle: Option<Size>,
    /// The other processes on the card, in words, and what they are known to hold.
    pub others: Option<Vec<String>>,
    pub others_hold: Size,
}

impl OutOfMemory {
    /// One of which only the request is known.
    pub fn new(step: StepId, place: Place, request: Size, stack: StackId) -> Self {
        Self {
            step,
            has_marked_steps: true,
            place,
            request,
            stack,
            refusal: None,
            unlent: Size::ZERO,
            memory: None,
            sites: Vec::new(),
            own: None,
            pool_idle: None,
            others: None,
            others_hold: Size::ZERO,
        }
    }

    /// `leaks` are those that the guard has found by now.
    pub fn explain(
        &self,
        guard: &str,
        leaks: &[Violation],
        symbols: &dyn Symbols,
        palette: Palette,
    ) -> String {
        let (request, place, step) = (self.request, self.place, self.step);
        let when = match step {
            StepId::BETWEEN if !self.has_marked_steps => String::new(),
            StepId::BETWEEN => ", between steps".to_owned(),
            StepId(number) => format!(", step {number}"),
        };
        let headline = format!("out of memory on {place}: {request} requested (`{guard}`{when})");
        let headline = palette.strong(headline);
        let mut lines = vec![format!("{} {headline}", palette.label(true))];
        let (frames, arrow) = (
            symbols.frames(self.stack),
            palette.paint(Emphasis::Gutter, "-->"),
        );
        lines.extend(Frame::to_blame(&frames).map(|frame| format!("  {arrow} {frame}")));

        let mut note = |label, text: &str| lines.push(annotation(2, label, text, palette));
        let free = self.memory.map(|it| format!("{} of {}", it.free, it.total));
        note("free", free.as_deref().unwrap_or("unknown"));
        match self.refusal {
            Some(Refusal::Cap { in_use, cap }) => {
                note("limit", &format!("{cap}, with {in_use} in use"))
            }
            Some(Refusal::Fragmented { free, largest }) => {
                let text =
                    format!("the pool has {free} free, but its largest free block is {largest}");
                note("limit", &text);
            }
            None => {}
        }
        note("this process", &self.this_process());
        if self.unlent > Size::ZERO {
            let text = format!("{} is free between their buffers", self.unlent);
            note("pools", &text);
        }
        if place.memory == Memory::Device {
            note("other processes", &self.other_processes());
        }
        for leak in leaks {
            let (since, bytes) = (
                leak.leak.map_or_else(String::new, |it| it.start()),
                leak.bytes,
            );
            let text = format!("{}, since {since}; {bytes} so far", Brief(leak));
            note("leak", &text);
        }
        match leaks {
            [] => note("help", self.help()),
            _ => note("help", "fix the leak first"),
        }

        let sites = self.largest_sites(symbols);
        if !sites.is_empty() {
            lines.push(palette.strong("largest sites:"));
            lines.extend(sites);
        }
        if !frames.is_empty() {
            let mut text = palette.strong("backtrace:") + "\n";
            let _ = backtrace(&mut text, &frames.to_vec());
            lines.push(text.trim_end().to_owned());
        }
        lines.join("\n")
    }

    /// The sites that have a backtrace.
    fn named_sites(&self) -> impl Iterator<Item = &(StackId, Footprint)> {
        self.sites.iter().filter(|it| it.0 != StackId::NONE)
    }

    fn in_sites(&self) -> Size {
        size(self.named_sites().map(|(_, held)| held.bytes).sum())
    }

    fn this_process(&self) -> String {
        let in_sites = self.in_sites();
        let Some(device) = self.place.device else {
            return format!("its sites hold {in_sites}; how much no site accounts for is unknown");
        };
        let (process, reserved, used) = (self.own, self.pool_idle.unwrap_or_default(), Size::ZERO);
        let totals = DeviceTotals {
            device,
            process,
            reserved,
            used,
        };
        DeviceUsage::new(totals, self.step, in_sites).to_string()
    }

    fn other_processes(&self) -> String {
        match (
            self.others.as_ref().map(|it| it.join("; ")).as_deref(),
            self.own,
        ) {
            (None, _) | (Some(""), None) => "unknown, since NVML does not list them".to_owned(),
            (Some(""), _) => "none".to_owned(),
            (Some(others), Some(_)) => others.to_owned(),
            (Some(others), None) => format!(
                "{others}. NVML does not know this process by its id, so it may be one of these"
            ),
        }
    }

    fn help(&self) -> &'static str {
        match self.refusal {
            Some(Refusal::Cap { .. }) => {
                return "free what the largest sites hold, or raise the limit of the pool or budget";
            }
            Some(Refusal::Fragmented { .. }) => {
                return "allocate long-lived buffers first, or preallocate one region";
            }
            _ => {}
        }
        let Some(DeviceMemory { free, total }) = self.memory else {
            return "free what the largest sites hold, or use a smaller batch";
        };
        // With this process among them, only what exceeds its sites can be the others'.
        let others = match self.own {
            Some(_) => self.others_hold,
            None => self.others_hold - self.in_sites(),
        };
        if self.request > total {
            "the request is larger than all of that memory: check how its size is computed, or work in chunks"
        } else if self.request <= free {
            "that much is free, so the cause is a cap (a `Budget`, a pool's maximum size or a ulimit) or fragmentation"
        } else if self.request <= free + others && others > self.own.unwrap_or(self.in_sites()) {
            "other processes hold most of what is used, and without them it would fit: stop them, or \
             pick another GPU with CUDA_VISIBLE_DEVICES"
        } else if self.request <= free + self.pool_idle.unwrap_or_default() {
            "it would fit in what the driver's pool holds idle: trim the pool, or allocate from it"
        } else {
            "free what the largest sites hold, or use a smaller batch; `GPU_GUARD_TRACE` records since when they have grown"
        }
    }

    fn largest_sites(&self, symbols: &dyn Symbols) -> Vec<String> {
        // Callers further out would only split one line's blocks into look-alike entries.
        let mut sites = FxHashMap::<Vec<Frame>, Footprint>::default();
        for &(stack, held) in self.named_sites() {
            let frames = symbols.frames(stack);
            let key = site_frames(&frames).into_iter().take(2).cloned().collect();
            *sites.entry(key).or_default() += held;
        }
        let described = sites.into_iter().map(|(frames, held)| {
            let at: Vec<String> = frames.iter().map(ToString::to_string).collect();
            (held, at.join(", from "))
        });
        let mut sites: Vec<_> = described.collect();
        sites.sort_by(|a, b| (Reverse(a.0.bytes), &a.1).cmp(&(Reverse(b.0.bytes), &b.1)));
        let (shown, rest) = sites.split_at(sites.len().min(MOST_SITES));
        let shown = shown.iter().map(|(held, at)| {
            let (bytes, blocks) = (size(held.bytes), plural(held.blocks, "block"));
            format!("   {bytes} in {blocks} at {at}")
        });
        let rest = further_sites(rest.iter().map(|(held, _)| size(held.bytes)));
        shown.chain(rest).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowded() -> OutOfMemory {
        let held = |gib: i128, blocks| Footprint {
            bytes: gib << 30,
            blocks,
        };
        OutOfMemory {
            memory: Some(DeviceMemory {
                free: Size::gib(1),
                total: Size::gib(80),
            }),
            sites: vec![
                (StackId(1), held(1, 4)),
                (StackId(2), held(6, 1)),
                (StackId(101), held(1, 2)),
            ],
            own: Some(Size::gib(9)),
            pool_idle: Some(Size::mib(256)),
            others: Some(vec!["process 7 (hog) holds 70.0 GiB".to_owned()]),
            others_hold: Size::gib(70),
            ..OutOfMemory::new(StepId(3), Place::device(0), Size::gib(2), StackId(5))
        }
    }

    /// Stacks 1 and 101 are the same line.
    struct Lines;

    impl Symbols for Lines {
        fn frames(&self, stack: StackId) -> crate::model::Frames {
            let frame = Frame {
                function: "forward".to_owned(),
                file: Some("src/model.rs".into()),
                line: Some(stack.0 % 100),
                ..Frame::default()
            };
            [frame].into_iter().collect()
        }
    }

    #[test]
    fn a_crowded_card_is_put_down_to_the_other_process() {
        assert_eq!(
            crowded().explain("train", &[], &Lines, Palette::Plain),
            "\
gpu-guard: out of memory on cuda:0: 2.00 GiB requested (`train`, step 3)
  --> src/model.rs:5
   = free: 1.00 GiB of 80.0 GiB
   = this process: 9.00 GiB of cuda:0: 8.00 GiB in sites, 256 MiB spare in the driver's pool, and
                   768 MiB in the rest, such as the context, kernels and older blocks
   = other processes: process 7 (hog) holds 70.0 GiB
   = help: other processes hold most of what is used, and without them it would fit: stop them, or
           pick another GPU with CUDA_VISIBLE_DEVICES
largest sites:
   6.00 GiB in 1 block at src/model.rs:2
   2.00 GiB in 6 blocks at src/model.rs:1
backtrace:
   0: forward   src/model.rs:5"
        );
    }

    #[test]
    fn the_help_follows_from_the_sizes() {
        let alone = |request| OutOfMemory {
            request,
            others: Some(Vec::new()),
            others_hold: Size::ZERO,
            ..crowded()
        };
        assert!(alone(Size::gib(81)).help().contains("larger than all"));
        assert!(alone(Size::mib(1)).help().contains("a cap"));
        assert!(alone(Size::mib(1100)).help().contains("trim the pool"));
        assert!(alone(Size::gib(2)).help().contains("largest sites"));
        assert_eq!(alone(Size::gib(2)).other_processes(), "none");
    }

    #[test]
    fn what_nvml_cannot_tell_is_unknown() {
        let mut in_container = crowded();
        in_container.own = None;
        assert!(in_container.this_process().contains("an unknown rest"));
        let others = in_container.other_processes();
        assert!(others.contains("may be one of these"));
        in_container.others = Some(Vec::new());
        assert!(in_container.other_processes().starts_with("unknown"));
    }
}
