//! One block of tiles, from their inputs to their finished outputs.

use std::ops::Range;

use unsnag::{Error, Matmul, Serial, View, ViewMut};

use super::transforms::{input_points, outputs, transform};
use super::{COLUMNS, POINTS, SIDE, TILE, Vector, WinogradFilter};
use crate::kernels::math::{LANES, vectorised};
use crate::op::Epilogue;
use crate::slot::Slot;

/// The outputs of a tile, for one group of columns.
type Sums = [[[Vector; COLUMNS / LANES]; TILE]; TILE];

pub struct Layer<'a> {
    pub filter: &'a WinogradFilter,
    pub input: &'a Slot,
    pub output: &'a Slot,
    pub before: [usize; 2],
    /// The tiles down an image, and across it.
    pub across: [usize; 2],
    pub bias: Option<&'a Slot>,
    pub scale: Option<&'a Slot>,
    pub residual: Option<&'a Slot>,
    pub epilogue: &'a Epilogue,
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
    pub unsafe fn block(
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
