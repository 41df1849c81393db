//! The suppressions file: exemptions for code that the user cannot edit.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use super::ConfigError;
use super::frame_pattern::FramePattern;
use crate::model::{Frame, Size};
use crate::sys::lock::Lock;

const VERSION: i64 = 1;
const LARGEST_FILE: Size = Size::mib(1);

/// Every file that a guard has loaded, so that an entry is unused only if no guard used it.
static LOADED: Lock<Vec<(PathBuf, Arc<Suppressions>)>> = Lock::new(Vec::new());

#[derive(Clone, Debug, Default)]
pub(crate) struct Suppressions(pub Vec<Suppression>);

#[derive(Clone, Debug)]
pub(crate) struct Suppression {
    pub max: Option<Size>,
    used: Arc<AtomicBool>,
    pub frame: String,
    pattern: FramePattern,
    pub reason: String,
    /// `file:line` of the entry.
    pub origin: String,
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "version")]
    _version: Option<i64>,
    #[serde(default)]
    allow: Vec<WrittenEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenEntry {
    frame: Spanned<String>,
    reason: Spanned<String>,
    #[serde(default, deserialize_with = "size")]
    max: Option<Size>,
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Size>, D::Error> {
    let parse = |text: String| text.parse().map(Some).map_err(de::Error::custom);
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => parse(text),
        toml::Value::Integer(bytes) => parse(bytes.to_string()),
        other => Err(de::Error::custom(format!(
            "expected a size such as \"64 MiB\", found {}",
            other.type_str()
        ))),
    }
}

impl Suppressions {
    /// Loads a file once for the whole process.
    pub fn shared(path: &Path) -> Result<Arc<Self>, ConfigError> {
        let mut loaded = LOADED.lock();
        if let Some((_, known)) = loaded.iter().find(|(known, _)| known == path) {
            return Ok(known.clone());
        }
        let file = Arc::new(Self::load(path)?);
        loaded.push((path.to_owned(), file.clone()));
        Ok(file)
    }

    pub fn all_loaded() -> Vec<Arc<Self>> {
        LOADED.lock().iter().map(|(_, file)| file.clone()).collect()
    }

    fn load(path: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE.get() + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(path, error))?;
        if bytes.len() as u64 > LARGEST_FILE.get() {
            let cause = format!("it is larger than {LARGEST_FILE}");
            return Err(unreadable(path, cause));
        }
        Self::decode(&bytes, path)
    }

    /// `path` is for messages.
    pub fn decode(bytes: &[u8], path: &Path) -> Result<Self, ConfigError> {
        let line_at = |offset| 1 + bytes.iter().take(offset).filter(|&&it| it == b'\n').count();
        let text = std::str::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.valid_up_to());
            unreadable(
                path,
                format!("line {line} is not UTF-8; save the file as UTF-8"),
            )
        })?;
        let origin = |span: Range<usize>| format!("{}:{}", path.display(), line_at(span.start));
        let invalid = |span, cause: &str| {
            let (origin, cause) = (origin(span), cause.trim_end());
            ConfigError(format!("bad suppressions file {origin}: {cause}"))
        };
        let malformed = |it: toml::de::Error| invalid(it.span().unwrap_or_default(), it.message());
        let Versioned { version } = toml::from_str(text).map_err(malformed)?;
        if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
            let cause =
                format!("it has version {version}, and this gpu-guard reads version {VERSION}");
            return Err(invalid(version.span(), &cause));
        }
        let written: Written = toml::from_str(text).map_err(malformed)?;
        let mut entries = Vec::new();
        for WrittenEntry { frame, reason, max } in written.allow {
            let (span, frame) = (frame.span(), frame.get_ref().trim().to_owned());
            if frame.trim_matches(['*', '?']).is_empty() {
                let cause = "`frame` would match every stack; name a file, function or library";
                return Err(invalid(span, cause));
            }
            if reason.get_ref().trim().is_empty() {
                let cause = "`reason` is empty; say why this is allowed";
                return Err(invalid(reason.span(), cause));
            }
            entries.push(Suppression::new(
                frame,
                reason.into_inner(),
                max,
                origin(span),
            ));
        }
        Ok(Self(entries))
    }

    /// The first entry that matches any of the frames.
    pub fn matching<'a>(
        &self,
        frames: impl IntoIterator<Item = &'a Frame> + Copy,
    ) -> Option<usize> {
        self.0
            .iter()
            .position(|entry| frames.into_iter().any(|frame| entry.pattern.matches(frame)))
    }

    pub fn entry(&self, index: usize) -> &Suppression {
        &self.0[index]
    }

    #[inline]
    pub fn entries(&self) -> &[Suppression] {
        &self.0
    }
}

