//! Threads claim chunks of outputs, and sum them with each lane of a vector as one output.

use std::ops::Range;

use super::write_c::WriterC;
use crate::kernels::axes::{A, Axes, B, Table, add, count};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::{PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::{Direct, Reading, Route};
use crate::kernels::gemm::ukernel::{Across, Along, Lines, Output};
use crate::kernels::pieces::fill;
use crate::kernels::runtime::{Arena, Claims, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::MAX_CLAIM;
use crate::kernels::tuning::direct::MAX_ROWS;
use crate::tensor::Error;

/// # Safety
/// As for [`follow`](super::follow).
pub unsafe fn run<T: SimdReal>(
    route: &Route<'_>,
    plan: &Direct,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let operands = operands.seen_by(route.product);
    let operands = if plan.is_transposed { operands.transposed() } else { operands };
    let (shape, down) = (&Shape::new(route, plan), plan.rows.len());
    // A cycle does two vector multiply-adds.
    let (len, work) = (down * plan.lanes.len(), (2.0 * plan.cycles) as usize);
    let (threads, claims) = (dispatcher.threads_for(work).min(len), Claims::new(len));
    let most = 4 * MAX_CLAIM / (work / len).max(1) + 1;
    let size =
        |_, left: usize| if threads == 1 { left } else { (left / threads / 2).clamp(1, most) };
    dispatcher.share(threads, || claims.is_exhausted(), &|| {
        Arena::with(Purpose::Blocks, Workspace::<T>::bytes(shape), |arena| {
            let mut workspace = Workspace::new(shape, &mut { arena });
            claims.join(size).flatten().try_for_each(|index| {
                dispatcher.check_cancel()?;
                let ((row, rows), (lane, lanes)) =
                    (plan.rows.get(index % down), plan.lanes.get(index / down));
                // SAFETY: the caller promises valid operands, and each chunk is claimed by one thread.
                unsafe { workspace.compute(shape, &operands.offset(add(row, lane)), [rows, lanes]) }
            })
        })?
    })
}

pub fn scratch<T: SimdReal>(route: &Route<'_>, plan: &Direct) -> Scratch {
    Scratch::of(Purpose::Blocks, Workspace::<T>::bytes(&Shape::new(route, plan)))
}

/// A full chunk. Any other is the beginning of its rows and of its lanes.
struct Shape<'a> {
    route: &'a Route<'a>,
    plan: &'a Direct,
    rows: Axes,
    lanes: Axes,
    /// The lanes again, with the parts of a complex element as an axis.
    reals: Axes,
}

impl<'a> Shape<'a> {
    fn new(route: &'a Route<'a>, plan: &'a Direct) -> Self {
        let (rows, lanes) = (plan.rows.axes(plan.rows.size()), plan.lanes.axes(plan.lanes.size()));
        let mut reals = lanes.clone();
        reals.spell_out(route.product.unit, [1; 4]);
        Self { route, plan, rows, lanes, reals }
    }
}

/// One thread's scratch for one product.
struct Workspace<'a, T> {
    a: Reader<'a, T>,
    b: Reader<'a, T>,
    c: WriterC<'a, T>,
    chains: *mut T,
}

impl<'a, T: SimdReal> Workspace<'a, T> {
    fn bytes(shape: &'a Shape<'_>) -> usize {
        let mut counter = Arena::counting();
        Self::new(shape, &mut counter);
        counter.used()
    }

    #[inline(always)]
    fn new(
        shape @ Shape { route, plan, rows, reals, .. }: &'a Shape<'_>,
        arena: &mut Arena<'a>,
    ) -> Self {
        let (product, lanes) = (route.product, route.machine.lanes);
        let chains = rows.len() * product.unit as usize * reals.len().next_multiple_of(lanes);
        let keeps_chains = plan.b != Reading::Transposed && plan.k.len() > plan.depth;
        let block = [(rows, rows.len()), (reals, reals.len())];
        Self {
            a: Reader::new(shape, A, plan.a, arena),
            b: Reader::new(shape, B, plan.b, arena),
            c: WriterC::new(product, block, (plan.c, lanes), arena),
            chains: arena.take_elements(if keeps_chains { chains } else { 0 }),
        }
    }

