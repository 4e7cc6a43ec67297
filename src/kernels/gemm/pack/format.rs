//! The layout of a packed operand. Nothing else computes an offset into one.

use crate::kernels::simd::CACHE_LINE;

/// A matrix as panels of `width` columns, one after another. A panel has a row of adjacent elements
/// for each term, so a tile reads it front to back. The last vector of columns is padded with zeros.
///
/// Packed A is the same, with A's rows as the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PanelFormat {
    width: usize,
    term_step: usize,
    panel_step: usize,
}

/// Where a kernel reads one panel, packed or not.
#[derive(Clone, Copy)]
pub struct Panel {
    pub offset: isize,
    /// Between its terms.
    pub step: isize,
    /// Whether its rows end in mid-vector, with no padding.
    pub is_ragged: bool,
}

impl PanelFormat {
    /// For a matrix that is packed once and kept.
    #[inline]
    pub fn stored(width: usize, terms: usize) -> Self {
        Self { width, term_step: width, panel_step: width.saturating_mul(terms) }
    }

    /// For one that is packed into scratch. Each panel has a line to spare: panels a power of two
    /// apart would compete for the same sets of the cache while a row is dealt out to them.
    #[inline]
    pub fn in_scratch<T>(width: usize, terms: usize) -> Self {
        Self { width, term_step: width, panel_step: width * terms + CACHE_LINE / size_of::<T>() }
    }

    /// One panel, whose rows are `step` apart and have room for all the columns.
    #[inline]
    pub fn row_major(step: usize) -> Self {
        Self { width: usize::MAX, term_step: step, panel_step: 0 }
    }

    #[inline(always)]
    pub fn width(self) -> usize {
        self.width
    }

    /// How many elements hold so many columns. Not for `row_major`.
    #[inline]
    pub fn len(self, columns: usize) -> usize {
        columns.div_ceil(self.width).saturating_mul(self.panel_step)
    }

    /// Where a term's row starts in a panel. Its columns follow.
    #[inline(always)]
    pub fn row(self, panel: usize, term: usize) -> usize {
        panel * self.panel_step + term * self.term_step
    }

    /// The panel of this index, from `term` on.
    #[inline]
    pub fn panel(self, index: usize, term: usize) -> Panel {
        let offset = self.row(index, term) as isize;
        Panel { offset, step: self.term_step as isize, is_ragged: false }
    }
}

/// The step between rows of `len` reals in a stage. An odd number of lines makes them start on one, and
/// spreads them over the sets of the cache.
#[inline]
pub fn padded(len: usize, real_bytes: usize) -> usize {
    match CACHE_LINE / real_bytes {
        line if len > line => (len.div_ceil(line) | 1) * line,
        _ => len,
    }
}
