//! Winograd's method for 3×3 filters, which gives a tile of 4×4 outputs from 36 products in place of 144.
//!
//! The filter and each 6×6 tile of the input are taken as polynomials, at the points 0, ±1, ±2 and ∞ along
//! both axes. Each of those 36 points is then a matrix product over the channels.

use std::fmt;
use std::ops::Range;

use unsnag::{Error, Executor, Layout, Matmul, Scratch, Serial, Tensor, View, ViewMut};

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
/// The outputs of a tile, for one group of columns.
type Sums = [[[Vector; COLUMNS / LANES]; TILE]; TILE];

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
        // With few blocks, threads share out the columns too, and each transforms the input for itself.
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

struct Layer<'a> {
    filter: &'a WinogradFilter,
    input: &'a Slot,
    output: &'a Slot,
    before: [usize; 2],
    /// The tiles down an image, and across it.
    across: [usize; 2],
    bias: Option<&'a Slot>,
    scale: Option<&'a Slot>,
    residual: Option<&'a Slot>,
    epilogue: &'a Epilogue,
}

/// The channels at an image, a row and a column.
#[inline(always)]
fn pixel(slot: &Slot, [image, y, x]: [usize; 3]) -> *mut Vector {
    let strides = slot.layout.strides();
    let offset = image as isize * strides[0] + y as isize * strides[2] + x as isize * strides[3];
    slot.first.cast::<f32>().wrapping_offset(offset).cast()
}

impl Layer<'_> {
    /// The image, row and column of a tile's first output.
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.across;
        [tile / across / down, tile / across % down * TILE, tile % across * TILE]
    }

    /// # Safety
    /// As for `convolve`, and no other thread may have these groups of columns of these tiles.
    unsafe fn block(
        &self,
        [tiles, groups]: [Range<usize>; 2],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let shape @ [.., ins, columns] = WinogradFilter::shape(self.filter.outs, self.filter.ins);
        let [in_step, out_step] = WinogradFilter::steps(shape);
        let (points, products) = scratch.split_at_mut(POINTS * in_step);
        for (index, tile) in tiles.clone().enumerate() {
            let to = points[index * ins..].as_chunks_mut().0;
            // SAFETY: the caller promises the input.
            vectorised!(|| unsafe { self.read_tile(tile, to, in_step / LANES) });
        }
        let a = View::strided(
            points,
            0,
            &[POINTS, tiles.len(), ins],
            &[in_step as isize, ins as isize, 1],
        )?;
        for group in groups {
            let strides = [out_step as isize, columns as isize, 1];
            let c = ViewMut::strided(products, 0, &[POINTS, tiles.len(), columns], &strides)?;
            Matmul::new(&a, self.filter.points.view().index_axis(0, group)?).run(&Serial, c)?;
            let vectors = group * columns / LANES..(group + 1) * columns / LANES;
            for (index, tile) in tiles.clone().enumerate() {
                let from = products[index * columns..].as_chunks().0;
                // SAFETY: the caller promises these columns of this tile.
                vectorised!(|| unsafe {
                    self.write_tile(tile, vectors.clone(), from, out_step / LANES)
                });
            }
        }
        Ok(())
    }

    /// The inputs of a tile, where they are not padding.
    #[inline(always)]
    fn pixels(&self, tile: usize) -> [[Option<*mut Vector>; SIDE]; SIDE] {
        let ([image, top, left], shape) = (self.corner(tile), self.input.layout.shape());
        let mut pixels = [[None; SIDE]; SIDE];
        for (row, pixels) in pixels.iter_mut().enumerate() {
            for (column, place) in pixels.iter_mut().enumerate() {
                let (y, x) = (
                    (top + row).wrapping_sub(self.before[0]),
                    (left + column).wrapping_sub(self.before[1]),
                );
                *place = (y < shape[2] && x < shape[3]).then(|| pixel(self.input, [image, y, x]));
            }
        }
        pixels
    }

    /// The transforms would spread an infinity or a NaN over the whole tile, so such a one is summed directly.
    ///
    /// # Safety
    /// Nothing may write the input.
    #[cold]
    unsafe fn sum_directly(&self, tile: usize, vectors: Range<usize>, sums: &mut Sums) {
        let (pixels, WinogradFilter { taps, ins, outs, .. }) = (self.pixels(tile), self.filter);
        for (at, sums) in sums.as_flattened_mut().iter_mut().enumerate() {
            let sums = sums[..vectors.len()].as_flattened_mut();
            sums.fill(0.0);
            for tap in 0..9 {
                let Some(first) = pixels[at / TILE + tap / 3][at % TILE + tap % 3] else {
                    continue;
                };
                // SAFETY: the pixel is inside the input, whose channels are adjacent.
                let channels = unsafe { std::slice::from_raw_parts(first.cast::<f32>(), *ins) };
                for (channel, x) in channels.iter().enumerate() {
                    let weights =
                        &taps.as_slice()[(channel * 9 + tap) * outs + vectors.start * LANES..];
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += x * weight);
                }
            }
        }
    }

    /// # Safety
    /// Nothing may write the input.
    #[inline(always)]
    unsafe fn read_tile(&self, tile: usize, points: &mut [Vector], step: usize) {
        let pixels = self.pixels(tile);
        for vector in 0..self.filter.ins / LANES {
            transform(
                #[inline(always)]
                |row, column| match pixels[row][column] {
                    // SAFETY: the pixel is inside the input, whose channels are adjacent.
                    Some(first) => unsafe { &*first.add(vector) },
                    None => &[0.0; LANES],
                },
                input_points,
                #[inline(always)]
                |row, column, point| points[(row * SIDE + column) * step + vector] = point,
            );
        }
    }

    /// # Safety
    /// As for `block`, with these vectors of this tile.
    #[inline(always)]
    unsafe fn write_tile(
        &self,
        tile: usize,
        vectors: Range<usize>,
        points: &[Vector],
        step: usize,
    ) {
        let ([image, top, left], shape) = (self.corner(tile), self.output.layout.shape());
        let mut sums = Sums::default();
        for vector in 0..vectors.len() {
            transform(
                #[inline(always)]
                |row, column| &points[(row * SIDE + column) * step + vector],
                outputs,
                #[inline(always)]
                |row, column, sum| sums[row][column][vector] = sum,
            );
        }
        let all = sums.as_flattened().as_flattened().as_flattened();
        if all.iter().fold(false, |found, sum| found | !sum.is_finite()) {
            // SAFETY: the caller promises the input.
            unsafe { self.sum_directly(tile, vectors.clone(), &mut sums) };
        }
        for (y, sums) in (top..shape[2]).zip(&mut sums) {
            for (x, sums) in (left..shape[3]).zip(sums) {
                let sums = sums[..vectors.len()].as_flattened_mut();
                let own = |slot: &Slot| {
                    let first = pixel(slot, [image, y, x]).wrapping_add(vectors.start);
                    std::ptr::slice_from_raw_parts_mut(first.cast::<f32>(), vectors.len() * LANES)
                };
                // SAFETY: each slot has the output's shape and adjacent channels, and the caller promises this pixel.
                unsafe {
                    if let Some(scale) = self.scale {
                        sums.iter_mut().zip(&*own(scale)).for_each(|(sum, factor)| *sum *= factor);
                    }
                    for addends in [self.bias, self.residual].into_iter().flatten() {
                        sums.iter_mut()
                            .zip(&*own(addends))
                            .for_each(|(sum, addend)| *sum += addend);
                    }
                    self.epilogue.activation.apply(sums);
                    (*own(self.output)).copy_from_slice(sums);
                }
            }
        }
    }
}

