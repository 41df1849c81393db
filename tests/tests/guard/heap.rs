//! `Heap`.

use std::alloc::{GlobalAlloc, Layout, System};

use gpu_guard::{Check, Heap, Rule, Size};
use gpu_guard_tests::block;
use gpu_guard_tests::verdict::*;

#[test]
fn blocks_under_4_kib_pass_untracked() {
    let guard = collecting(Rule::Strict).warmup(0).threshold(1).build();
    guard.step(|| block!(4095));
    guard.step(|| std::hint::black_box(vec![0u8; 4096]));
    assert_verdict(&guard.finish().violations[0], Check::Allocation, 2, 4096);
}

#[test]
fn growing_is_an_allocation_and_shrinking_is_not() {
    let guard = collecting(Rule::Strict).build();
    let mut buffer = guard.step(|| block!(8 * MIB));
    guard.step(|| buffer.shrink_to(4 * MIB));
    guard.step(|| buffer.shrink_to(100));
    guard.step(|| buffer.reserve_exact(2 * MIB)); // blame: grow
    let report = guard.finish();
    let [violation] = &report.violations[..] else {
        panic!("{report}")
    };
    assert_verdict(violation, Check::Allocation, 4, 2 * MIB);
    assert_blames(violation, "grow");
    assert_eq!(
        (report.usage[0].live, report.usage[0].peak),
        (Size::mib(2), Size::mib(8))
    );
}

#[test]
fn a_failed_allocation_or_realloc_changes_no_figure() {
    let guard = collecting(Rule::Strict).build();
    let mut buffer = guard.step(|| block!(MIB));
    guard.step(|| {
        assert!(
            std::hint::black_box(&mut buffer)
                .try_reserve(1 << 60)
                .is_err()
        );
        assert!(
            std::hint::black_box(&mut Vec::<u8>::new())
                .try_reserve(1 << 60)
                .is_err()
        );
    });
    let report = guard.finish();
    assert_silent(&report);
    assert_eq!(report.usage[0].live, Size::mib(1));
}

#[test]
fn it_wraps_the_users_own_allocator() {
    struct Filling;
    // SAFETY: it forwards to the system's allocator.
    unsafe impl GlobalAlloc for Filling {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the block has that size.
            unsafe {
                let block = System.alloc(layout);
                block.write_bytes(7, layout.size());
                block
            }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the block is the system allocator's.
            unsafe { System.dealloc(block, layout) }
        }
    }
    let (heap, layout) = (Heap::new(Filling), Layout::new::<[u8; MIB]>());
    let guard = collecting(Rule::Strict).warmup(0).build();
    // SAFETY: the block is read within its size and freed once.
    guard.step(|| unsafe {
        let block = heap.alloc(layout);
        assert_eq!(*block, 7);
        heap.dealloc(block, layout);
    });
    assert_verdict(&guard.finish().violations[0], Check::Allocation, 1, MIB);
}
