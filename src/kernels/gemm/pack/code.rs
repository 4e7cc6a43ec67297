//! How narrow numbers lie in panels, and what a route must know of the kernel that reads them.

use crate::kernels::gemm::order::BLOCK;

/// A row of a coded panel has a *cell* for each column, which holds that column's next few terms.
#[derive(Clone, Copy)]
pub struct Cells {
    /// Of a term.
    pub bits: usize,
    pub terms: usize,
    /// How many terms one instruction takes from a cell. It cuts the cell into so many slots, and a word
    /// of A holds as many terms.
    pub slots: usize,
    /// Whether 128 is taken off each term, which makes it signed.
    pub is_signed: bool,
}

impl Cells {
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.bits * self.terms / 8
    }

    /// How many instructions a cell takes. One shift and one mask give each its terms.
    #[inline(always)]
    pub const fn parts(self) -> usize {
        self.terms / self.slots
    }

    /// The lowest bit of each term of a cell.
    #[inline(always)]
    pub const fn position(self, term: usize) -> usize {
        term % self.slots * (32 / self.slots) + term / self.slots * self.bits
    }

    /// The bits of the first part.
    #[inline(always)]
    pub const fn mask(self) -> u32 {
        let ones_in_slots = u32::MAX / (u32::MAX >> (32 - 32 / self.slots));
        ones_in_slots * (u32::MAX >> (32 - self.bits))
    }
}

/// A kind of coded B, with its kernel.
pub struct Code {
    pub name: &'static str,
    pub cells: Cells,
    /// The most rows of a tile, and its width in vectors.
    pub tile: [usize; 2],
    /// Whether it stands for `f32` terms that are summed in the usual order, so that it can be decoded for
    /// the usual tiles.
    pub is_decodable: bool,
    /// Whether A is 8-bit integers, which it reads with any step.
    pub reads_bytes: bool,
    /// The most bytes of scales and sums that a prepared row of A has for a block of terms.
    pub header_bytes: usize,
}

impl Code {
    /// The room for so many terms of a prepared row of A.
    #[inline]
    pub fn row_bytes(&self, terms: usize) -> usize {
        terms.div_ceil(BLOCK) * (BLOCK * 4 / self.cells.slots + self.header_bytes)
    }
}
