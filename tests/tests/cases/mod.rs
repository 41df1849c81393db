//! The loops that the guard must judge rightly, each the pattern of a real bug or a healthy program.
//!
//! The heap's and the GPU's test binaries both include them. Each supplies a `Device`, its `Buffer`,
//! `alloc!` and `test!`.

/// Runs each function as a test in a process of its own.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        mod case {
            $(test!(#[gpu_guard::guarded_test] fn $name() { super::$name(&crate::Device::new()) });)*
        }
    };
}

mod bounded;
mod bugs;
mod healthy;
mod leaks;
mod peaks;
mod shapes;
mod side_by_side;
mod stress;
mod unmarked;
mod unseen;
mod verdicts;
