//! A product whose rows lie in regions that each sum only some of the terms, as the windows of a
//! convolution do where they meet padding. Every operand is read where it lies.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::arena::fill;
use super::axes::{A, Axes, Axis, B, BIAS, C, Offsets, Table, count};
use super::crew::Crew;
use super::finish::Bias;
use super::lanewise::{self, Lanewise};
use super::pieces::{even_piece, pieces};
use super::plan::{FAR_BYTES, Plan, STREAMED_TILES};
use super::routines::{MAX_STRIPS, Routines};
use super::schedule::{MIN_WORK_PER_THREAD, useful_threads};
use super::strips::{Spacing, Strip, Strips};
use super::sweep::{Output, Panel, Sweep};
use super::tile::Run;
use super::upcoming::Upcoming;
use crate::kernels::Activation;
use crate::kernels::simd::level2_bytes;
use crate::tensor::{Error, Real};

/// How many rows are tabulated at a time: whole tiles of any height.
const BAND_ROWS: usize = 96;
/// Runs shorter than this are quicker to take from a table of their terms.
const SHORT_RUN: usize = 32;
const MAX_TABULATED: usize = 256;
const MAX_PANELS: usize = 8;
/// In tiles of rows. Each claim fetches its part of B anew, and keeps its part of C for every pass.
const CLAIM: [usize; 2] = [16, 128];

#[derive(Clone)]
pub struct Region {
    /// Of its first row, in A, C and the bias.
    pub origin: Offsets,
    pub rows: Axes,
    pub runs: SmallVec<[Run; 9]>,
    /// The pass that each run belongs to, in order.
    pub passes: SmallVec<[usize; 9]>,
}

/// How the columns of each group are stored in B.
#[derive(Clone, Copy)]
pub enum Columns {
    /// One for each group, with one pass and one term in each run. The groups are adjacent in A, B
    /// and C, whatever their stride in B says.
    Single,
    /// Adjacent, with this stride between terms.
    Adjacent(isize),
    /// As [`Source::Panels`](super::Source::Panels) with so many terms.
    Panels(usize),
}

/// It is valid as a [`Product`](super::Product) is, for each region's rows and runs.
pub struct Regions<'a, T> {
    pub regions: &'a [Region],
    pub a: *const T,
    pub b: *const T,
    pub c: *mut T,
    pub bias: Option<super::Affine<T>>,
    pub groups: Axis,
    /// Adjacent in C, and in the bias unless it repeats.
    pub columns: Axis,
    pub storage: Columns,
    /// How many there are, and the most terms in one.
    pub passes: usize,
    pub depth: usize,
    pub alpha: T,
    pub beta: T,
    pub activation: Activation,
}

// SAFETY: threads only read through it, but for the parts of C that each has claimed.
unsafe impl<T: Send + Sync> Sync for Regions<'_, T> {}

/// Some rows of one region, with their offsets in A, C and the bias, and the runs of one pass.
pub struct Band<'a> {
    pub origin: Offsets,
    pub rows: [&'a [isize]; 3],
    pub runs: &'a [Run],
}

