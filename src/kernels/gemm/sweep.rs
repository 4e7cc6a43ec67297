//! One pass of tiles over some rows of a block, with the operands ready to read.

use std::ops::Range;

use super::finish::{Bias, Finish};
use super::plan::{Kernel, Plan};
use super::routines::{MAX_ROWS, Routines};
use super::strips::Strips;
use super::tile::{Run, Tile};
use super::upcoming::Upcoming;
use crate::kernels::Activation;
use crate::tensor::Real;

/// How many rows of a packed panel the kernel prefetches ahead.
const ROWS_AHEAD: isize = 8;
/// The same for a streamed one, whose rows may all compete for the same few places in the cache.
const STREAMED_ROWS_AHEAD: isize = 3;
/// With fewer tiles down than this, memory is never idle, and the first fetches the whole next panel.
const TILES_TO_SPREAD_OVER: usize = 4;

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

    #[inline]
    fn needs_finish(&self) -> bool {
        self.bias.is_some() || self.activation != Activation::Identity
    }

    /// # Safety
    /// The rows must be valid for [`Finish`].
    #[inline]
    pub unsafe fn finish(self, routines: &Routines<T>) {
        let Self { c, rows: c_rows, strips: c_strips, bias, activation } = self;
        if self.needs_finish() {
            // SAFETY: the caller's promise.
            unsafe { (routines.finish)(&Finish { c, c_rows, c_strips, bias, activation }) };
        }
    }
}

/// It is valid if it has a panel, and each [`Tile`] of it is valid.
pub struct Sweep<'a, T: 'static> {
    pub plan: &'a Plan,
    pub routines: &'a Routines<T>,
    pub a: *const T,
    pub a_rows: &'a [isize],
    pub a_steps: &'a [isize],
    pub a_runs: &'a [Run],
    pub panels: &'a [Panel<T>],
    pub upcoming: Option<&'a Upcoming<T>>,
    pub output: Output<'a, T>,
    pub alpha: T,
    pub beta: T,
    /// Whether this pass completes the sum.
    pub is_last: bool,
}

impl<'a, T: Real> Sweep<'a, T> {
    /// With no rows and no panel yet. One is moved about, which is quicker than making each anew.
    #[inline]
    fn blank_tile(&self) -> Tile<'a, T> {
        let Self { a, a_steps, a_runs, alpha, beta, .. } = *self;
        Tile {
            a,
            a_rows: &[],
            a_steps,
            a_runs,
            a_next_rows: &[],
            b: std::ptr::null(),
            b_step: 0,
            b_ahead: 0,
            b_next: self.upcoming,
            b_is_ragged: false,
            c: self.output.c,
            c_rows: &[],
            c_strips: &[],
            prefetches_c: self.plan.prefetches_c,
            alpha,
            beta,
        }
    }

    #[inline]
    fn move_to_rows(&self, tile: &mut Tile<'a, T>, rows: Range<usize>) {
        (tile.a_rows, tile.c_rows) = (&self.a_rows[rows.clone()], &self.output.rows[rows]);
    }

    #[inline]
    fn move_to_panel(&self, tile: &mut Tile<'a, T>, panel: usize) {
        let Panel { first, step, is_ragged } = self.panels[panel];
        let strips = &self.output.strips.strips[panel * self.plan.tile_strips..];
        (tile.b, tile.b_step, tile.b_is_ragged) = (first, step, is_ragged);
        tile.c_strips = &strips[..strips.len().min(self.plan.tile_strips)];
        tile.b_ahead = if self.plan.prefetches_b { step.wrapping_mul(ROWS_AHEAD) } else { 0 };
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

    /// Finishes with each panel before the next, which it fetches meanwhile.
    ///
    /// # Safety
    /// The sweep must be valid.
    unsafe fn run_by_panels(&self) {
        let Panel { first, step, .. } = self.panels[0];
        let (depth, tiles) = (self.a_steps.len(), self.a_rows.len() / self.plan.tile_rows);
        let upcoming = Upcoming::new(step, tiles);
        let b_next = (tiles >= TILES_TO_SPREAD_OVER).then_some(&upcoming);
        let sweep = Sweep { upcoming: b_next, ..*self };
        let mut tile = sweep.blank_tile();
        let next_pass = first.wrapping_offset(step.wrapping_mul(depth as isize));
        for panel in 0..self.panels.len() {
            sweep.move_to_panel(&mut tile, panel);
            let next = self.panels.get(panel + 1).map_or(next_pass, |next| next.first);
            upcoming.aim(next, depth);
            tile.b_ahead = match b_next {
                Some(_) => step.wrapping_mul(STREAMED_ROWS_AHEAD),
                None => next.addr().wrapping_sub(tile.b.addr()) as isize / size_of::<T>() as isize,
            };
            for rows in even_tiles(self.a_rows.len(), self.plan.tile_rows) {
                sweep.move_to_rows(&mut tile, rows);
                // SAFETY: the caller's promise.
                unsafe { self.compute(&tile) };
            }
        }
    }

    /// # Safety
    /// The sweep must be valid.
    #[inline]
    pub unsafe fn run(&self) {
        let (mut tile, last) = (self.blank_tile(), self.panels.len() - 1);
        let tiles = even_tiles(self.a_rows.len(), self.plan.tile_rows);
        let finishes = self.is_last && self.output.needs_finish();
        // SAFETY: the caller's promise.
        unsafe {
            if self.plan.streams_b {
                self.run_by_panels();
                if finishes {
                    self.output.finish(self.routines);
                }
                return;
            }
            self.move_to_panel(&mut tile, last);
            for rows in tiles {
                self.move_to_rows(&mut tile, rows.clone());
                if last > 0 {
                    tile.a_next_rows = &[];
                    for panel in 0..last {
                        self.move_to_panel(&mut tile, panel);
                        self.compute(&tile);
                    }
                    self.move_to_panel(&mut tile, last);
                }
                // The last tile across fetches the next rows, as late as still hides the wait.
                if self.plan.prefetches_a {
                    tile.a_next_rows = &self.a_rows[rows.end..];
                }
                self.compute(&tile);
                if finishes {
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
