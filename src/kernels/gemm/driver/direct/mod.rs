//! Threads claim chunks of outputs, and sum them with each lane of a vector as one output.

mod reader;

use std::ops::Range;

use super::write_c::WriterC;
use crate::kernels::axes::{A, Axes, B, add};
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::plan::{Chunks, Direct, Kernel, Reading, Route};
use crate::kernels::gemm::ukernel::{Across, Along, GROUP_LANES, Output};
use crate::kernels::pieces::pieces;
use crate::kernels::runtime::{Arena, Claims, Dispatcher, Purpose, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::MAX_CLAIM;
use crate::kernels::tuning::direct::{CHUNKS_PER_THREAD, TURN_BYTES};
use crate::tensor::Error;
use reader::Reader;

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
    let (shape, Chunks { rows, lanes, .. }) = (&Shape::new(route, plan), &plan.chunks);
    // A cycle does two vector multiply-adds.
    let (down, work) = (rows.len(), (2.0 * plan.cycles) as usize);
    let threads = dispatcher.threads_for(work);
    let width = shape.piece_width(down * lanes.len(), threads);
    let across = lanes.size().div_ceil(width);
    let len = down * across * lanes.len();
    let (threads, claims) = (threads.min(len), Claims::new(len));
    let most = 4 * MAX_CLAIM / (work / len).max(1) + 1;
    let size =
        |_, left: usize| if threads == 1 { most } else { (left / threads / 2).clamp(1, most) };
    let piece = |index: usize| {
        let ((row, rows), (lane, lanes)) =
            (rows.get(index % down), lanes.get(index / down / across));
        let start = index / down % across * width;
        let origin = add(add(row, lane), shape.lanes.locate(start));
        (start < lanes).then(|| (origin, [rows, width.min(lanes - start)]))
    };
    dispatcher.share(threads, || claims.is_exhausted(), &|| {
        Arena::with(Purpose::Blocks, Workspace::<T>::bytes(shape), |arena| {
            let mut workspace = Workspace::new(shape, &mut { arena });
            claims.join(size).try_for_each(|indices| {
                dispatcher.check_cancel()?;
                // SAFETY: the caller promises valid operands. Each piece is claimed by one thread, and is
                // the beginning of a chunk from its own origin.
                indices.filter_map(piece).try_for_each(|(origin, size)| unsafe {
                    workspace.compute(shape, &operands.offset(origin), size)
                })
            })
        })?
    })
}

pub fn scratch<T: SimdReal>(route: &Route<'_>, plan: &Direct) -> Scratch {
    Scratch::of(Purpose::Blocks, Workspace::<T>::bytes(&Shape::new(route, plan)))
}

/// A full chunk. Any other is the beginning of its rows and of its lanes.
pub struct Shape<'a> {
    route: &'a Route<'a>,
    plan: &'a Direct,
    rows: Axes,
    lanes: Axes,
    /// The lanes again, with the parts of a complex element as an axis.
    reals: Axes,
}

impl<'a> Shape<'a> {
    fn new(route: &'a Route<'a>, plan: &'a Direct) -> Self {
        let (rows, lanes) = (plan.chunks.rows.full(), plan.chunks.lanes.full());
        let mut reals = lanes.clone();
        reals.spell_out(route.product.unit, [1; 4]);
        Self { route, plan, rows, lanes, reals }
    }

    /// How many lanes to take at a time, so that even a few chunks go round the threads. It cuts only the slowest axis.
    fn piece_width(&self, chunks: usize, threads: usize) -> usize {
        let (all, slowest) = (self.lanes.len(), self.lanes.iter().last().map_or(1, |it| it.len));
        if threads == 1 || chunks >= CHUNKS_PER_THREAD * threads {
            return all;
        }
        let pieces =
            (1..threads).find(|it| (it * chunks).is_multiple_of(threads)).unwrap_or(threads);
        let least = match self.plan.chunks.kernel {
            Kernel::Across { .. } => TURN_BYTES / self.route.product.element_bytes(),
            Kernel::Along(_) => GROUP_LANES,
        };
        all.div_ceil(pieces).next_multiple_of(least).next_multiple_of(all / slowest).min(all)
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
        let keeps_chains =
            matches!(plan.chunks.kernel, Kernel::Across { depth, .. } if plan.k.len() > depth);
        let block = [(rows, rows.len()), (reals, reals.len())];
        Self {
            a: Reader::new(shape, A, plan.chunks.a, arena),
            b: Reader::new(shape, B, plan.chunks.b, arena),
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
        operands @ &Operands { a, b, .. }: &Operands<T>,
        [rows, lanes]: [usize; 2],
    ) -> Result<(), Error> {
        let (Self { a: in_a, b: in_b, c, chains }, Direct { k, chunks, .. }) = (self, plan);
        let (complex, len) = (operands.complex(product), lanes * product.unit as usize);
        let widening = operands.forms[B].widening().filter(|_| chunks.b != Reading::Packed);
        let sum = |output: Output<'_, T>| {
            let (totals, total_rows) = (output.c, output.own.rows);
            match chunks.kernel {
                Kernel::Along(walk) => {
                    let (a_rows, b_lanes) = (&in_a.rows[..rows], &in_b.lanes[..lanes]);
                    let a_lanes = in_a.lanes.get(..lanes).unwrap_or(&[]);
                    let along = Along {
                        a,
                        a_lanes,
                        a_rows,
                        b,
                        b_lanes,
                        k,
                        complex,
                        walk,
                        totals,
                        total_rows,
                    };
                    // SAFETY: the caller promises the chunk, and the plan found its terms to be adjacent.
                    unsafe { along.run_with(widening) };
                }
                Kernel::Across { depth, ahead, a_period } => {
                    let a_period = a_period * product.unit as usize;
                    for (block, terms) in sweeps(chunks, depth, k.len()) {
                        // SAFETY: the caller promises the chunk, and these terms are as the readers take them.
                        let (a, b) = unsafe {
                            (
                                in_a.lines(k, operands, [rows, len.min(a_period)], terms.clone()),
                                in_b.lines(k, operands, [rows, len], terms.clone()),
                            )
                        };
                        let (has_lanes, chains, adds) =
                            (chunks.a != Reading::Shared, *chains, block.start > 0);
                        let (starts, ends) = (terms.start == block.start, terms.end == block.end);
                        let across = Across {
                            a,
                            has_lanes,
                            a_period,
                            b,
                            len,
                            complex,
                            depth,
                            ahead,
                            chains,
                            starts,
                            ends,
                            totals,
                            total_rows,
                            adds,
                            streams: plan.streams,
                        };
                        // SAFETY: the readers gave valid lines, and `new` made room for the chains if a
                        // block has several sweeps.
                        unsafe { across.run_with(widening) };
                    }
                }
            }
            // SAFETY: the writer gave a valid output, which now holds the sums.
            unsafe { output.finish() };
            Ok(())
        };
        // SAFETY: the caller promises the chunk, all of which either kernel writes.
        unsafe { c.write(operands, [0..rows, 0..len], sum) }
    }
}

/// The terms for each call of the kernel, with their block. An empty sum takes one, to write its zeros.
#[inline]
fn sweeps(
    chunks: &Chunks,
    depth: usize,
    terms: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let most = if [chunks.a, chunks.b].contains(&Reading::Packed) { depth } else { BLOCK };
    let each =
        move |block: Range<usize>| pieces(block.clone(), most).map(move |own| (block.clone(), own));
    pieces(0..terms, BLOCK).flat_map(each).chain((terms == 0).then_some((0..0, 0..0)))
}
