//! Matrices with padded rows.

use std::fmt;
use std::ops::Range;

use super::buffer::{Buffer, Device};
use super::raw::{ALIGNMENT, LARGEST};

/// A matrix in which each row starts at a multiple of 256 bytes.
pub struct Pitched<T, B: Device> {
    pub(super) buffer: Buffer<T, B>,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) pitch: usize,
}

/// The pitch and the length, both in elements, or `None` if the matrix is too large.
pub(super) fn layout<T>(rows: usize, columns: usize) -> Option<(usize, usize)> {
    let shared_twos = size_of::<T>().trailing_zeros().min(ALIGNMENT.ilog2());
    let pitch = columns.checked_next_multiple_of((ALIGNMENT >> shared_twos) as usize)?;
    let len = pitch.checked_mul(rows)?;
    (len.checked_mul(size_of::<T>())? as u64 <= LARGEST).then_some((pitch, len))
}

impl<T, B: Device> Pitched<T, B> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of elements in a row, without its padding.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of elements from the start of one row to the next: cuBLAS's leading dimension.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// Where a row lies in the buffer.
    ///
    /// # Panics
    /// If there is no such row.
    #[track_caller]
    pub fn row(&self, row: usize) -> Range<usize> {
        assert!(row < self.rows, "no row {row} among {}", self.rows);
        row * self.pitch..row * self.pitch + self.columns
    }

    /// All rows, with their padding.
    pub fn buffer(&self) -> &Buffer<T, B> {
        &self.buffer
    }

    /// All rows, with their padding, to write to.
    pub fn buffer_mut(&mut self) -> &mut Buffer<T, B> {
        &mut self.buffer
    }
}

impl<T, B: Device> fmt::Debug for Pitched<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pitched")
            .field("rows", &self.rows)
            .field("columns", &self.columns)
            .field("pitch", &self.pitch)
            .field("buffer", &self.buffer)
            .finish()
    }
}
