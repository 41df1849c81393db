//! Python's pickle, protocol 2, in the few opcodes that PyTorch's viewer also reads.
//!
//! serde-pickle cannot refer back to a value, so it would repeat a whole stack in every event and
//! make the file a hundred times as large.

use std::io::{self, Write};

pub(super) struct Pickle<W> {
    out: W,
    remembered: u32,
}

/// A value that was written earlier.
#[derive(Clone, Copy)]
pub(super) struct Memo(u32);

impl<W: Write> Pickle<W> {
    pub fn begin(mut out: W) -> io::Result<Self> {
        out.write_all(&[0x80, 2])?;
        Ok(Self { out, remembered: 0 })
    }

    pub fn end(mut self) -> io::Result<()> {
        self.out.write_all(b".")?;
        self.out.flush()
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        self.opcode(b'X', u32::try_from(text.len()).map_err(io::Error::other)?)?;
        self.out.write_all(text.as_bytes())
    }

    pub fn number(&mut self, number: u64) -> io::Result<()> {
        if number <= i32::MAX as u64 {
            return self.opcode(b'J', number as u32);
        }
        // Two's complement, so a set top bit takes a ninth byte.
        let length = 8 + (number >> 63) as u8;
        self.out.write_all(&[0x8a, length])?;
        self.out
            .write_all(&u128::from(number).to_le_bytes()[..length.into()])
    }

    /// A dictionary, whose keys and values `entries` writes in turn.
    pub fn dict(&mut self, entries: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.out.write_all(b"}(")?;
        entries(self)?;
        self.out.write_all(b"u")
    }

    /// Items are appended one by one: the viewer passes a batch as a call's arguments.
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.out.write_all(b"]")?;
        items.into_iter().try_for_each(|item| {
            write(self, item)?;
            self.out.write_all(b"a")
        })
    }

    /// Names the value that was just written.
    pub fn remember(&mut self) -> io::Result<Memo> {
        let memo = Memo(self.remembered);
        self.remembered += 1;
        self.opcode(b'r', memo.0).map(|()| memo)
    }

    pub fn recall(&mut self, memo: Memo) -> io::Result<()> {
        self.opcode(b'j', memo.0)
    }

    fn opcode(&mut self, code: u8, argument: u32) -> io::Result<()> {
        self.out.write_all(&[code])?;
        self.out.write_all(&argument.to_le_bytes())
    }
}