fn unreadable(path: &Path, cause: impl fmt::Display) -> ConfigError {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let path = path.display();
    ConfigError(format!("cannot read the suppressions file {path}: {cause}"))
}

impl Suppression {
    pub fn new(frame: String, reason: String, max: Option<Size>, origin: String) -> Self {
        Self {
            max,
            used: Arc::default(),
            pattern: FramePattern::new(&frame),
            frame,
            reason,
            origin,
        }
    }

    pub fn note_use(&self) {
        self.used.store(true, Ordering::Relaxed);
    }

    pub fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }
}

impl fmt::Display for Suppression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (frame, reason, origin) = (&self.frame, &self.reason, &self.origin);
        write!(f, "the suppression `{frame}` ({reason}; {origin})")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const GOOD: &str = "version = 1\n\n[[allow]]\nframe = \"plan.rs:4\"\nreason = \"workspace\"\nmax = \"64 MiB\"\n";

    fn parse(text: &str) -> Result<Suppressions, String> {
        Suppressions::decode(text.as_bytes(), Path::new("s.toml"))
            .map_err(|error| error.to_string())
    }

    fn frame(file: &str, line: u32) -> [Frame; 1] {
        [Frame {
            file: Some(file.into()),
            line: Some(line),
            ..Frame::default()
        }]
    }

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        let file = parse(&format!("\u{feff}{}", GOOD.replace('\n', "\r\n"))).unwrap();
        assert_eq!(file.entry(0).max, Some(Size::mib(64)));
        assert_eq!(file.entry(0).origin, "s.toml:4");
    }

    #[test]
    fn a_line_number_matches_that_line_only() {
        let file = parse(GOOD).unwrap();
        assert_eq!(file.matching(&frame("/src/plan.rs", 4)), Some(0));
        assert_eq!(file.matching(&frame("/src/plan.rs", 41)), None);
    }

    #[test]
    fn a_bad_file_gives_its_line_and_the_cause() {
        let check = |from, to, expected| {
            let error = parse(&GOOD.replace(from, to)).unwrap_err();
            assert!(error.contains(&format!("s.toml:{expected}")), "{error}");
        };
        check("64 MiB", "1,5 GB", "6: invalid size `1,5 GB`");
        check("\"64 MiB\"", "-1", "6: invalid size `-1`");
        let unknown = "6: unknown field `cap`, expected one of `frame`, `reason`, `max`";
        check("max", "cap", unknown);
        check("reason = \"workspace\"\n", "", "3: missing field `reason`");
        check("workspace", " ", "5: `reason` is empty");
        check("plan.rs:4", "*", "4: `frame` would match every stack");
        check("version = 1", "version = 2\nnew = 1", "1: it has version 2");
        check("\"workspace\"", "workspace", "5: ");
    }

    proptest! {
        #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(3), ..Config::default() })]

        #[test]
        fn a_damaged_file_parses_or_names_a_line(
            at in 0..GOOD.len(), cut in 0..12usize, insert in "[\\[\\]\"'=.,#\\\\*\n\r0-9a-zé\u{feff} -]{0,6}"
        ) {
            let text = format!("{}{insert}{}", &GOOD[..at], &GOOD[(at + cut).min(GOOD.len())..]);
            match parse(&text) {
                Ok(file) => prop_assert!(file.entries().iter().all(|entry| !entry.reason.trim().is_empty())),
                Err(error) => prop_assert!(error.starts_with("gpu-guard: bad suppressions file s.toml:"), "{}", error),
            }
        }
    }
}
