//! Winograd's method for 3×3 filters, which gives a tile of 4×4 outputs from 36 products in place of 144.
//!
//! The filter and each 6×6 tile of the input are taken as polynomials, at the points 0, ±1, ±2 and ∞ along
//! both axes. Each of those 36 points is then a matrix product over the channels.

mod layer;
mod transforms;

use std::fmt;

use layer::Layer;
use transforms::{filter_points, transform};
use unsnag::{Error, Executor, Layout, Matmul, Scratch, Tensor, View};

use super::math::{LANES, vectorised};
use super::parallel::for_each_piece;
use crate::op::Epilogue;
use crate::slot::Slot;

const TILE: usize = 4;
const SIDE: usize = TILE + 2;
const POINTS: usize = SIDE * SIDE;

/// With fewer channels the transforms cost more than the products save.
const MIN_CHANNELS: usize = 32;
/// In a smaller image, reading a filter of four times the size does.
const MIN_SIDE: usize = 12;
/// The output channels whose products are taken at once.
const COLUMNS: usize = 64;
/// The most tiles that are taken at once. More would leave the L2 cache, and fewer would read the filter more often.
const BLOCK: usize = 48;

type Vector = [f32; LANES];

/// A filter at the 36 points.
pub struct WinogradFilter {
    /// Its axes are groups of columns, points, input channels and columns.
    points: Tensor<f32>,
    /// The filter itself, with the axes input channel, row, column and output channel.
    taps: Tensor<f32>,
    ins: usize,
    outs: usize,
}

impl WinogradFilter {
    /// Whether it is quicker than the direct method, for a layer of one group with strides and dilations of 1.
    pub fn suits(input: &Layout, filter: &[usize], output: &[usize]) -> bool {
        let (&[outs, ins, 3, 3], &[_, _, height, width]) = (filter, output) else { return false };
        [ins, outs].iter().all(|&len| len >= MIN_CHANNELS && len.is_multiple_of(LANES))
            && height.min(width) >= MIN_SIDE
            && input.strides()[1] == 1
    }

    fn shape(outs: usize, ins: usize) -> [usize; 4] {
        let columns =
            [COLUMNS, 3 * LANES, 2 * LANES].into_iter().find(|&it| outs.is_multiple_of(it));
        let columns = columns.unwrap_or(LANES);
        [outs / columns, POINTS, ins, columns]
    }

    pub fn bytes_for(filter: &[usize]) -> usize {
        ((POINTS + 9) * size_of::<f32>()).saturating_mul(filter[0] * filter[1])
    }

    pub fn new(filter: View<'_, f32>, executor: &dyn Executor) -> Result<Self, Error> {
        let [outs, ins] = [0, 1].map(|axis| filter.shape()[axis]);
        let shape @ [groups, _, _, columns] = Self::shape(outs, ins);
        let (mut points, mut taps) = (Tensor::zeros(&shape)?, Tensor::zeros(&[ins, 3, 3, outs])?);
        unsnag::copy_into(executor, filter.permute(&[1, 2, 3, 0])?, &mut taps)?;
        let (vectors_of_taps, group_len) =
            (taps.as_slice().as_chunks::<LANES>().0, points.layout().len() / groups);
        for_each_piece(executor, points.as_mut_slice(), group_len, 1, |first, piece| {
            for (group, points) in (first / group_len..).zip(piece.chunks_mut(group_len)) {
                let (points, vectors) = (points.as_chunks_mut::<LANES>().0, columns / LANES);
                vectorised!(|| {
                    for at in 0..ins * vectors {
                        let (channel, column) = (at / vectors, group * vectors + at % vectors);
                        transform(
                            #[inline(always)]
                            |row, tap| {
                                &vectors_of_taps
                                    [(channel * 9 + row * 3 + tap) * (outs / LANES) + column]
                            },
                            filter_points,
                            #[inline(always)]
                            |row, point, vector| {
                                points[(row * SIDE + point) * ins * vectors + at] = vector
                            },
                        );
                    }
                });
            }
        })?;
        Ok(Self { points, taps, ins, outs })
    }

    /// For the points of a block's inputs, and of its products with one group of columns. Each point has a
    /// vector to spare, so that they do not all compete for the same sets of the cache.
    fn steps([.., ins, columns]: [usize; 4]) -> [usize; 2] {
        [ins, columns].map(|width| BLOCK * width + LANES)
    }

    pub fn scratch(filter: &[usize]) -> Result<Scratch, Error> {
        let shape @ [.., ins, columns] = Self::shape(filter[0], filter[1]);
        let [in_step, out_step] = Self::steps(shape);
        let own = Scratch::of_floats(POINTS * (in_step + out_step));
        [1, 2, BLOCK / 2, BLOCK].into_iter().try_fold(own, |most, tiles| {
            let [a, c] = [(ins, in_step), (columns, out_step)].map(|(width, step)| {
                Layout::strided(&[POINTS, tiles, width], &[step as isize, width as isize, 1])
            });
            Ok(most.max(Matmul::<f32>::new(&a?, &Layout::row_major(&shape[1..])?).scratch(&c?)?))
        })
    }

    /// # Safety
    /// The slots must be floats, as the graph made them for a layer that this [suits](Self::suits), less the filter.
    /// A bias and a scale must have adjacent channels. Nothing else may use the output, or write an input.
    pub unsafe fn convolve(
        &self,
        before: [usize; 2],
        epilogue: &Epilogue,
        inputs: &[Slot],
        output: &Slot,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let mut rest = inputs[1..].iter();
        let [bias, scale, residual] =
            [epilogue.has_bias, epilogue.has_scale, epilogue.has_residual]
                .map(|is_there| is_there.then(|| rest.next()).flatten());
        let shape = output.layout.shape();
        let across = [2, 3].map(|axis| shape[axis].div_ceil(TILE));
        let layer = Layer {
            filter: self,
            input: &inputs[0],
            output,
            before,
            across,
            bias,
            scale,
            residual,
            epilogue,
        };

        let (tiles, groups) = (shape[0] * across[0] * across[1], self.points.shape()[0]);
        let (blocks, threads) = (tiles.div_ceil(BLOCK), executor.parallelism().max(1));
        // With fewer blocks than threads, those share out the columns too, and each transforms the input for itself.
        let parts = if blocks >= threads { 1 } else { threads.min(groups) };
        let blocks = if parts == 1 { blocks.next_multiple_of(threads).min(tiles) } else { blocks };
        let floats = POINTS * Self::steps(Self::shape(self.outs, self.ins)).iter().sum::<usize>();
        unsnag::for_each_on(executor, threads, blocks * parts, |index| {
            let share = |index: usize, count: usize, len: usize| {
                index * len / count..(index + 1) * len / count
            };
            let own = [share(index / parts, blocks, tiles), share(index % parts, parts, groups)];
            // SAFETY: the caller promises the slots, and these columns of these tiles are given to one thread.
            Scratch::with_floats(floats, |scratch| unsafe { layer.block(own, scratch) })?
        })
    }
}

impl fmt::Debug for WinogradFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WinogradFilter").finish_non_exhaustive()
    }
}