    /// # Safety
    /// The operands must be those of a chunk with so many rows and lanes, which no other thread uses.
    #[inline]
    unsafe fn compute(
        &mut self,
        &Shape { route: Route { product, .. }, plan, .. }: &Shape<'_>,
        operands: &Operands<T>,
        [rows, lanes]: [usize; 2],
    ) -> Result<(), Error> {
        let Self { a: reader_a, b: reader_b, chains, .. } = self;
        let (Operands { a, b, .. }, Direct { k, depth, ahead, collides, is_spread, .. }) =
            (*operands, plan);
        let (complex, len) = (operands.complex(product), lanes * product.unit as usize);
        let sum = |output: Output<'_, T>| {
            let (totals, total_rows) = (output.c, output.own.rows);
            if plan.b == Reading::Transposed {
                let (a_rows, b_lanes) = (&reader_a.rows[..rows], &reader_b.lanes[..lanes]);
                let (a_lanes, ahead) = (reader_a.lanes.get(..lanes).unwrap_or(&[]), *ahead);
                // SAFETY: the caller promises the chunk, and the plan found its terms to be adjacent.
                unsafe {
                    Along {
                        a,
                        a_lanes,
                        a_rows,
                        b,
                        b_lanes,
                        k,
                        complex,
                        ahead,
                        collides: *collides,
                        is_spread: *is_spread,
                        totals,
                        total_rows,
                    }
                    .run()
                };
            } else {
                let is_packed = plan.a == Reading::Packed || plan.b == Reading::Packed;
                // An empty sum still takes one sweep, to write its zeros.
                for start in (0..k.len().max(1)).step_by(BLOCK) {
                    let end = k.len().min(start + BLOCK);
                    for first in (start..end.max(1)).step_by(if is_packed { *depth } else { BLOCK })
                    {
                        let terms = first..if is_packed { end.min(first + depth) } else { end };
                        // SAFETY: the caller promises the chunk. The readers give these terms as the kernel
                        // takes them, and `new` made room for the chains if a block has several sweeps.
                        unsafe {
                            Across {
                                a: reader_a.lines(k, a, [rows, len], terms.clone()),
                                has_lanes: plan.a != Reading::Shared,
                                b: reader_b.lines(k, b, [rows, len], terms.clone()),
                                len,
                                complex,
                                depth: *depth,
                                ahead: ahead[B],
                                chains: *chains,
                                starts: first == start,
                                ends: terms.end == end,
                                totals,
                                total_rows,
                                adds: start > 0,
                            }
                            .run();
                        }
                    }
                }
            }
            // SAFETY: the writer gave a valid output, which now holds the sums.
            unsafe { output.finish() };
            Ok(())
        };
        // SAFETY: the caller promises the chunk, all of which either kernel writes.
        unsafe { self.c.write(operands, [0..rows, 0..len], sum) }
    }
}

/// Finds a chunk's part of one factor.
struct Reader<'a, T> {
    operand: usize,
    rows: &'a [isize],
    /// Only if it is transposed.
    lanes: &'a [isize],
    steps: Table<'a>,
    packed: Option<Packed<'a, T>>,
}

/// Room for some terms of each row. Rows that are the same are packed once.
struct Packed<'a, T> {
    dense: *mut T,
    unit: usize,
    /// Between terms.
    step: usize,
    strips: StripTable<'a>,
    /// For each term of each row that is packed.
    sources: Table<'a>,
    /// Where each row is in the copy.
    rows: Table<'a>,
    steps: &'a [isize],
    /// Its first element, rows, real numbers in a row, and terms.
    contents: Option<(*const T, [usize; 2], Range<usize>)>,
}

impl<'a, T: SimdReal> Reader<'a, T> {
    #[inline(always)]
    fn new(shape: &'a Shape<'_>, operand: usize, reading: Reading, arena: &mut Arena<'a>) -> Self {
        let Shape { route: Route { product, machine, .. }, plan, rows, lanes, reals } = shape;
        let packed = (reading == Reading::Packed).then(|| {
            let step = WriterC::<T>::stage_step(reals.len(), machine.lanes);
            let own = rows.iter().filter(|axis| axis.strides[operand] != 0);
            let terms = own.map(|axis| axis.len).product::<usize>() * plan.depth;
            Packed {
                dense: arena.take_elements(terms * step),
                unit: product.unit as usize,
                step,
                strips: StripTable::new(arena, Some((reals, operand)), reals.len(), machine.lanes),
                sources: arena.take(terms),
                rows: arena.take(rows.len()),
                steps: count(arena.take(plan.depth), 0, step as isize),
                contents: None,
            }
        });
        let own_lanes = if reading == Reading::Transposed { lanes.len() } else { 0 };
        let steps = if plan.b == Reading::Transposed { 0 } else { plan.k.len().min(BLOCK) };
        Self {
            operand,
            rows: rows.tabulate(operand, 0, arena.take(rows.len())),
            lanes: lanes.tabulate(operand, 0, arena.take(own_lanes)),
            steps: arena.take(steps),
            packed,
        }
    }

    /// # Safety
    /// `first` must be that of a valid chunk with so many rows and real numbers in each. The terms must be
    /// within a block, and no more than the plan's depth if they are packed.
    #[inline]
    unsafe fn lines(
        &mut self,
        k: &Axes,
        first: *const T,
        size @ [rows, len]: [usize; 2],
        terms: Range<usize>,
    ) -> Lines<'_, T> {
        let rows = &self.rows[..rows];
        let steps = k.tabulate(self.operand, terms.start, &mut self.steps[..terms.len()]);
        let Some(packed) = &mut self.packed else { return Lines { first, rows, steps } };
        let Packed { dense, unit, step, .. } = *packed;
        let (mut packed_rows, mut own) = ([0; MAX_ROWS], 0);
        let places = rows.iter().map(|row| {
            let place = packed_rows[..own].iter().position(|it| it == row).unwrap_or_else(|| {
                (packed_rows[own], own) = (*row, own + 1);
                own - 1
            });
            (place * terms.len() * step) as isize
        });
        let places = fill(packed.rows, places);
        let contents = Some((first, size, terms.clone()));
        if std::mem::replace(&mut packed.contents, contents.clone()) != contents {
            let sources =
                packed_rows[..own].iter().flat_map(|row| steps.iter().map(move |it| row + it));
            let (rows, strips) = (fill(packed.sources, sources), packed.strips.cut(0..len));
            let (strided, format) = (first.cast_mut(), PanelFormat::row_major(step));
            // SAFETY: the caller promises these rows and terms, and `new` made room for them.
            unsafe { Transfer { strided, rows, strips, dense, format, unit }.gather() };
        }
        Lines { first: dense, rows: places, steps: &packed.steps[..terms.len()] }
    }
}
