//! Cutting ranges up, and listing the pieces.

use std::mem::MaybeUninit;
use std::ops::Range;

/// `range` in pieces of `len`, the last shorter.
#[inline]
pub fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let piece = start..end.min(start.saturating_add(len));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// The length of as few even pieces as keep each within `most`, which is a multiple of `multiple`.
#[inline]
pub fn even_piece(len: usize, most: usize, multiple: usize) -> usize {
    if len <= most { len } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(multiple) }
}

/// For an index that counts through the pieces of several axes: its piece of the fastest, which is
/// `len` long and cut every `extent`. It leaves the index for the other axes.
pub fn next_piece(index: &mut usize, len: usize, extent: usize) -> Range<usize> {
    let start = *index % len.div_ceil(extent) * extent;
    *index /= len.div_ceil(extent);
    start..len.min(start + extent)
}

/// Writes as many of `values` as fit into `slots`, and returns them.
#[inline]
pub fn fill<T>(slots: &mut [MaybeUninit<T>], values: impl Iterator<Item = T>) -> &[T] {
    let len = slots.iter_mut().zip(values).map(|(slot, value)| _ = slot.write(value)).count();
    // SAFETY: the first `len` slots were just written.
    unsafe { std::slice::from_raw_parts(slots.as_ptr().cast(), len) }
}
