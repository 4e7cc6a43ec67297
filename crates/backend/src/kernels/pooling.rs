//! Max pooling, of images with their channels last.

use std::ops::Range;

use unsnag::{Error, Executor};

use super::math::vectorised;
use super::parallel::for_each_piece;
use crate::pooling::{Dimension, Pooling};

/// A window of more channels than this is taken in parts.
const CHANNELS_AT_ONCE: usize = 64;

impl Pooling {
    pub fn largest(
        &self,
        input: &[f32],
        output: &mut [f32],
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let [input_len, output_len] = self.image_lens();
        for_each_piece(executor, output, self.channels, self.taps(), |first, piece| {
            vectorised!(|| {
                let outputs = piece.chunks_mut(self.channels);
                for (at, out) in (first..).step_by(self.channels).zip(outputs) {
                    let image = &input[at / output_len * input_len..];
                    out.fill(f32::NEG_INFINITY);
                    self.for_each_tap(
                        at % output_len / self.channels,
                        #[inline(always)]
                        |tap| {
                            for (out, &x) in out.iter_mut().zip(&image[tap..]) {
                                *out = if x > *out || x.is_nan() { x } else { *out };
                            }
                        },
                    );
                }
            })
        })
    }

    /// The input's gradient, from the input, the output and its gradient. Windows overlap, so each
    /// thread visits every window that may reach its piece, and writes only within that piece.
    pub fn gradient(
        &self,
        [input, output, slopes]: [&[f32]; 3],
        gradient: &mut [f32],
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let [input_len, output_len] = self.image_lens();
        let is_long = |dim: &Dimension| dim.len > 1 || dim.outputs > 1;
        let dim = self.dims.into_iter().find(is_long).unwrap_or(self.dims[2]);
        let (slab, reach) = (input_len / dim.len.max(1), (dim.taps - 1) * dim.dilation);
        // Pieces much thicker than a window, so that few windows are taken twice.
        let thickness = slab * dim.len.min(8 * (reach + 1));
        for_each_piece(executor, gradient, thickness, self.taps(), |first, piece| {
            piece.fill(0.0);
            let end = first + piece.len();
            let positions = output_len / self.channels / dim.outputs.max(1);
            for image in first / input_len..end.div_ceil(input_len) {
                let (start, at) = (image * input_len, image * output_len);
                let lowest = first.saturating_sub(start) / slab + dim.before;
                let highest = (end - start).min(input_len) / slab + dim.before;
                let first_row = lowest.saturating_sub(reach) / dim.stride;
                let end_row = dim.outputs.min(highest.div_ceil(dim.stride));
                let windows = first_row * positions..end_row * positions;
                let own = [&input[start..], &output[at..], &slopes[at..]];
                vectorised!(|| self.spread(own, windows, piece, start.wrapping_sub(first)));
            }
        })
    }

    /// Adds each window's gradient at its first maximum. The image starts at index `origin` of the
    /// piece, which wraps around if that is before the piece.
    #[inline(always)]
    fn spread(
        &self,
        [input, output, slopes]: [&[f32]; 3],
        windows: Range<usize>,
        piece: &mut [f32],
        origin: usize,
    ) {
        let (mut left, mut elsewhere) = ([0.0; CHANNELS_AT_ONCE], [0.0; CHANNELS_AT_ONCE]);
        for window in windows {
            for channel in (0..self.channels).step_by(CHANNELS_AT_ONCE) {
                let at = window * self.channels + channel;
                let len = CHANNELS_AT_ONCE.min(self.channels - channel);
                let (left, largest) = (&mut left[..len], &output[at..]);
                left.copy_from_slice(&slopes[at..][..len]);
                self.for_each_tap(
                    window,
                    #[inline(always)]
                    |tap| {
                        let sums = piece.get_mut(origin.wrapping_add(tap + channel)..);
                        let sums = sums.filter(|sums| !sums.is_empty()).unwrap_or(&mut elsewhere);
                        let lanes = left.iter_mut().zip(sums).zip(&input[tap + channel..]);
                        for (((left, sum), &x), &largest) in lanes.zip(largest) {
                            let is_largest = x == largest || x.is_nan();
                            let (taken, kept) =
                                if is_largest { (*left, 0.0) } else { (0.0, *left) };
                            (*sum, *left) = (*sum + taken, kept);
                        }
                    },
                );
            }
        }
    }
}
