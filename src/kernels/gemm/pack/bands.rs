//! Packing strips that are whole vectors in memory, which is most of all packing.

use super::strips::Spacing;
use super::transfer::Transfer;
use crate::kernels::gemm::pack::Strip;
use crate::kernels::simd::{CACHE_LINE, Load, Simd, prefetch_far};
use crate::kernels::tuning::prefetch::PACKING_BYTES_AHEAD;
use crate::tensor::Real;

/// How many rows are copied side by side. Each panel then gets several whole lines at a time.
const ROWS: usize = 4;

impl<T: Real> Transfer<'_, T> {
    /// Gathers the first strips, as far as they are whole and adjacent. Returns how many that was.
    ///
    /// # Safety
    /// The transfer must be valid for elements of type `E`.
    #[inline(always)]
    pub(super) unsafe fn gather_bands<S: Simd<T>, E: Load<T>>(&self, simd: S) -> usize {
        let is_whole = |strip: &&Strip| strip.len == S::LANES && strip.spacing == Spacing::Adjacent;
        let strips = self.strips.strips;
        let whole = &strips[..strips.iter().take_while(is_whole).count()];
        let panel_step = self.format.row(1, 0);
        // SAFETY: the caller promises the transfer, and each arm has the strips of a panel or the step between parts of the only one.
        unsafe {
            match self.format.width() / S::LANES {
                _ if self.rows.len() < ROWS => 0,
                1 => self.bands::<S, E, 1>(simd, whole, panel_step),
                2 => self.bands::<S, E, 2>(simd, whole, panel_step),
                3 => self.bands::<S, E, 3>(simd, whole, panel_step),
                4 => self.bands::<S, E, 4>(simd, whole, panel_step),
                width if width >= strips.len() => self.bands::<S, E, 2>(simd, whole, 2 * S::LANES),
                _ => 0,
            }
        }
    }

    /// # Safety
    /// As for `gather_bands`, with enough rows for a band. These must be its first strips, and whole. Each `WIDTH` of them
    /// must be side by side in the dense form, and `group_step` from the next.
    #[inline(always)]
    unsafe fn bands<S: Simd<T>, E: Load<T>, const WIDTH: usize>(
        &self,
        simd: S,
        strips: &[Strip],
        group_step: usize,
    ) -> usize {
        let (&Self { rows, dense, format, .. }, groups) = (self, strips.as_chunks::<WIDTH>().0);
        let (strided, step, last) = (self.strided.cast::<E>(), format.row(0, 1), rows.len() - ROWS);
        let vector_bytes = S::LANES * size_of::<E>();
        // Short rows end before the hardware's prefetchers have caught on.
        let rows_ahead = PACKING_BYTES_AHEAD.div_ceil(strips.len().max(1) * vector_bytes).max(ROWS);
        for start in (0..if groups.is_empty() { 0 } else { rows.len() }).step_by(ROWS) {
            // The last band may overlap the one before.
            let [start, later] = [start, start + rows_ahead].map(|it| it.min(last));
            let band: [_; ROWS] =
                std::array::from_fn(|row| strided.wrapping_offset(rows[start + row]));
            let (ahead, mut slots) = (rows[later] - rows[start], dense.wrapping_add(start * step));
            for group in groups {
                let offsets = group.map(|strip| strip.offset);
                for (index, row) in band.into_iter().enumerate() {
                    for (strip, offset) in offsets.into_iter().enumerate() {
                        let from = row.wrapping_offset(offset);
                        if (strip * vector_bytes).is_multiple_of(CACHE_LINE) {
                            prefetch_far(from.wrapping_offset(ahead));
                        }
                        // SAFETY: this is a whole strip of a row of a valid transfer, with its slot.
                        unsafe {
                            simd.store(
                                slots.add(index * step + strip * S::LANES),
                                E::load(simd, from),
                            )
                        };
                    }
                }
                slots = slots.wrapping_add(group_step);
            }
        }
        groups.len() * WIDTH
    }
}
