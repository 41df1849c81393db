//! Python's pickle, protocol 2, in the few opcodes that PyTorch's viewer also reads.
//!
//! serde-pickle cannot refer back to a value, so it would repeat a whole stack in every event and
//! make the file a hundred times as large.

use rustc_hash::FxHashMap;

use crate::model::StackId;

pub(super) struct Pickle {
    bytes: Vec<u8>,
    memos: FxHashMap<Shared, u32>,
}

/// A value that is written once, and referred to after that.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Shared {
    Word(&'static str),
    Stack(StackId),
}

impl Pickle {
    /// The file of the one value that `write` writes.
    pub fn of(write: impl FnOnce(&mut Self)) -> Vec<u8> {
        let (bytes, memos) = (vec![0x80, 2], FxHashMap::default());
        let mut pickle = Self { bytes, memos };
        write(&mut pickle);
        pickle.bytes.push(b'.');
        pickle.bytes
    }

    /// No text of a trace is too long for this, since none is longer than a line.
    pub fn text(&mut self, text: &str) {
        self.opcode(b'X', text.len() as u32);
        self.bytes.extend(text.as_bytes());
    }

    /// A text that recurs, such as a key.
    pub fn word(&mut self, word: &'static str) -> &mut Self {
        self.shared(Shared::Word(word), |out| out.text(word));
        self
    }

    pub fn number(&mut self, number: u64) {
        if number <= i32::MAX as u64 {
            return self.opcode(b'J', number as u32);
        }
        // Two's complement, so a set top bit takes a ninth byte.
        let length = 8 + (number >> 63) as u8;
        self.bytes.extend([0x8a, length]);
        self.bytes
            .extend(&u128::from(number).to_le_bytes()[..length.into()]);
    }

    /// A dictionary, whose keys and values `entries` writes in turn.
    pub fn dict(&mut self, entries: impl FnOnce(&mut Self)) {
        self.bytes.extend(b"}(");
        entries(self);
        self.bytes.push(b'u');
    }

    /// Items are appended one by one: the viewer passes a batch as a call's arguments.
    pub fn list<T>(&mut self, items: impl IntoIterator<Item = T>, write: impl Fn(&mut Self, T)) {
        self.bytes.push(b']');
        for item in items {
            write(self, item);
            self.bytes.push(b'a');
        }
    }

    pub fn shared(&mut self, key: Shared, write: impl FnOnce(&mut Self)) {
        if let Some(&memo) = self.memos.get(&key) {
            return self.opcode(b'j', memo);
        }
        write(self);
        let memo = self.memos.len() as u32;
        self.memos.insert(key, memo);
        self.opcode(b'r', memo);
    }

    fn opcode(&mut self, code: u8, argument: u32) {
        self.bytes.push(code);
        self.bytes.extend(argument.to_le_bytes());
    }
}
