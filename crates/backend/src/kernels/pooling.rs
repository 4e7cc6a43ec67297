//! Max pooling, of images with their channels last.

use std::ops::Range;

use unsnag::{Error, Executor};

use super::math::vectorised;
use super::parallel::for_each_piece;
use crate::pooling::Pooling;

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
            vectorised(
                #[inline(always)]
                || {
                    for (at, out) in
                        (first..).step_by(self.channels).zip(piece.chunks_mut(self.channels))
                    {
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
                },
            )
        })
    }

    /// From the input, the output and its gradient. Windows overlap, so a piece of the result takes
    /// what falls in it from each window that may reach it.
    pub fn gradient(
        &self,
        [input, output, slopes]: [&[f32]; 3],
        gradient: &mut [f32],
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let [input_len, output_len] = self.image_lens();
        let outer =
            self.sides.iter().position(|side| side.len > 1 || side.outputs > 1).unwrap_or(2);
        let side = self.sides[outer];
        let (slab, reach) = (input_len / side.len.max(1), (side.taps - 1) * side.dilation);
        // Pieces much thicker than a window, so that few windows are taken twice.
        let thickness = slab * side.len.min(8 * (reach + 1));
        for_each_piece(executor, gradient, thickness, self.taps(), |first, piece| {
            piece.fill(0.0);
            let (end, positions) =
                (first + piece.len(), output_len / self.channels / side.outputs.max(1));
            for image in first / input_len..end.div_ceil(input_len) {
                let start = image * input_len;
                let (lowest, highest) =
                    (first.saturating_sub(start) / slab, (end - start).min(input_len) / slab);
                let windows = (lowest + side.before).saturating_sub(reach) / side.stride
                    ..side.outputs.min((highest + side.before).div_ceil(side.stride));
                let own =
                    [&input[start..], &output[image * output_len..], &slopes[image * output_len..]];
                vectorised(
                    #[inline(always)]
                    || {
                        self.spread(
                            own,
                            windows.start * positions..windows.end * positions,
                            piece,
                            start.wrapping_sub(first),
                        )
                    },
                );
            }
        })
    }

    /// The image starts at `origin` in the piece, which may be before its start.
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
                let (at, len) = (
                    window * self.channels + channel,
                    CHANNELS_AT_ONCE.min(self.channels - channel),
                );
                let (left, largest) = (&mut left[..len], &output[at..]);
                left.copy_from_slice(&slopes[at..][..len]);
                self.for_each_tap(
                    window,
                    #[inline(always)]
                    |tap| {
                        let sums = piece
                            .get_mut(origin.wrapping_add(tap + channel)..)
                            .filter(|sums| !sums.is_empty())
                            .unwrap_or(&mut elsewhere);
                        for (((left, sum), &x), &largest) in
                            left.iter_mut().zip(sums).zip(&input[tap + channel..]).zip(largest)
                        {
                            let is_it = x == largest || x.is_nan();
                            (*sum, *left) = (
                                *sum + if is_it { *left } else { 0.0 },
                                if is_it { 0.0 } else { *left },
                            );
                        }
                    },
                );
            }
        }
    }
}
