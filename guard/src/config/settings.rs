//! The options that apply: the code's, under the environment's overrides.

use std::sync::Arc;

use gpu_guard_options::Mode;

use super::options::PanicHere;
use super::{ConfigError, Options, Rules, Suppressions, environment};
use crate::model::{OnViolation, Rule, Threads, Watch};

#[derive(Debug)]
pub(crate) struct Settings {
    pub name: String,
    pub panic: Option<PanicHere>,
    pub rules: Rules,
    pub on_violation: OnViolation,
    pub threads: Threads,
    pub watch: Watch,
    /// A fault that would be an error, but for a guard that must not end the program.
    pub warning: Option<String>,
    pub suppressions: Arc<Suppressions>,
}

impl Settings {
    /// `None` if the environment switches guards off.
    pub fn resolve(code: Options) -> Result<Option<Self>, ConfigError> {
        let environment = environment::get()?;
        let on_violation = match (environment.mode, code.on_violation) {
            (Some(Mode::Off), _) => return Ok(None),
            (None, chosen) | (_, chosen @ OnViolation::Collect) => chosen,
            (Some(Mode::Warn), _) => OnViolation::Warn,
            (Some(Mode::Panic), _) => OnViolation::Panic,
        };
        code.invalid.map_or(Ok(()), Err)?;
        let file = environment.suppressions.clone().or(code.suppressions);
        let (suppressions, warning) = match file.map(|file| Suppressions::shared(&file)).transpose()
        {
            Err(ConfigError(cause)) if on_violation == OnViolation::Warn => (
                None,
                Some(format!(
                    "{cause}. The guard carries on without suppressions"
                )),
            ),
            loaded => (loaded?, None),
        };
        let here = code
            .location
            .map(|at| format!("{}:{}", at.file(), at.line()));
        let watch = match environment.watch.unwrap_or(code.watch) {
            // Its steps would change their length whenever a window opened.
            Watch::Adaptive if code.rules.finds_steps => Watch::Auto,
            watch => watch,
        };
        Ok(Some(Self {
            name: code.name.map(Into::into).or(here).unwrap_or_default(),
            rules: Rules {
                threshold: environment.threshold.or(code.rules.threshold),
                is_adaptive: watch == Watch::Adaptive && code.rules.rule != Rule::Strict,
                peak: environment.peak.or(code.rules.peak),
                ..code.rules
            },
            panic: code.panic,
            on_violation,
            threads: code.threads,
            watch,
            warning,
            suppressions: suppressions.unwrap_or_default(),
        }))
    }
}
