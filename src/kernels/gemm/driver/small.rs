//! Tiles straight over the operands, with no scratch. Threads claim rows, counted through the batch.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::macro_kernel::{even_tiles, whole_tiles};
use crate::kernels::axes::{A, B, BIAS, C, count};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::{Panel, Spacing, Strip, StripTable, Strips};
use crate::kernels::gemm::plan::{Route, Small};
use crate::kernels::gemm::ukernel::{
    Grid, MAX_STRIPS, Output, RowsOfA, ShortTiles, Terms, Tile, TileTable,
};
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::Dispatcher;
use crate::kernels::simd::{MAX_LANES, SimdReal};
use crate::kernels::tuning::MAX_CLAIM;
use crate::kernels::tuning::small::TILE_TERMS;
use crate::tensor::Error;

/// Whole tiles of any height.
const TABLE_ROWS: usize = 72;

/// # Safety
/// As for [`follow`](super::follow).
#[inline]
pub unsafe fn run<T: SimdReal>(
    route @ Route { product, machine, .. }: &Route<'_>,
    plan: &Small,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let [m, n] = plan.rows_and_columns(product);
    let (len, per_row) =
        (product.batch.len() * m.len(), (product.k.len() + TILE_TERMS) * machine.strips(n.len()));
    let work = len.saturating_mul(per_row);
    let most = if work <= MAX_CLAIM { len } else { MAX_CLAIM / per_row + 1 };
    dispatcher.in_order(dispatcher.threads_for(work), len, most, &|rows| {
        // SAFETY: the caller promises valid operands, and each row is given to one thread.
        unsafe { compute(route, plan, operands, rows) };
        Ok(())
    })
}

/// # Safety
/// As for `run`, and no other thread may use these rows of C.
unsafe fn compute<T: SimdReal>(
    route @ Route { product, machine, .. }: &Route<'_>,
    plan: &Small,
    operands: &Operands<T>,
    Range { mut start, end }: Range<usize>,
) {
    let Small { is_transposed, row_steps: [a_step, c_step], term_steps: [a_term, b_step] } = *plan;
    let ([m, n], terms, lanes) = (plan.rows_and_columns(product), product.k.len(), machine.lanes);
    let (size, routines, epilogue) =
        (machine.tile_for(n.len()), TileTable::current(), &operands.epilogue);
    let mut table = [MaybeUninit::uninit(); BLOCK];
    let terms = match a_term {
        1 => Terms::Adjacent { first: 0, len: terms },
        step => Terms::Listed(count(&mut table[..terms], 0, step)),
    };
    let [mut a_table, mut c_table] = [[MaybeUninit::uninit(); TABLE_ROWS]; 2];
    let (scales, rows) = (epilogue.real_scales(), m.len().min(TABLE_ROWS));
    let (a_rows, c_rows) =
        (count(&mut a_table[..rows], 0, a_step), count(&mut c_table[..rows], 0, c_step));
    let is_short = scales == [T::ONE, T::ZERO] && terms.are_short();

    let (mut item, mut first) =
        if start < m.len() { (0, start) } else { (start / m.len(), start % m.len()) };
    while start < end {
        let (origin, height) = (product.batch.locate(item), (m.len() - first).min(end - start));
        let (a, b) = (operands.a.wrapping_offset(origin[A]), operands.b.wrapping_offset(origin[B]));
        let ((a, b), c) =
            (if is_transposed { (b, a) } else { (a, b) }, operands.c.wrapping_offset(origin[C]));
        for columns in pieces(0..n.len(), size.width) {
            let strips: [_; MAX_STRIPS] = std::array::from_fn(|s| Strip {
                offset: (columns.start + s * lanes) as isize,
                len: columns.len().saturating_sub(s * lanes).min(lanes),
                spacing: Spacing::Adjacent,
            });
            let c_strips = &strips[..machine.strips(columns.len())];
            let mut tile = Tile { b_step, c_strips, scales, ..Tile::default() };
            tile.a.terms = terms;
            (tile.b, tile.b_is_ragged) =
                (b.wrapping_add(columns.start), machine.is_ragged(columns.len()));
            let done =
                if is_short && !tile.b_is_ragged { whole_tiles(height, size.rows) } else { 0 };
            for rows in pieces(first..first + done, TABLE_ROWS) {
                let [a, c] = [
                    a.wrapping_offset(rows.start as isize * a_step),
                    c.wrapping_offset(rows.start as isize * c_step),
                ];
                let (a, panels) = (
                    RowsOfA { first: a, rows: a_rows, terms },
                    &[Panel { offset: 0, step: b_step, is_ragged: false }],
                );
                let (b, c, rows, prefetches_a, prefetches_c) =
                    (tile.b, c.cast_mut(), rows.len(), false, false);
                let tiles = ShortTiles {
                    a,
                    rows,
                    b,
                    panels,
                    c,
                    c_rows,
                    c_strips,
                    complex: None,
                    prefetches_a,
                    prefetches_c,
                };
                // SAFETY: the caller promises these rows, and the plan found their steps to be even.
                unsafe { routines.run_short(&tiles, size.rows) };
            }
            for rows in even_tiles(height - done, size.rows) {
                let row = (first + done + rows.start) as isize;
                (tile.a.first, tile.a.rows) =
                    (a.wrapping_offset(row * a_step), &a_rows[..rows.len()]);
                (tile.c, tile.c_rows) = (c.wrapping_offset(row * c_step), &c_rows[..rows.len()]);
                // SAFETY: the caller promises these rows, and the plan found their steps to be even.
                unsafe { routines.run(&tile) };
            }
            if epilogue.finishes() {
                let block = [first..first + height, columns];
                // SAFETY: the caller promises these rows, whose sums the tiles have just written.
                unsafe { finish(route, plan, &operands.offset(origin), block, c_strips) };
            }
        }
        (item, first, start) = (item + 1, 0, start + height);
    }
}

/// # Safety
/// As for `compute`, with the operands of one item. C must hold the sums of this one panel.
#[inline(never)]
unsafe fn finish<T: SimdReal>(
    Route { product, machine, .. }: &Route<'_>,
    plan: &Small,
    &Operands { c, ref epilogue, .. }: &Operands<T>,
    [rows, columns]: [Range<usize>; 2],
    strips: &[Strip],
) {
    const ROWS: usize = 64;
    let ([m, n], strips) = (plan.rows_and_columns(product), Strips { strips, lanes: &[] });
    let [mut c_rows, mut bias_rows] = [[MaybeUninit::uninit(); ROWS]; 2];
    let mut room =
        ([MaybeUninit::uninit(); MAX_STRIPS], [MaybeUninit::uninit(); MAX_STRIPS * MAX_LANES]);
    let mut table = StripTable::on((&mut room.0, &mut room.1), Some((n, BIAS)), machine.lanes);
    let bias_strips = table.cut(columns);
    for own in pieces(rows, ROWS) {
        let rows = m.tabulate(C, own.start, &mut c_rows[..own.len()]);
        let bias_rows = m.tabulate(BIAS, own.start, &mut bias_rows[..own.len()]);
        let (own, bias) = (Grid { rows, strips }, Grid { rows: bias_rows, strips: bias_strips });
        // SAFETY: the caller promises these rows and columns, in C and in the bias.
        unsafe { Output { c, own, bias, home: None, epilogue }.finish() };
    }
}