impl<T: Real> Regions<'_, T> {
    /// # Safety
    /// It must be valid, and the CPU able to run the routines.
    pub unsafe fn run(
        regions: &Regions<'_, T>,
        routines: &Routines<T>,
        crew: &Crew<'_>,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match regions.storage {
                Columns::Single => regions.run_lanewise(routines, crew),
                _ => regions.run_tiles(routines, crew),
            }
        }
    }

    fn rows(&self) -> usize {
        self.regions.iter().map(|region| region.rows.len()).sum()
    }

    fn tiles(&self, height: usize) -> usize {
        self.regions.iter().map(|region| region.rows.len().div_ceil(height)).sum()
    }

    /// Visits these tiles of rows, which are counted through all the regions.
    fn for_each_band(
        &self,
        height: usize,
        tiles: Range<usize>,
        pass: usize,
        mut visit: impl FnMut(&Band<'_>),
    ) {
        let [mut a_rows, mut c_rows, mut bias_rows] = [[MaybeUninit::uninit(); BAND_ROWS]; 3];
        let (mut start, mut end) = (tiles.start * height, tiles.end * height);
        for Region { origin, rows, runs, passes } in self.regions {
            for band in pieces(start..end.min(rows.len()), BAND_ROWS) {
                let [first, last] =
                    [pass, pass + 1].map(|pass| passes.partition_point(|&it| it < pass));
                let bias_len = self.bias.map_or(0, |_| band.len());
                let rows = [
                    rows.tabulate(A, band.start, &mut a_rows[..band.len()]),
                    rows.tabulate(C, band.start, &mut c_rows[..band.len()]),
                    rows.tabulate(BIAS, band.start, &mut bias_rows[..bias_len]),
                ];
                visit(&Band { origin: *origin, rows, runs: &runs[first..last] });
            }
            let whole = rows.len().next_multiple_of(height);
            (start, end) = (start.saturating_sub(whole), end.saturating_sub(whole));
        }
    }

    /// # Safety
    /// As for `run`, with single columns.
    unsafe fn run_lanewise(&self, routines: &Routines<T>, crew: &Crew<'_>) -> Result<(), Error> {
        // Nothing is reused, so a multiply-add costs as much as four of a tile.
        let per_tile = 4 * lanewise::ROWS * routines.strips(self.groups.len) * (self.depth + 4);
        let (tiles, least) = (self.tiles(lanewise::ROWS), MIN_WORK_PER_THREAD.div_ceil(per_tile));
        let threads =
            useful_threads(tiles.saturating_mul(per_tile), || crew.executor.parallelism());
        crew.share_from_ends(threads, tiles.div_ceil(least), CLAIM[1], &|units| {
            self.for_each_band(lanewise::ROWS, units.start * least..units.end * least, 0, |band| {
                // SAFETY: `self` is valid, and each tile is given to one thread.
                unsafe { (routines.lanewise)(&Lanewise { regions: self, band }) }
            });
        })
    }

    /// A block is as many groups, or columns of one, as have one pass of B fit the cache.
    ///
    /// # Safety
    /// As for `run`, with other than single columns.
    unsafe fn run_tiles(&self, routines: &Routines<T>, crew: &Crew<'_>) -> Result<(), Error> {
        let Self { groups, columns, passes, depth, .. } = *self;
        let row_bytes = (groups.len * columns.len).saturating_mul(size_of::<T>());
        let [b_bytes, c_bytes] = [depth, self.rows()].map(|len| row_bytes.saturating_mul(len));
        let plan = Plan::in_place(routines, columns.len, [b_bytes, c_bytes]);
        let streams_b = matches!(self.storage, Columns::Panels(_))
            && b_bytes.saturating_mul(passes) > FAR_BYTES
            && self.rows() <= STREAMED_TILES * plan.tile_rows;
        let fitting = level2_bytes() / 2 / size_of::<T>() / plan.tile_width / depth;
        let room = if streams_b { 1 } else { fitting.max(1) };
        let panels = columns.len.div_ceil(plan.tile_width);
        let width = even_piece(panels, room.min(MAX_PANELS), 1) * plan.tile_width;
        let (together, across) =
            (even_piece(groups.len, (room / panels).max(1), 1), columns.len.div_ceil(width));
        let (blocks, tiles) = (groups.len.div_ceil(together) * across, self.tiles(plan.tile_rows));

        let per_tile = [groups.len, routines.strips(columns.len), passes * depth + 8]
            .into_iter()
            .fold(plan.tile_rows, usize::saturating_mul);
        let threads =
            useful_threads(tiles.saturating_mul(per_tile), || crew.executor.parallelism());
        let least = match blocks * passes {
            1 => (MIN_WORK_PER_THREAD / 2).div_ceil(per_tile),
            _ => even_piece(tiles, (tiles * blocks / threads).clamp(1, CLAIM[0]), 1),
        };
        let bands = tiles.div_ceil(least);
        crew.share_from_ends(threads, blocks * bands, CLAIM[1].div_ceil(least), &|units| {
            for block in units.start / bands..units.end.div_ceil(bands) {
                let [start, end] = [units.start, units.end]
                    .map(|unit| unit.saturating_sub(block * bands).min(bands) * least);
                let (group, column) = (block / across * together, block % across * width);
                let own = [
                    group..groups.len.min(group + together),
                    column..columns.len.min(column + width),
                ];
                // SAFETY: `self` is valid, and each tile of each block is given to one thread.
                unsafe { self.block((&plan, streams_b), routines, own, start..end, crew) };
            }
        })
    }

    /// # Safety
    /// As for `run`, and no other thread may use this part of C.
    unsafe fn block(
        &self,
        (plan, streams_b): (&Plan, bool),
        routines: &Routines<T>,
        [groups, columns]: [Range<usize>; 2],
        tiles: Range<usize>,
        crew: &Crew<'_>,
    ) {
        let Self { alpha, activation, .. } = *self;
        let [mut c_table, mut bias_table] = [[MaybeUninit::uninit(); MAX_PANELS * MAX_STRIPS]; 2];
        let [c_strips, bias_strips] =
            [(&mut c_table, C), (&mut bias_table, BIAS)].map(|(table, operand)| {
                let step = self.columns.strides[operand];
                let spacing = if step == 0 { Spacing::Repeated } else { Spacing::Adjacent };
                let strip = |own: Range<usize>| Strip {
                    offset: own.start as isize * step,
                    len: own.len(),
                    spacing,
                };
                Strips {
                    strips: fill(table, pieces(columns.clone(), routines.lanes).map(strip)),
                    lanes: &[],
                }
            });
        let (mut panels, mut steps) =
            ([MaybeUninit::uninit(); MAX_PANELS], [MaybeUninit::uninit(); MAX_TABULATED]);
        let b = self.b.wrapping_offset(groups.start as isize * self.groups.strides[B]);
        let Panel { first, step: b_step, .. } =
            self.panel(b, columns.clone(), plan.tile_width, routines);
        // A streamed block is one panel, so tiles go down it in any case, and the next follows it.
        let upcoming = streams_b.then(|| Upcoming::new(b_step, self.rows() / plan.tile_rows));
        for pass in 0..self.passes {
            if let Some(upcoming) = &upcoming {
                let next = first.wrapping_offset(((pass + 1) * self.depth) as isize * b_step);
                upcoming.aim(next, self.depth);
            }
            let (beta, is_last) =
                (if pass == 0 { self.beta } else { T::ONE }, pass + 1 == self.passes);
            self.for_each_band(
                plan.tile_rows,
                tiles.clone(),
                pass,
                |&Band { origin, rows: [a_rows, rows, bias_rows], runs }| {
                    if crew.is_cancelled() {
                        return;
                    }
                    let (a_steps, a_runs) = tabulate(runs, b_step, &mut steps)
                        .map_or((&[][..], runs), |steps| (steps, &[]));
                    for group in groups.clone() {
                        let at = |operand: usize| {
                            origin[operand] + group as isize * self.groups.strides[operand]
                        };
                        let panel = |own| {
                            self.panel(
                                self.b.wrapping_offset(at(B)),
                                own,
                                plan.tile_width,
                                routines,
                            )
                        };
                        let panels =
                            fill(&mut panels, pieces(columns.clone(), plan.tile_width).map(panel));
                        let bias = self.bias.map(|bias| Bias {
                            first: bias.wrapping_offset(at(BIAS)),
                            rows: bias_rows,
                            strips: bias_strips,
                        });
                        let (a, c) = (self.a.wrapping_offset(at(A)), self.c.wrapping_offset(at(C)));
                        let output = Output { c, rows, strips: c_strips, bias, activation };
                        let sweep = Sweep {
                            plan,
                            routines,
                            a,
                            a_rows,
                            a_steps,
                            a_runs,
                            panels,
                            upcoming: upcoming.as_ref(),
                            output,
                            alpha,
                            beta,
                            is_last,
                        };
                        // SAFETY: the caller's promise.
                        unsafe { sweep.run() };
                    }
                },
            );
        }
    }

    fn panel(
        &self,
        b: *const T,
        columns: Range<usize>,
        width: usize,
        routines: &Routines<T>,
    ) -> Panel<T> {
        let (start, step, is_ragged) = match self.storage {
            Columns::Panels(terms) => (columns.start * terms, width as isize, false),
            Columns::Adjacent(step) => (columns.start, step, routines.is_ragged(columns.len())),
            Columns::Single => unreachable!("its vectors run along the groups"),
        };
        Panel { first: b.wrapping_add(start), step, is_ragged }
    }
}

/// Where each term is in A, if the runs are short and follow each other from the start of B.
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
