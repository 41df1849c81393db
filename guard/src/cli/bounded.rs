//! Readers that refuse an input before it can take much more memory or time than its size suggests.

use std::io::{self, BufRead, Read, Take};

use flate2::bufread::MultiGzDecoder;

use crate::model::Size;

/// Traces and reports expand some ten or twenty times, and gzip can expand a thousand times.
const MOST_EXPANSION: u64 = 300;
const ALWAYS_UNPACKED: Size = Size::mib(4);

/// This is about 100 MiB of indented JSON.
const MOST_PARSED: Size = Size::mib(512);

/// Unpacks gzip, unless it expands more than any trace or report does.
pub(super) struct Unpacked<R> {
    /// The limit counts down the packed bytes that have been read.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: BufRead> Unpacked<R> {
    pub fn new(packed: R) -> Self {
        let (decoder, unpacked) = (MultiGzDecoder::new(packed.take(u64::MAX)), 0);
        Self { decoder, unpacked }
    }
}

impl<R: BufRead> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > ALWAYS_UNPACKED.get() + packed * MOST_EXPANSION {
            return Err(io::Error::other(format!(
                "it unpacks to over {MOST_EXPANSION} times its size, which no trace or report does; \
                 if it is one all the same, unpack it first"
            )));
        }
        let read = self.decoder.read(buffer)?;
        self.unpacked += read as u64;
        Ok(read)
    }
}

/// Passes JSON on for as long as a tree of its values would fit in [`MOST_PARSED`].
pub(super) struct Json<R> {
    text: R,
    parsed: u64,
}

impl<R> Json<R> {
    pub fn new(text: R) -> Self {
        Self { text, parsed: 0 }
    }
}

impl<R: Read> Read for Json<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.parsed > MOST_PARSED.get() {
            return Err(io::Error::other(format!(
                "it would take more than {MOST_PARSED} of memory; if it is a report, give its traces \
                 instead"
            )));
        }
        let read = self.text.read(buffer)?;
        // About what an object, a list, an item and a byte of text take in the tree.
        self.parsed += buffer[..read].iter().fold(0, |sum, byte| match byte {
            b'{' => sum + 640,
            b'[' => sum + 128,
            b',' => sum + 64,
            _ => sum + 2,
        });
        Ok(read)
    }
}
