//! Products whose factors fit the nearest caches. Planning one would take longer than computing
//! it, so tiles run straight over the operands.

use std::mem::MaybeUninit;

use super::axes::{A, B, C, count};
use super::crew::Crew;
use super::orient::suits_dots;
use super::plan::tile_size;
use super::product::{Product, Source};
use super::routines::{MAX_ROWS, MAX_STRIPS, Routines};
use super::schedule::{MIN_WORK_PER_THREAD, useful_threads};
use super::strips::{Spacing, Strip};
use super::sweep::even_tiles;
use super::tile::{Run, Tile};
use crate::kernels::{Activation, Isa};
use crate::tensor::{Error, Real};

const MAX_TERMS: usize = 256;
const MAX_FACTOR_BYTES: usize = 64 << 10;
/// Items of up to this many multiply-adds do better with vectors across the batch.
const TINY_ITEM: usize = 16;
/// A claim is at most this much work, so that a large batch ends evenly.
const MAX_CLAIM: usize = 16 * MIN_WORK_PER_THREAD;

pub struct Small<'a, T: 'static> {
    product: &'a Product<T>,
    routines: &'a Routines<T>,
    /// Between rows of A and of C.
    row_steps: [isize; 2],
    /// Between terms in A and in B.
    term_steps: [isize; 2],
}

impl<'a, T: Real> Small<'a, T> {
    #[inline]
    pub fn new(product: &'a Product<T>, routines: &'a Routines<T>) -> Option<Self> {
        let Product { m, n, k, .. } = product;
        let is_plain = product.complex.is_none()
            && product.source == Source::Strided
            && product.bias.is_none();
        let is_small = k.len() <= MAX_TERMS
            && m.len().max(n.len()).saturating_mul(k.len().max(16))
                <= MAX_FACTOR_BYTES / size_of::<T>();
        if !is_plain
            || !is_small
            || product.activation != Activation::Identity
            || routines.isa == Isa::Portable
        {
            return None;
        }
        if product.batch.len() >= routines.lanes && m.len() * n.len() * k.len() <= TINY_ITEM {
            return None;
        }
        let fills_vectors =
            n.step(B)? == 1 && n.step(C)? == 1 && !suits_dots(routines, 1, n.len(), k.len());
        let (row_steps, term_steps) = ([m.step(A)?, m.step(C)?], [k.step(A)?, k.step(B)?]);
        fills_vectors.then_some(Self { product, routines, row_steps, term_steps })
    }

    /// # Safety
    /// The product must be valid, and the CPU able to run the routines.
    #[inline]
    pub unsafe fn run(&self, crew: &Crew<'_>) -> Result<(), Error> {
        let Product { batch, m, n, k, .. } = self.product;
        let row_work = (k.len() + 4) * self.routines.strips(n.len());
        let rows = batch.len() * m.len();
        let threads = useful_threads(rows.saturating_mul(row_work), || crew.executor.parallelism());
        if threads == 1 && rows.saturating_mul(row_work) <= MAX_CLAIM {
            if crew.is_cancelled() {
                return Err(Error::Cancelled);
            }
            // SAFETY: the caller's promise.
            unsafe { self.rows(0, rows) };
            return Ok(());
        }
        crew.share_indices(threads, rows, MAX_CLAIM / row_work + 1, &|rows| {
            // SAFETY: the caller's promise, and each row is given to one thread.
            unsafe { self.rows(rows.start, rows.end) };
            Ok(())
        })
    }

    /// Computes rows from `start` to `end`, counted through the whole batch.
    ///
    /// # Safety
    /// As for `run`, and no other thread may use those rows of C.
    unsafe fn rows(&self, mut start: usize, end: usize) {
        let Self { product, routines, row_steps: [a_step, c_step], term_steps } = *self;
        let (Product { m, n, k, .. }, lanes) = (product, routines.lanes);
        let (tile_strips, tile_rows) = tile_size(routines, routines.strips(n.len()));
        let mut table = [MaybeUninit::uninit(); MAX_TERMS];
        let (a_runs, a_steps) = match term_steps[0] {
            1 => (&[Run { a: 0, b: 0, len: k.len() }][..], &[][..]),
            step => (&[][..], count(&mut table[..k.len()], 0, step)),
        };
        let [a_rows, c_rows] = [a_step, c_step]
            .map(|step| std::array::from_fn::<_, MAX_ROWS, _>(|i| step.wrapping_mul(i as isize)));

        let (mut item, mut first) =
            if start < m.len() { (0, start) } else { (start / m.len(), start % m.len()) };
        while start < end {
            let (origin, height) = (product.batch.locate(item), (m.len() - first).min(end - start));
            let mut column = 0;
            while column < n.len() {
                let width = (n.len() - column).min(tile_strips * lanes);
                let strips: [_; MAX_STRIPS] = std::array::from_fn(|s| Strip {
                    offset: (column + s * lanes) as isize,
                    len: width.saturating_sub(s * lanes).min(lanes),
                    spacing: Spacing::Adjacent,
                });
                let c_strips = &strips[..routines.strips(width)];
                for rows in even_tiles(height, tile_rows) {
                    let row = (first + rows.start) as isize;
                    let tile = Tile {
                        a: product.a.wrapping_offset(origin[A] + row * a_step),
                        a_rows: &a_rows[..rows.len()],
                        a_steps,
                        a_runs,
                        b: product.b.wrapping_offset(origin[B]).wrapping_add(column),
                        b_step: term_steps[1],
                        a_next_rows: &[],
                        b_ahead: 0,
                        b_next: None,
                        b_is_ragged: routines.is_ragged(width),
                        c: product.c.wrapping_offset(origin[C] + row * c_step),
                        c_rows: &c_rows[..rows.len()],
                        c_strips,
                        prefetches_c: false,
                        alpha: product.alpha[0],
                        beta: product.beta[0],
                    };
                    // SAFETY: the caller's promise, and the tile is within these rows.
                    unsafe { routines.tile(rows.len(), c_strips.len())(&tile) };
                }
                column += width;
            }
            (item, first, start) = (item + 1, 0, start + height);
        }
    }
}
