//! The advice for a program that `gpu-guard run` judges. It may be in any language, and has none of the guard's functions.

use super::evidence::{FOR_LINES, GuardInfo, IF_BOUNDED};
use crate::model::Frame;
use crate::report::Violation;

impl Violation {
    pub(super) fn advise_without_a_rebuild(&mut self, guard: &GuardInfo) {
        self.was_searched = true;
        let mut frames = self.sites.iter().take(1).flat_map(|it| &it.frames);
        let framework = frames.clone().find_map(Frame::pooling_framework);
        let is_python =
            frames.any(|it| it.library.as_deref() == Some("python")) || framework.is_some();
        self.help.retain(|it| it != FOR_LINES || !is_python);
        for help in &mut self.help {
            if help == IF_BOUNDED {
                *help = format!(
                    "nothing can tell a leak from a cache that is still filling: if this has a bound, run for \
                     longer, or excuse it with {}",
                    guard.excuse()
                );
            } else if help == FOR_LINES {
                *help = "for files and lines, build with `-g`, or with `debug = \"line-tables-only\"` in the Cargo \
                         profile, and do not strip the program"
                    .to_owned();
            }
        }
        if let Some(name) = framework.filter(|_| self.location().is_none()) {
            let note = format!("{name} asked for this memory, and no line of Python can be named");
            self.notes.push(note);
        }
    }
}
