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
        command_line = "docs/command-line.md",
        driver = "docs/driver.md",
        getting_started = "docs/getting-started.md",
        leaks = "docs/leaks.md",
        limits = "docs/limits.md",
        no_loop = "docs/no-loop.md",
        performance = "docs/performance.md",
        reports = "docs/reports.md",
        rules = "docs/rules.md",
        servers = "docs/servers.md",
        testing = "docs/testing.md",
        traces = "docs/traces.md",
    }
}
