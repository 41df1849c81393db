//! What the end-to-end tests share.

pub mod child;
pub mod families;
pub mod program;
pub mod sequence;
pub mod snapshot;
pub mod synthetic;
pub mod verdict;

/// Compiles the manual's examples as doctests. The frameworks' examples do so for their own pages.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident = $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme = "README.md",
        allocators = "docs/allocators.md",
        architecture = "docs/architecture.md",
        command_line = "docs/command-line.md",
        driver = "docs/driver.md",
        comparing = "docs/comparing.md",
        exemptions = "docs/exemptions.md",
        getting_started = "docs/getting-started.md",
        keepers = "docs/keepers.md",
        leaks = "docs/leaks.md",
        limits = "docs/limits.md",
        peak = "docs/peak.md",
        performance = "docs/performance.md",
        production = "docs/production.md",
        remainders = "docs/remainders.md",
        reports = "docs/reports.md",
        rules = "docs/rules.md",
        terms = "docs/terms.md",
        testing = "docs/testing.md",
        threads = "docs/threads.md",
        traces = "docs/traces.md",
        trackers = "docs/trackers.md",
    }
}
