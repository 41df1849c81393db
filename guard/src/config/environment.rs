//! The `GPU_GUARD` variables, read once.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;

use gpu_guard_options::Mode;

use super::ConfigError;
use super::variables::{self, PREFIX, SUFFIXES};
use crate::model::{Size, Watch};

/// Where traces go if `GPU_GUARD_TRACE` only says yes.
const DEFAULT_TRACE_FOLDER: &str = "gpu-guard-traces";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Environment {
    pub mode: Option<Mode>,
    pub threshold: Option<Size>,
    pub peak: Option<Size>,
    pub watch: Option<Watch>,
    pub suppressions: Option<PathBuf>,
    pub keepers: bool,
    pub trace: Option<PathBuf>,
    pub trace_limit: Option<Size>,
    /// What the user is to be told of the variables when the first guard starts.
    pub warnings: Vec<String>,
}

pub(crate) fn get() -> Result<&'static Environment, ConfigError> {
    static READ: OnceLock<Result<Environment, ConfigError>> = OnceLock::new();
    READ.get_or_init(|| read(std::env::vars_os()))
        .as_ref()
        .map_err(Clone::clone)
}

/// Whether `GPU_GUARD=off`.
pub(crate) fn is_off() -> bool {
    get().is_ok_and(|environment| environment.mode == Some(Mode::Off))
}

fn read(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Environment, ConfigError> {
    let mut environment = Environment::default();
    for (name, value) in variables {
        let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
        match name.strip_prefix(PREFIX) {
            _ if text.trim().is_empty() => {}
            None if name == "GPU_GUARD" => environment.mode = Some(parse(&name, &text)?),
            Some("THRESHOLD") => environment.threshold = Some(parse(&name, &text)?),
            Some("PEAK") => environment.peak = Some(parse(&name, &text)?),
            Some("WATCH") => environment.watch = Some(parse(&name, &text)?),
            Some("SUPPRESSIONS") => environment.suppressions = Some(value.into()),
            Some("KEEPERS") => {
                let invalid = || format!("`{name}`: expected `1` or `0`, found {text:?}");
                environment.keepers = switch(&text).ok_or_else(|| ConfigError(invalid()))?;
            }
            Some("TRACE") => match switch(&text) {
                None => environment.trace = Some(value.into()),
                Some(false) => {}
                Some(true) => {
                    environment.trace = Some(DEFAULT_TRACE_FOLDER.into());
                    environment.warnings.push(format!(
                        "`{name}` takes a folder, and is `{}`; the trace goes to `{DEFAULT_TRACE_FOLDER}`",
                        text.trim()
                    ));
                }
            },
            Some("TRACE_LIMIT") => environment.trace_limit = Some(parse(&name, &text)?),
            Some(suffix) if SUFFIXES.contains(&suffix) => {}
            _ => environment.warnings.extend(variables::warning(&name)?),
        }
    }
    Ok(environment)
}

/// Whether a value says yes or no, where a path was expected.
pub(super) fn switch(text: &str) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(text.trim()));
    let is_on = is_any(&["1", "on", "true", "yes", "enable", "enabled"]);
    let is_off = is_any(&["0", "off", "false", "no", "none", "disable", "disabled"]);
    (is_on || is_off).then_some(is_on)
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, ConfigError> {
    text.parse()
        .map_err(|error| ConfigError(format!("`{name}`: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Environment, String> {
        read([(name.into(), value.into())].into_iter()).map_err(|error| error.to_string())
    }

    #[test]
    fn an_empty_value_is_no_value() {
        assert_eq!(with("GPU_GUARD", " "), Ok(Environment::default()));
    }

    #[test]
    fn yes_and_no_are_not_names_of_folders() {
        let folder = |value| with("GPU_GUARD_TRACE", value).unwrap().trace;
        for no in ["0", "off", " OFF ", "false", "no", "none"] {
            assert_eq!(with("GPU_GUARD_TRACE", no), Ok(Environment::default()));
        }
        assert_eq!(folder("True"), Some(DEFAULT_TRACE_FOLDER.into()));
        assert_eq!(folder("./0"), Some("./0".into()));
    }

    #[test]
    fn an_unknown_variable_is_ignored_with_a_warning_that_names_the_right_one() {
        for (name, right) in [
            ("GPU_GUARD_MODE", "set `GPU_GUARD`"),
            ("GPU_GUARD_DISABLE", "set `GPU_GUARD`"),
            ("GPUGUARD", "set `GPU_GUARD`"),
            ("GPU_GUARD_TRACE_DIR", "set `GPU_GUARD_TRACE`"),
            ("GPU_GUARD_OUTPUT", "set `GPU_GUARD_TRACE`"),
            ("gpu_guard_trace", "set `GPU_GUARD_TRACE`"),
            ("GPU_GUARD_MAX_TRACE_SIZE", "set `GPU_GUARD_TRACE_LIMIT`"),
            ("GPU_GUARD_CUPTI_PATH", "set `GPU_GUARD_CUPTI`"),
            ("GPU_GUARD_SUPPRESSION_FILE", "set `GPU_GUARD_SUPPRESSIONS`"),
            ("GPU_GUARD_COLOUR", "`GPU_GUARD_THRESHOLD`, "),
        ] {
            let mut read = with(name, "x").unwrap();
            let warning = read.warnings.pop().expect(name);
            assert!(
                warning.contains(name) && warning.contains(right),
                "{warning}"
            );
            assert_eq!(read, Environment::default());
        }
    }

    #[test]
    fn a_misspelt_variable_is_an_error_and_a_strangers_is_not() {
        for name in [
            "GPU_GUARD_THRESHHOLD",
            "GPU_GUARD_RULE",
            "GPU_GUARD_threshold",
        ] {
            let error = with(name, "1").unwrap_err();
            assert!(
                error.contains(name) && error.contains("`GPU_GUARD_THRESHOLD`"),
                "{error}"
            );
        }
        assert_eq!(
            with("GPU_GUARD_SERVICE_PORT", "80"),
            Ok(Environment::default())
        );
    }
}
