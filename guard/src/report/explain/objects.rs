//! The wording for the driver's objects, which are counted since their size is unknown, and which of them
//! are a library's own business.

use crate::model::frameworks::{self, Fact};
use crate::model::{Check, Frame, Layer, Place, Timing};
use crate::report::Violation;
use crate::report::sites::SiteShare;
use crate::report::text::plural;

/// Whether a site's objects are ones that a library makes and bounds for itself, so that they fail no check.
pub(super) fn are_the_librarys(site: &SiteShare, place: Place, check: Check) -> bool {
    if !place.counts_objects() || place.counts_graphs() {
        return false;
    }
    let excuses = |frame: &Frame| {
        let library = frame.library.as_deref().unwrap_or_default();
        let mut facts = frameworks::facts_of(library);
        (library == "gpu-guard" && place.layer == Layer::Events)
            || facts.any(|fact| match (fact, place.layer) {
                (Fact::EventsOfBlocks(functions), Layer::Events) => {
                    functions.iter().any(|it| frame.bare_name().starts_with(it))
                }
                (Fact::FixedKernels, Layer::Modules) => true,
                (Fact::KernelCache { kernels, .. }, Layer::Modules) => {
                    site.usage.live.blocks < kernels
                }
                (Fact::PoolsObjects, _) => check != Check::Leak,
                _ => false,
            })
    };
    site.frames
        .iter()
        .take_while(|it| !it.is_users())
        .any(excuses)
}

fn help(layer: Layer) -> &'static str {
    match layer {
        Layer::Contexts => {
            "each context holds hundreds of MiB of the device: make one and use it for every job, or destroy it when its job ends"
        }
        Layer::Modules => {
            "each module holds its code and data on the device: load a kernel once and keep it. If a cache holds these, its key differs in every step; otherwise unload the module when it is done with"
        }
        Layer::Streams => {
            "each stream holds about half a MiB of the device: make it once and reuse it, or destroy it when its work is queued"
        }
        Layer::Events => {
            "each event holds memory in the driver: make it once and record it again, or destroy it once it has been read"
        }
        Layer::Textures => {
            "each texture or surface object holds a descriptor on the device: make it once, or destroy it when its kernel has run"
        }
        _ => {
            "each graph holds driver memory: capture once and launch it every step, or destroy the old graph when you capture a new one"
        }
    }
}

/// Such as `3 CUDA streams`.
pub(super) fn count(place: Place, count: u64) -> Option<String> {
    Some(plural(count, &format!("CUDA {}", place.layer.object()?)))
}

impl Violation {
    fn objects(&self) -> String {
        count(self.place, self.bytes.get()).unwrap_or_default()
    }

    pub(super) fn explain_leak_of_objects(&mut self, a_step: f64, timing: Option<Timing>) {
        self.message = format!("{} have leaked {}", self.objects(), self.at());
        let noun = self.place.layer.object().unwrap_or_default();
        let (rate, unit) = match timing {
            Some(timing) => (a_step * timing.steps_a_second, "second"),
            None => (a_step, "step"),
        };
        self.notes.push(match rate >= 0.75 {
            true => format!("that is {} a {unit}", plural(rate.round() as u64, noun)),
            false => format!("that is one in {:.0} {unit}s", (1.0 / rate).max(2.0)),
        });
        self.help.push(help(self.place.layer).to_owned());
    }

    pub(super) fn explain_growth_of_objects(&mut self) {
        let objects = self.objects().replacen(" CUDA", " more CUDA", 1);
        self.message = format!("{objects} are alive {} in steady state", self.at());
        self.help.push(help(self.place.layer).to_owned());
    }

    pub(super) fn explain_loading_of_modules(&mut self) {
        self.message = format!(
            "a CUDA module is loaded again and again {} in steady state",
            self.at()
        );
        let note = "this line has loaded one in three steps since the warm-up, which takes milliseconds each time";
        self.notes.push(note.to_owned());
        let help = "load each kernel once and keep it. If a cache does that, its key differs in every step; \
                    if the kernels do differ, a longer `warmup` must meet them all";
        self.help.push(help.to_owned());
    }
}
