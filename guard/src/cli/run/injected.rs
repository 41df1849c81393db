//! What runs inside the program, once the CUDA driver has loaded this file.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::{env, panic};

use super::reports::{self, Process};
use crate::config::{Options, Rules};
use crate::model::OnViolation;
use crate::model::frameworks::{self, JAX_WITHOUT_POOL};
use crate::report::{Report, notices};
use crate::runtime::process::output;
use crate::runtime::run::ticker;
use crate::session::Moment;
use crate::sys::memory;
use crate::trace::format::Header;
use crate::{sources, stack};

static HEADER: LazyLock<Header> = LazyLock::new(Header::of_this_process);

/// Starts the guard. Whatever goes wrong, the program carries on.
pub fn inject() {
    let _ = panic::catch_unwind(|| {
        stack::take_c_for_users_code();
        let options = Options {
            name: Some(HEADER.program.clone().into()),
            on_violation: OnViolation::Collect,
            rules: Rules {
                is_injected: true,
                ..Rules::default()
            },
            ..Options::default()
        };
        if let Err(error) = ticker::start(options, sources::for_guard, Some(save)) {
            output::error(&error.0);
        }
    });
}

fn save(mut report: Report, moment: Moment) {
    report
        .notices
        .extend(pools().map(|(name, is_off)| notices::pool_of_tensors(name, is_off)));
    let mut process = Process::new(HEADER.clone());
    process.add(report);
    process.complete = true;
    if moment != Moment::End {
        let warning =
            "it gave no last verdict, as after a kill, so this is the one from shortly before";
        process.warnings.push(warning.to_owned());
    }
    // The folder is gone if this process has outlived the command.
    let _ = reports::write(&HEADER, &process);
}

/// The loaded frameworks that pool their tensors, and whether each has been told not to.
fn pools() -> impl Iterator<Item = (&'static str, bool)> {
    let files = memory::library_files();
    let libraries = files.iter().map(|it| frameworks::library_at(it));
    let names = BTreeSet::from_iter(libraries.filter_map(frameworks::pooling));
    let is_set = |(name, value): &(&str, &str)| env::var_os(name).is_some_and(|it| it == *value);
    (names.into_iter()).map(move |it| (it, it == "JAX" && JAX_WITHOUT_POOL.iter().all(is_set)))
}
