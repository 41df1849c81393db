//! Size classes for free blocks, with a two-level bitmap that finds the next non-empty one at once.

use crate::alloc::raw::ALIGNMENT;

/// Each power of two is split into 2⁵ classes.
const SPLIT: u32 = 5;
const ROWS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Classes {
    /// The first block of each class.
    heads: Vec<Option<u32>>,
    /// A bit for each class that has one.
    rows: [u32; ROWS],
    /// A bit for each row that has one.
    summary: u64,
}

/// A larger size never has a lower class.
#[inline]
pub(super) fn class_of(size: u64) -> usize {
    let units = size / ALIGNMENT;
    let shift = (units | 1 << SPLIT).ilog2() - SPLIT;
    ((shift as usize) << SPLIT) + (units >> shift) as usize
}

impl Classes {
    pub fn new() -> Self {
        Self {
            heads: vec![None; ROWS << SPLIT],
            rows: [0; ROWS],
            summary: 0,
        }
    }

    #[inline]
    pub fn head(&self, class: usize) -> Option<u32> {
        self.heads[class]
    }

    #[inline]
    pub fn set_head(&mut self, class: usize, head: Option<u32>) {
        self.heads[class] = head;
        let (row, bit) = (class >> SPLIT, 1 << (class % 32));
        if head.is_some() {
            self.rows[row] |= bit;
            self.summary |= 1 << row;
        } else {
            self.rows[row] &= !bit;
            if self.rows[row] == 0 {
                self.summary &= !(1 << row);
            }
        }
    }

    /// The lowest non-empty class above `class`.
    #[inline]
    pub fn above(&self, class: usize) -> Option<usize> {
        let mut row = class >> SPLIT;
        let mut bits = self.rows[row] & (!1 << (class % 32));
        if bits == 0 {
            row = (self.summary & (!1 << row)).trailing_zeros() as usize;
            bits = *self.rows.get(row)?;
        }
        Some((row << SPLIT) + bits.trailing_zeros() as usize)
    }

    /// The highest non-empty class.
    pub fn highest(&self) -> Option<usize> {
        let row = self.summary.checked_ilog2()? as usize;
        Some((row << SPLIT) + self.rows[row].ilog2() as usize)
    }
}
