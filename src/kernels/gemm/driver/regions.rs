//! Threads claim tiles of rows, counted through all the regions, for one block of B after another.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::macro_kernel::MacroKernel;
use crate::Executor;
use crate::kernels::axes::{A, Axes, BIAS, C, Offsets, Table, count};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::StripTable;
use crate::kernels::gemm::plan::{InRegions, Machine, Method, Route, route};
use crate::kernels::gemm::product::Product;
use crate::kernels::gemm::ukernel::{Grid, MAX_STRIPS, Output, Prefetcher, RowsOfA, Run, Terms};
use crate::kernels::pieces::{even_piece, fill, pieces};
use crate::kernels::runtime::Dispatcher;
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::MIN_CLAIM;
use crate::kernels::tuning::regions::*;
use crate::tensor::Error;

/// Rows that all sum the same terms.
#[derive(Clone, Default)]
pub struct Region {
    /// Of its first row, in A, C and the bias.
    pub origin: Offsets,
    pub rows: Axes,
    pub runs: SmallVec<[Run; 9]>,
    /// The pass that each run belongs to, in order.
    pub passes: SmallVec<[usize; 9]>,
}

struct Driver<'a, T> {
    route: &'a Route<'a>,
    operands: &'a Operands<T>,
    regions: &'a [Region],
    dispatcher: &'a Dispatcher<'a>,
}

/// # Safety
/// The operands must be valid for each region's rows and runs, and the regions be as the product says.
pub unsafe fn run<T: SimdReal>(
    product: &mut Product,
    operands: &Operands<T>,
    regions: &[Region],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let route = &route(product, Machine::current(size_of::<T>()));
    let driver = Driver { route, operands, regions, dispatcher: &Dispatcher::new(executor) };
    // SAFETY: the caller promises valid operands and regions, and the route is theirs.
    unsafe {
        match &route.method {
            Method::Regions(blocks) => driver.tiled(blocks),
            _ => super::follow(route, operands, driver.dispatcher),
        }
    }
}

