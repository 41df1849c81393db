//! A fast unwinder for x86-64 Linux.
//!
//! A loop allocates from the same few stacks again and again. framehop unwinds each once, and the
//! stack slots that decided that walk are remembered under its stack pointer. If they hold the same
//! values next time, the walk would be the same, so recognising a stack costs one load per frame.
//!
//! All state is per thread, so capturing takes no lock.

mod known;
mod modules;

use std::arch::asm;
use std::cell::RefCell;
use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::{FrameAddress, Unwinder as _};

use super::table::{MOST_FRAMES, intern, with_room};
use crate::model::StackId;
use crate::sys::lock::Own;
use crate::sys::memory::stack_bounds;
use known::{KnownStacks, Offset};
use modules::Modules;

thread_local! {
    static WALKER: Own<RefCell<Walker>> = Own::new(RefCell::new(with_room(Walker::new)));
}

#[derive(Clone, Copy)]
struct Registers {
    ip: u64,
    sp: u64,
    bp: u64,
}

struct Slot {
    address: u64,
    value: u64,
}

struct Walker {
    /// The thread's stack; empty if it cannot be found.
    bounds: Range<u64>,
    known: KnownStacks,
    modules: Modules,
    rules: CacheX86_64,
}

/// `None` off the thread's own stack, as in a coroutine, or where the walk fails.
#[inline(never)]
pub(super) fn capture() -> Option<StackId> {
    let (ip, sp, bp);
    // SAFETY: this only copies registers. The outputs are fixed so that none of them is `rbp`.
    unsafe {
        asm!(
            "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") ip, out("rcx") sp, out("rdx") bp,
            options(nomem, nostack, preserves_flags),
        );
    }
    let registers = Registers { ip, sp, bp };
    // The walk starts in this frame, so the call below must not become a tail call.
    let found = WALKER.try_with(|walker| walker.try_borrow_mut().ok()?.capture(registers));
    std::hint::black_box(found).ok().flatten()
}

/// # Safety
/// The eight bytes at `base + offset` are mapped.
unsafe fn load(base: u64, offset: Offset) -> u64 {
    let value;
    // SAFETY: the caller's promise. Assembly may read a slot that Rust holds to be uninitialised.
    unsafe {
        asm!("mov {}, [{} + {}]", lateout(reg) value, in(reg) base, in(reg) u64::from(offset), options(readonly, nostack, preserves_flags));
    }
    value
}

impl Walker {
    #[cold]
    fn new() -> Self {
        let bounds = stack_bounds().unwrap_or_default();
        Self {
            bounds,
            known: KnownStacks::default(),
            modules: Modules::default(),
            rules: CacheX86_64::new(),
        }
    }

    #[inline]
    fn capture(&mut self, registers: Registers) -> Option<StackId> {
        // SAFETY: an earlier walk found each slot between this stack pointer and the stack's top.
        let read = |offset| unsafe { load(registers.sp, offset) };
        self.known
            .recognise(registers.sp, registers.bp, read)
            .or_else(|| with_room(|| self.learn(registers)))
    }

    #[cold]
    fn learn(&mut self, start: Registers) -> Option<StackId> {
        if !self.bounds.contains(&start.sp) {
            return None;
        }
        let readable = start.sp..self.bounds.end - 7;
        let unwinder = self.modules.current();
        let mut slots = Vec::new();
        let mut read = |address| {
            // SAFETY: from the stack pointer to the top of the thread's stack, all is mapped.
            let value = readable
                .contains(&address)
                .then(|| unsafe { load(address, 0) })
                .ok_or(())?;
            slots.push(Slot { address, value });
            Ok(value)
        };
        let mut registers = UnwindRegsX86_64::new(start.ip, start.sp, start.bp);
        let mut frame = FrameAddress::from_instruction_pointer(start.ip);
        let (mut addresses, mut frame_ends) = (Vec::new(), Vec::new());
        while addresses.len() < MOST_FRAMES {
            let caller = unwinder
                .unwind_frame(frame, &mut registers, &mut self.rules, &mut read)
                .ok()?;
            let Some(caller) = caller.and_then(FrameAddress::from_return_address) else {
                break;
            };
            addresses.push(caller.address() as usize);
            frame_ends.push(registers.sp());
            frame = caller;
        }
        // A saved `rbp` is often plain data, which changes from call to call. It decided the walk
        // only if it locates a frame.
        let ends_frame = |address: u64| frame_ends.binary_search(&address).is_ok();
        let locates_frame = |value: u64| ends_frame(value) || ends_frame(value.wrapping_add(16));
        slots.retain(|slot| ends_frame(slot.address + 8) || locates_frame(slot.value));
        let stack = intern(&addresses);
        let bp = Some(start.bp).filter(|&bp| locates_frame(bp));
        let offsets = slots
            .iter()
            .map(|slot| Offset::try_from(slot.address - start.sp));
        if let Ok(offsets) = offsets.collect() {
            // SAFETY: the walk has just read these slots.
            let read = |offset| unsafe { load(start.sp, offset) };
            self.known.add((start.sp, bp), offsets, read, stack);
        }
        Some(stack)
    }
}

#[cfg(test)]
mod tests;
