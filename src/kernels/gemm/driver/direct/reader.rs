//! Reading a chunk's part of a factor: where it lies, or through a packed copy.

use std::ops::Range;

use super::Shape;
use crate::kernels::axes::{A, Axes, Table, count};
use crate::kernels::gemm::driver::write_c::WriterC;
use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::pack::{PanelFormat, StripTable, Transfer};
use crate::kernels::gemm::plan::{Kernel, Reading, Route};
use crate::kernels::gemm::ukernel::Lines;
use crate::kernels::pieces::fill;
use crate::kernels::runtime::Arena;
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::direct::MAX_ROWS;

pub struct Reader<'a, T> {
    operand: usize,
    pub rows: &'a [isize],
    /// Only if it is transposed.
    pub lanes: &'a [isize],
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
    pub fn new(
        shape: &'a Shape<'_>,
        operand: usize,
        reading: Reading,
        arena: &mut Arena<'a>,
    ) -> Self {
        let Shape { route: Route { product, machine, .. }, plan, rows, lanes, reals } = shape;
        let (depth, listed, width) = match plan.chunks.kernel {
            Kernel::Across { depth, a_period, .. } => {
                let width = if operand == A { a_period } else { lanes.len() };
                (depth, plan.k.len().min(BLOCK), width * product.unit as usize)
            }
            Kernel::Along(_) => (0, 0, 0),
        };
        let packed = (reading == Reading::Packed).then(|| {
            let step = WriterC::<T>::stage_step(width, machine.lanes);
            let own = rows.iter().filter(|axis| axis.strides[operand] != 0);
            let terms = own.map(|axis| axis.len).product::<usize>() * depth;
            Packed {
                dense: arena.take_elements(terms * step),
                unit: product.unit as usize,
                step,
                strips: StripTable::new(arena, Some((reals, operand)), width, machine.lanes),
                sources: arena.take(terms),
                rows: arena.take(rows.len()),
                steps: count(arena.take(depth), 0, step as isize),
                contents: None,
            }
        });
        let own_lanes = if reading == Reading::Transposed { lanes.len() } else { 0 };
        Self {
            operand,
            rows: rows.tabulate(operand, 0, arena.take(rows.len())),
            lanes: lanes.tabulate(operand, 0, arena.take(own_lanes)),
            steps: arena.take(listed),
            packed,
        }
    }

    /// # Safety
    /// The operands must be those of a valid chunk with so many rows and real numbers in each. The terms must be
    /// within a block, and no more than the plan's depth if they are packed.
    #[inline]
    pub unsafe fn lines(
        &mut self,
        k: &Axes,
        operands: &Operands<T>,
        size @ [rows, len]: [usize; 2],
        terms: Range<usize>,
    ) -> Lines<'_, T> {
        let (first, rows) = ([operands.a, operands.b][self.operand], &self.rows[..rows]);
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
            unsafe {
                Transfer { strided, rows, strips, dense, format, unit }
                    .gather_with(operands.forms[self.operand].widening())
            };
        }
        Lines { first: dense, rows: places, steps: &packed.steps[..terms.len()] }
    }
}
