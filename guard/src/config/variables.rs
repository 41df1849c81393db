//! The names of the guard's variables, and what to say of one that was meant for it and is none of them.

use gpu_guard_options::Key;

use super::ConfigError;

pub(super) const PREFIX: &str = "GPU_GUARD_";

/// Every variable after its prefix. The driver and cache modules read their own.
pub(super) const SUFFIXES: &[&str] = &[
    "THRESHOLD",
    "PEAK",
    "WATCH",
    "SUPPRESSIONS",
    "CUPTI",
    "TRACE",
    "TRACE_LIMIT",
    "CACHE",
    "KEEPERS",
];

/// Kubernetes makes `_SERVICE_HOST` and `_PORT` from the name of a service. `CHILD` is how a
/// `#[guarded_test]` talks to its own process.
const NOT_OPTIONS: [&str; 3] = ["SERVICE", "PORT", "CHILD"];

const WORDS_FOR_MODE: [&str; 10] = [
    "MODE", "ENABLE", "ENABLED", "DISABLE", "DISABLED", "ON", "OFF", "WARN", "PANIC", "ACTION",
];
const WORDS_FOR_FOLDER: [&str; 5] = ["DIR", "FOLDER", "OUT", "OUTPUT", "RECORD"];
const WORDS_FOR_LIMIT: [&str; 3] = ["LIMIT", "SIZE", "MAX"];

/// A slip in one of the guard's names is an error, and any other name like them gets a warning.
pub(super) fn warning(name: &str) -> Result<Option<String>, ConfigError> {
    let names = || SUFFIXES.join(&format!("`, `{PREFIX}"));
    let all = || format!("expected one of `GPU_GUARD`, `{PREFIX}{}`", names());
    let capitals = name.to_ascii_uppercase().replace('-', "_");
    let mut starts = ["GPU_GUARD", "GPUGUARD"].iter();
    let rest = starts.find_map(|start| capitals.strip_prefix(start));
    let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('_')) else {
        return Ok(None);
    };
    let words: Vec<&str> = rest.split('_').filter(|word| !word.is_empty()).collect();
    if words.first().is_some_and(|word| NOT_OPTIONS.contains(word)) {
        return Ok(None);
    }
    let name = name.escape_debug().to_string();
    if name.strip_prefix(PREFIX).is_some_and(is_slip) {
        return Err(ConfigError(format!("unknown variable `{name}`; {}", all())));
    }
    let remedy = meant(&words).unwrap_or_else(all);
    Ok(Some(format!(
        "`{name}` is unknown, and has no effect; {remedy}"
    )))
}

fn is_slip(suffix: &str) -> bool {
    let capitals = suffix.to_ascii_uppercase();
    let is_near = |valid: &&str| strsim::osa_distance(valid, &capitals) <= 2;
    suffix.parse::<Key>().is_ok() || SUFFIXES.iter().any(is_near)
}

/// Advice to set the variable that these words of a name point to.
fn meant(words: &[&str]) -> Option<String> {
    let has = |any: &[&str]| words.iter().any(|word| any.contains(word));
    let is_named = |valid: &&str| words.iter().any(|it| strsim::osa_distance(valid, it) <= 1);
    let suffix = match SUFFIXES.iter().copied().find(is_named) {
        Some("TRACE") if has(&WORDS_FOR_LIMIT) => "TRACE_LIMIT",
        Some(suffix) => suffix,
        None if has(&WORDS_FOR_FOLDER) => "TRACE",
        None if words.is_empty() || has(&WORDS_FOR_MODE) => {
            return Some("set `GPU_GUARD` to `off`, `warn` or `panic` instead".to_owned());
        }
        None => return None,
    };
    Some(format!("set `{PREFIX}{suffix}` instead"))
}
