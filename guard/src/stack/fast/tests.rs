use std::collections::HashSet;
use std::hint::black_box;
use std::process::Command;

use super::*;
use crate::stack::{table::addresses, walk};

/// Checks the fast stack against `backtrace`'s, from this function's caller outwards.
#[inline(never)]
fn check() -> StackId {
    let stack = capture().expect("the fast path applies");
    let (fast, slow) = (addresses(stack), walk());
    let start = slow
        .iter()
        .position(|&address| address == fast[1])
        .expect("a common frame");
    let common = (fast.len() - 1).min(slow.len() - start);
    assert_eq!(fast[1..][..common], slow[start..][..common]);
    assert!(fast.len() == MOST_FRAMES || fast.len() - 1 == slow.len() - start);
    stack
}

/// Takes the left or right call at each level, so that all paths have the same depth.
#[inline(never)]
fn descend(path: u32, depth: u32) -> StackId {
    if depth == 0 {
        check()
    } else if path & 1 == 0 {
        black_box((descend(path >> 1, depth - 1), 0)).0
    } else {
        black_box((1, descend(path >> 1, depth - 1))).1
    }
}

#[test]
fn stacks_of_one_depth_are_told_apart_and_recognised() {
    let rounds: Vec<Vec<StackId>> = (0..3)
        .map(|_| (0..black_box(16)).map(|path| descend(path, 4)).collect())
        .collect();
    assert_eq!(rounds[0].iter().collect::<HashSet<_>>().len(), 16);
    assert_eq!(rounds[1], rounds[2]);
}

#[test]
fn more_stacks_than_are_remembered_stay_right() {
    let count = known::MOST_STACKS as u32 + 200;
    let depth = count.ilog2() + 1;
    let paths = 0..black_box(count + 400);
    let stacks: Vec<StackId> = paths.map(|path| descend(path % count, depth)).collect();
    let (first, again) = stacks.split_at(count as usize);
    assert_eq!(first.iter().collect::<HashSet<_>>().len(), first.len());
    assert_eq!(again, &first[..400]);
}

#[test]
fn a_deep_stack_keeps_its_innermost_frames() {
    let deep = std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(|| descend(0, 10_000));
    assert_eq!(addresses(deep.unwrap().join().unwrap()).len(), MOST_FRAMES);
}

#[test]
fn a_library_loaded_later_is_unwound_through_frames_of_any_size() {
    extern "C" fn callback() {
        black_box(check());
    }
    check();
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("late.c"), folder.path().join("late.so"));
    let code = "
        __attribute__((noinline)) int inner(void (*f)(void), int n) { volatile char a[n]; a[0] = 1; f(); return a[0]; }
        int outer(void (*f)(void), int m, int n) { volatile char a[m]; a[0] = 1; return inner(f, n) + a[0]; }";
    std::fs::write(&source, code).unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-O2", "-shared", "-fPIC", "-o"]);
    assert!(
        compile
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    // SAFETY: the library was just built from the code above.
    unsafe {
        let library = libloading::Library::new(&library).unwrap();
        let outer = library
            .get::<extern "C" fn(extern "C" fn(), i32, i32) -> i32>("outer")
            .unwrap();
        // The sizes add up to the same depth, with the frames in other places.
        for (m, n) in [(64, 448), (448, 64), (256, 256), (64, 448)] {
            assert_eq!(outer(callback, m, n), 2);
        }
    }
}

#[test]
fn nothing_outside_the_stack_is_read() {
    let mut walker = Walker::new();
    let mut walk_from = |sp: *const u64, bp| {
        walker.capture(Registers {
            ip: 1,
            sp: sp as u64,
            bp,
        })
    };
    let heap = Box::new([0; 64]);
    assert_eq!(walk_from(heap.as_ptr(), 0), None);
    // Unknown code is walked by its frame pointer, which here points at unmapped memory.
    let local = black_box([0; 8]);
    assert_eq!(walk_from(local.as_ptr(), 1 << 62), None);
}
