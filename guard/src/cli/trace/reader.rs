//! Reads a trace line by line, in bounded memory.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde::de::IgnoredAny;

use crate::cli::output::shorten;
use crate::trace::format::{FORMAT, Header, LONGEST_LINE, Record, VERSION};

const BOM: &[u8] = b"\xef\xbb\xbf";
const LONGEST_CAUSE: usize = 220;

/// What is wrong with a record that is well formed but cannot follow those before it.
pub(super) type Inconsistency = String;

/// Why a trace cannot be read. The caller puts the file's name in front.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a gpu-guard trace: {0}")]
    OtherKind(&'static str),
    /// It may be a trace, in a form that cannot be read.
    #[error("it is not a gpu-guard trace as it stands: {0}")]
    Encoded(&'static str),
    #[error("it is compressed, and cannot be unpacked: {0}")]
    Gzip(io::Error),
    #[error(
        "it has format version {0}, and this gpu-guard reads version {VERSION}; update gpu-guard"
    )]
    Version(u64),
    #[error("line {0} is longer than {LONGEST_LINE}, which no line of a gpu-guard trace is")]
    LongLine(u64),
    #[error("line {line}: {cause}")]
    Damaged { line: u64, cause: String },
}

pub(crate) struct Reader<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    /// The last line, if it stops in the middle.
    pub cut: Option<u64>,
    /// The first kind of record that a later gpu-guard added, and how many such were skipped.
    pub skipped: Option<(String, u64)>,
}

impl<R: BufRead> Reader<R> {
    pub fn open(mut input: R) -> Result<(Self, Header), Error> {
        match input.fill_buf()? {
            [0x1f, 0x8b, ..]
            | [0x28, 0xb5, 0x2f, 0xfd, ..]
            | [0xfd, b'7', b'z', ..]
            | [b'B', b'Z', b'h', ..]
            | [b'7', b'z', 0xbc, ..]
            | [4, 0x22, 0x4d, 0x18, ..]
            | [b'P', b'K', 3, 4, ..] => {
                return Err(Error::Encoded(
                    "it is compressed, and only gzip is read; unpack it first",
                ));
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
                return Err(Error::Encoded("it is UTF-16; save it as UTF-8"));
            }
            _ => {}
        }
        let mut reader = Self {
            input,
            line: Vec::new(),
            number: 0,
            cut: None,
            skipped: None,
        };
        let header = reader.header()?;
        Ok((reader, header))
    }

    fn header(&mut self) -> Result<Header, Error> {
        const NO_HEADER: Error =
            Error::OtherKind("it does not start with a line that names the format");
        /// All that a later version's header is sure to share with this one.
        #[derive(serde::Deserialize)]
        struct Label {
            format: String,
            version: serde_json::Value,
        }

        match self.advance() {
            Ok(true) => {}
            Ok(false) => return Err(Error::OtherKind("it is empty")),
            Err(Error::LongLine(_)) if !self.names_the_format() => return Err(NO_HEADER),
            Err(error) => return Err(error),
        }
        let label: Label = match serde_json::from_slice(self.text()) {
            Ok(label) => label,
            Err(error) if !self.names_the_format() || error.is_data() => return Err(NO_HEADER),
            Err(error) if error.is_eof() => {
                return Err(Error::Encoded("it stops within its header"));
            }
            Err(_) if self.text().contains(&b'\r') => {
                return Err(Error::Encoded(
                    "its lines end in CR alone; save it with LF or CRLF",
                ));
            }
            Err(error) => return Err(self.malformed(&error)),
        };
        let version = label.version;
        match version.as_u64() {
            _ if label.format != FORMAT => Err(NO_HEADER),
            Some(VERSION) => serde_json::from_slice(self.text()).map_err(|it| self.malformed(&it)),
            Some(other) => Err(Error::Version(other)),
            None => Err(self.damaged(format!("the version {version} is not a whole number"))),
        }
    }

    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        while self.advance()? {
            // Checked as a whole, the text need not be checked string by string.
            let parsed = match std::str::from_utf8(self.text()) {
                Ok(text) => serde_json::from_str(text),
                Err(_) => serde_json::from_slice(self.text()),
            };
            match parsed {
                Ok(record) => return Ok(Some(record)),
                Err(error) => self.recover(&error)?,
            }
        }
        Ok(None)
    }

    /// Gets past a record of a later gpu-guard, or a last line that a kill cut short.
    #[cold]
    fn recover(&mut self, error: &serde_json::Error) -> Result<(), Error> {
        let keys = serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(self.text())
            .map(|map| map.into_keys());
        let keys: Vec<String> = keys.into_iter().flatten().collect();
        if let [kind] = &keys[..]
            && error
                .to_string()
                .starts_with(&format!("unknown variant `{kind}`"))
        {
            self.skipped.get_or_insert_with(|| (kind.clone(), 0)).1 += 1;
            return Ok(());
        }
        if keys.len() > 1 && self.names_the_format() {
            let cause = "another trace starts here; give each process its own file";
            return Err(self.damaged(cause.to_owned()));
        }
        let (damaged, number) = (self.malformed(error), self.number);
        let is_unfinished = error.is_eof() || (keys.is_empty() && !self.line.ends_with(b"\n"));
        if is_unfinished && matches!(self.advance(), Ok(false)) {
            self.cut = Some(number);
            return Ok(());
        }
        Err(damaged)
    }

    /// An error about the line that was read last. The cause may quote any part of it, so its middle
    /// is cut to fit a short line.
    pub fn damaged(&self, cause: String) -> Error {
        Error::Damaged {
            line: self.number,
            cause: shorten(&cause, LONGEST_CAUSE).replace(char::is_control, "?"),
        }
    }

    /// serde's own position is within the line.
    fn malformed(&self, error: &serde_json::Error) -> Error {
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        self.damaged(format!("{cause}, at column {}", error.column()))
    }

    fn names_the_format(&self) -> bool {
        self.text().starts_with(b"{") && String::from_utf8_lossy(&self.line).contains(FORMAT)
    }

    /// A crash can leave zeros where the end of a file was to go.
    fn text(&self) -> &[u8] {
        let text = self
            .line
            .strip_prefix(BOM)
            .unwrap_or(&self.line)
            .trim_ascii();
        let zeros = text.iter().rev().take_while(|&&byte| byte == 0).count();
        &text[..text.len() - zeros]
    }

    /// Moves to the next line that is not blank, if there is one.
    fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.line.clear();
            self.number += 1;
            let most = LONGEST_LINE.get() + b"\r\n".len() as u64;
            match (&mut self.input)
                .take(most)
                .read_until(b'\n', &mut self.line)
            {
                // A gzip file that is cut short ends as a plain one does.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(error.into());
                }
                _ => {}
            }
            match self.line.len() as u64 {
                0 => return Ok(false),
                read if read == most && !self.line.ends_with(b"\n") => {
                    return Err(Error::LongLine(self.number));
                }
                _ if self.text().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }
}