impl<T: SimdReal> Driver<'_, T> {
    fn tiles(&self, height: usize) -> usize {
        self.regions.iter().map(|region| region.rows.len().div_ceil(height)).sum()
    }

    /// Visits these rows, which count whole tiles of each region, in bands of one region: its origin, its rows
    /// in A, C and the bias, and the runs of this pass.
    fn for_each_band(
        &self,
        height: usize,
        Range { mut start, mut end }: Range<usize>,
        pass: usize,
        mut visit: impl FnMut(Offsets, [&[isize]; 3], &[Run]),
    ) {
        let [mut a_rows, mut c_rows, mut bias_rows] = [[MaybeUninit::uninit(); BAND_ROWS]; 3];
        for Region { origin, rows, runs, passes } in self.regions {
            for band in pieces(start..end.min(rows.len()), BAND_ROWS) {
                let [first, last] =
                    [pass, pass + 1].map(|pass| passes.partition_point(|&it| it < pass));
                let bias_len = self.operands.epilogue.bias.map_or(0, |_| band.len());
                let rows = [
                    rows.tabulate(A, band.start, &mut a_rows[..band.len()]),
                    rows.tabulate(C, band.start, &mut c_rows[..band.len()]),
                    rows.tabulate(BIAS, band.start, &mut bias_rows[..bias_len]),
                ];
                visit(*origin, rows, &runs[first..last]);
            }
            let whole = rows.len().next_multiple_of(height);
            (start, end) = (start.saturating_sub(whole), end.saturating_sub(whole));
        }
    }

    /// # Safety
    /// As for `run`, with the product's own blocks.
    unsafe fn tiled(&self, plan: &InRegions) -> Result<(), Error> {
        let Self { route: Route { product, machine, .. }, dispatcher, .. } = *self;
        let (items, columns, height) = (product.batch.len(), product.n.len(), plan.tiles.size.rows);
        let across = columns.div_ceil(plan.width);
        let (blocks, tiles) = (items.div_ceil(plan.items) * across, self.tiles(height));
        let per_tile = [items, machine.strips(columns), plan.passes * plan.depth + TILE_TERMS]
            .into_iter()
            .fold(height, usize::saturating_mul);
        let threads = dispatcher.threads_for(tiles.saturating_mul(per_tile));
        let is_one_look = blocks * plan.passes == 1;
        let least = match is_one_look {
            true => MIN_CLAIM.div_ceil(per_tile),
            false => even_piece(tiles, (tiles * blocks / threads).clamp(1, MIN_CLAIMED_TILES), 1),
        };
        // Each claim starts each item anew, so a few rows of several are just shared out evenly.
        let (rows, bands) = match self.regions {
            [only] if is_one_look && items > 1 && tiles <= threads * MIN_CLAIMED_TILES => {
                (only.rows.len().div_ceil(threads), threads)
            }
            _ => (least * height, tiles.div_ceil(least)),
        };
        let most = MAX_CLAIMED_TILES.div_ceil(least);
        dispatcher.inwards(threads, blocks * bands, most, &|units| {
            for block in units.start / bands..units.end.div_ceil(bands) {
                let [start, end] = [units.start, units.end]
                    .map(|unit| unit.saturating_sub(block * bands).min(bands) * rows);
                let (item, column) = (block / across * plan.items, block % across * plan.width);
                let own =
                    [item..items.min(item + plan.items), column..columns.min(column + plan.width)];
                // SAFETY: the caller promises the product, and each row of each block is given to one thread.
                unsafe { self.block(plan, own, start..end) };
            }
        })
    }

    /// # Safety
    /// As for `tiled`, and no other thread may use this part of C.
    unsafe fn block(
        &self,
        plan: &InRegions,
        [items, columns]: [Range<usize>; 2],
        claimed: Range<usize>,
    ) {
        let (product, lanes) = (&self.route.product, self.route.machine.lanes);
        let (Product { batch, m, n, .. }, size) = (*product, plan.tiles.size);
        let [mut c_room, mut bias_room] = [[MaybeUninit::uninit(); MAX_PANELS * MAX_STRIPS]; 2];
        let mut c_table = StripTable::on((&mut c_room, &mut []), None, lanes);
        let mut bias_table = StripTable::on((&mut bias_room, &mut []), Some((n, BIAS)), lanes);
        let (strips, bias_strips) = (c_table.cut(columns.clone()), bias_table.cut(columns.clone()));
        let (mut panels, mut steps) =
            ([MaybeUninit::uninit(); MAX_PANELS], [MaybeUninit::uninit(); BLOCK]);
        let panels = fill(&mut panels, product.panels(0, columns, [size.width, lanes]));
        let (b_step, first) = (panels[0].step, self.operands.offset(batch.locate(items.start)));
        let next_item = batch.iter().next().map_or([0; 4], |axis| axis.strides);
        // A streamed block is one panel, so tiles go down it in any case, and the next follows it.
        let prefetcher = plan.streams_b.then(|| Prefetcher::new(b_step, m.len() / size.rows));
        for pass in 0..plan.passes {
            if let Some(prefetcher) = &prefetcher {
                let next = panels[0].offset + ((pass + 1) * plan.depth) as isize * b_step;
                prefetcher.aim(first.b.wrapping_offset(next), plan.depth);
            }
            let first = Operands { epilogue: first.epilogue.for_pass(pass, plan.passes), ..first };
            self.for_each_band(size.rows, claimed.clone(), pass, |origin, rows, runs| {
                if self.dispatcher.check_cancel().is_err() {
                    return;
                }
                let ([a_rows, rows, bias_rows], mut item) = (rows, first.offset(origin));
                let terms = match *runs {
                    [Run { a: first, b: 0, len: len @ ..=BLOCK }] => Terms::Adjacent { first, len },
                    _ => {
                        tabulate(runs, b_step, &mut steps).map_or(Terms::Runs(runs), Terms::Listed)
                    }
                };
                let (own, bias) =
                    (Grid { rows, strips }, Grid { rows: bias_rows, strips: bias_strips });
                for _ in items.clone() {
                    let Operands { a, b, c, ref epilogue, .. } = item;
                    let a = RowsOfA { first: a, rows: a_rows, terms };
                    let output = Output { c, own, bias, home: None, epilogue };
                    let (tiles, b_next) = (&plan.tiles, prefetcher.as_ref());
                    // SAFETY: the caller promises these rows and runs, for each item and column.
                    unsafe {
                        MacroKernel {
                            tiles,
                            a,
                            a_ahead: a_rows,
                            b,
                            panels,
                            b_next,
                            output,
                            complex: None,
                            adds: false,
                            diagonal: None,
                        }
                        .run()
                    };
                    item = item.offset(next_item);
                }
            });
        }
    }
}

/// Where each term is in A, if the runs are short and follow each other from the start of B.
/// The table must be no longer than a block, so that they still make one chain.
fn tabulate<'a>(runs: &[Run], b_step: isize, table: Table<'a>) -> Option<&'a [isize]> {
    let mut len = 0;
    for run in runs {
        if run.len >= SHORT_RUN || run.b != b_step.wrapping_mul(len as isize) {
            return None;
        }
        count(table.get_mut(len..len + run.len)?, run.a, 1);
        len += run.len;
    }
    // SAFETY: those entries were just written.
    (runs.len() > 1).then(|| unsafe { std::slice::from_raw_parts(table.as_ptr().cast(), len) })
}