/// Applies a function to each column of a square of vectors, and then to each row of the result.
#[inline(always)]
fn transform<'a, const FROM: usize, const TO: usize>(
    read: impl Fn(usize, usize) -> &'a Vector,
    function: impl Fn([f32; FROM]) -> [f32; TO] + Copy,
    mut write: impl FnMut(usize, usize, Vector),
) {
    let mut halfway = [[[0.0; LANES]; TO]; FROM];
    for (column, halfway) in halfway.iter_mut().enumerate() {
        *halfway = in_each_lane(
            #[inline(always)]
            |row| read(row, column),
            function,
        );
    }
    #[expect(clippy::needless_range_loop, reason = "it is the inner index")]
    for row in 0..TO {
        let results = in_each_lane(
            #[inline(always)]
            |column| &halfway[column][row],
            function,
        );
        for (column, result) in results.into_iter().enumerate() {
            write(row, column, result);
        }
    }
}

#[inline(always)]
fn in_each_lane<'a, const FROM: usize, const TO: usize>(
    read: impl Fn(usize) -> &'a Vector,
    function: impl Fn([f32; FROM]) -> [f32; TO],
) -> [Vector; TO] {
    let (mut vectors, mut results) = ([[0.0; LANES]; FROM], [[0.0; LANES]; TO]);
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = *read(index);
    }
    for lane in 0..LANES {
        let mut arguments = [0.0; FROM];
        for (argument, vector) in arguments.iter_mut().zip(&vectors) {
            *argument = vector[lane];
        }
        for (result, value) in results.iter_mut().zip(function(arguments)) {
            result[lane] = value;
        }
    }
    results
}

#[inline(always)]
fn filter_points([a, b, c]: [f32; 3]) -> [f32; SIDE] {
    let (near, far) = (a + c, a + 4.0 * c);
    [
        a / 4.0,
        (near + b) / -6.0,
        (near - b) / -6.0,
        (far + 2.0 * b) / 24.0,
        (far - 2.0 * b) / 24.0,
        c,
    ]
}

#[inline(always)]
fn input_points([a, b, c, d, e, f]: [f32; SIDE]) -> [f32; SIDE] {
    let (near, far) = ([e - 4.0 * c, d - 4.0 * b], [e - c, 2.0 * (d - b)]);
    let ends = [4.0 * (a - c) + far[0], (f - d) - 2.0 * far[1]];
    [ends[0], near[0] + near[1], near[0] - near[1], far[0] + far[1], far[0] - far[1], ends[1]]
}

#[inline(always)]
fn outputs([a, b, c, d, e, f]: [f32; SIDE]) -> [f32; TILE] {
    let (even, odd) = ([b + c, d + e], [b - c, d - e]);
    [
        a + even[0] + even[1],
        odd[0] + 2.0 * odd[1],
        even[0] + 4.0 * even[1],
        odd[0] + 8.0 * odd[1] + f,
    ]
}

impl fmt::Debug for WinogradFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WinogradFilter").finish_non_exhaustive()
    }
}
