//! One pass of tiles over some rows of a block, with the operands ready to read.

use std::ops::Range;

use super::finish::{Bias, Finish};
use super::plan::{Kernel, Plan};
use super::routines::{MAX_ROWS, Routines};
use super::strips::Strips;
use super::tile::Tile;
use crate::kernels::Activation;

use crate::tensor::Real;

/// How many rows of a packed panel the kernel prefetches ahead.
const ROWS_AHEAD: isize = 8;

/// Where the kernel reads one panel of B.
#[derive(Clone, Copy)]
pub struct Panel<T> {
    pub first: *const T,
    pub step: isize,
    /// Whether its rows end in mid-vector, with no padding.
    pub is_ragged: bool,
}

/// Some rows of the block of C, in place or in scratch, and what is done to them at the end.
#[derive(Clone, Copy)]
pub struct Output<'a, T> {
    pub c: *mut T,
    pub rows: &'a [isize],
    pub strips: Strips<'a>,
    pub bias: Option<Bias<'a, T>>,
    pub activation: Activation,
}

impl<T: Real> Output<'_, T> {
    #[inline]
    pub fn part(self, rows: Range<usize>) -> Self {
        let bias = self.bias.map(|bias| Bias { rows: &bias.rows[rows.clone()], ..bias });
        Self { rows: &self.rows[rows], bias, ..self }
    }

    #[inline]
    pub fn columns(self, strips: Range<usize>, lanes: usize) -> Self {
        let bias =
            self.bias.map(|bias| Bias { strips: bias.strips.part(strips.clone(), lanes), ..bias });
        Self { strips: self.strips.part(strips, lanes), bias, ..self }
    }

    /// # Safety
    /// The rows must be valid for [`Finish`].
    #[inline]
    pub unsafe fn finish(self, routines: &Routines<T>) {
        let Self { c, rows: c_rows, strips: c_strips, bias, activation } = self;
        if bias.is_some() || activation != Activation::Identity {
            // SAFETY: the caller's promise.
            unsafe { (routines.finish)(&Finish { c, c_rows, c_strips, bias, activation }) };
        }
    }
}

/// It is valid if each [`Tile`] of it is.
pub struct Sweep<'a, T: 'static> {
    pub plan: &'a Plan,
    pub routines: &'a Routines<T>,
    pub a: *const T,
    pub a_rows: &'a [isize],
    pub a_steps: &'a [isize],
    pub panels: &'a [Panel<T>],
    pub output: Output<'a, T>,
    pub alpha: T,
    pub beta: T,
    /// Whether this pass completes the sum.
    pub is_last: bool,
}

impl<T: Real> Sweep<'_, T> {
    #[inline]
    fn tile(&self, rows: Range<usize>, panel: usize) -> Tile<'_, T> {
        let Panel { first: b, step: b_step, is_ragged: b_is_ragged } = self.panels[panel];
        let strips = &self.output.strips.strips[panel * self.plan.tile_strips..];
        let (later_rows, next_panel) = (&self.a_rows[rows.end..], self.panels.get(panel + 1));
        Tile {
            a: self.a,
            a_rows: &self.a_rows[rows.clone()],
            a_steps: self.a_steps,
            // The last tile across fetches the next rows, as late as still hides the wait.
            a_next_rows: match self.plan.prefetches_a && next_panel.is_none() {
                true => &later_rows[..later_rows.len().min(self.plan.tile_rows)],
                false => &[],
            },
            b,
            b_step,
            b_ahead: match (self.plan.streams_b, next_panel) {
                (true, Some(next)) => {
                    next.first.addr().wrapping_sub(b.addr()) as isize / size_of::<T>() as isize
                }
                (true, None) => self.plan.tile_width as isize,
                (false, _) => b_step.wrapping_mul(ROWS_AHEAD),
            },
            c: self.output.c,
            c_rows: &self.output.rows[rows],
            c_strips: &strips[..strips.len().min(self.plan.tile_strips)],
            prefetches_c: self.plan.prefetches_c,
            alpha: self.alpha,
            beta: self.beta,
            b_is_ragged,
        }
    }

    /// # Safety
    /// The tile must be valid.
    #[inline]
    unsafe fn compute(&self, tile: &Tile<'_, T>) {
        // SAFETY: the caller's promise, and the routine is for this size.
        unsafe {
            match self.plan.kernel {
                Kernel::Stream => (self.routines.stream)(tile),
                _ => self.routines.tile(tile.a_rows.len(), tile.c_strips.len())(tile),
            }
        }
    }

    /// # Safety
    /// The sweep must be valid.
    #[inline]
    pub unsafe fn run(&self) {
        let (tiles, panels) =
            (even_tiles(self.a_rows.len(), self.plan.tile_rows), 0..self.panels.len());
        // SAFETY: the caller's promise.
        unsafe {
            if self.plan.streams_b {
                panels.for_each(|panel| {
                    tiles.clone().for_each(|rows| self.compute(&self.tile(rows, panel)))
                });
                if self.is_last {
                    self.output.finish(self.routines);
                }
                return;
            }
            for rows in tiles {
                panels.clone().for_each(|panel| self.compute(&self.tile(rows.clone(), panel)));
                if self.is_last {
                    self.output.part(rows).finish(self.routines);
                }
            }
        }
    }
}

/// `len` rows as tiles of up to `most`. A very short last tile would be slow, so it shares with the
/// one before.
#[inline]
pub fn even_tiles(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    // `matrixmultiply` rounds differently at its edges, so its large tiles must not move.
    let (may_share, mut start) = (most <= MAX_ROWS, 0);
    std::iter::from_fn(move || {
        let left = len - start;
        let rows = if may_share && left > most && left < 2 * most {
            left.div_ceil(2)
        } else {
            left.min(most)
        };
        start += rows;
        (rows > 0).then(|| start - rows..start)
    })
}
