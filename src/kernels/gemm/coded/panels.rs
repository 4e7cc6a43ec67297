//! Coded panels: packing them, and the two loops around their micro-kernel.

use super::kernels::Arithmetic;
use super::prepare;
use crate::kernels::gemm::driver::even_tiles;
use crate::kernels::gemm::form::{Coded, Piece, Prepared, Row};
use crate::kernels::gemm::pack::{Cells, Code, PanelFormat};
use crate::kernels::gemm::plan::Machine;
use crate::kernels::gemm::ukernel::coded::{CodedTile, Decoding, Headers};
use crate::kernels::gemm::ukernel::{MAX_STRIPS, Output};
use crate::kernels::pieces::pieces;
use crate::kernels::simd::MAX_LANES;
use crate::kernels::tuning::coded::AHEAD_BYTES;
use crate::tensor::{Error, Layout, Tensor};

/// Some matrices of one shape, one after another. Its format counts terms, as if each were an element.
pub struct Panels {
    arithmetic: Arithmetic,
    pub format: PanelFormat,
    /// With their padding, which is zeros.
    terms: usize,
    /// How many terms share a header.
    block: usize,
    cells: Tensor<u8>,
    scales: Tensor<f32>,
    zeros: Tensor<u8>,
}

impl Panels {
    /// The format of so many terms and columns, and how many terms it pads those to.
    pub fn format(
        arithmetic: Arithmetic,
        [terms, columns]: [usize; 2],
        block: usize,
    ) -> (PanelFormat, usize) {
        let terms = terms.next_multiple_of(arithmetic.kernel().multiple.max(block));
        (
            PanelFormat::stored(
                Machine::current(size_of::<f32>()).tile_for(columns.max(1)).width,
                terms,
            ),
            terms,
        )
    }

    /// For an item and a term, `row` gives a function from a column to its bits. Integers are unsigned.
    pub fn new<Row: Fn(usize) -> u32>(
        arithmetic: Arithmetic,
        [items, terms, columns]: [usize; 3],
        block: usize,
        row: impl Fn(usize, usize) -> Row,
    ) -> Result<Self, Error> {
        let (format, padded) = Self::format(arithmetic, [terms, columns], block);
        let (shape @ Cells { terms: in_cell, is_signed, .. }, width) =
            (arithmetic.kernel().code.cells, format.width());
        let (panels, rows) = (columns.div_ceil(width), padded / in_cell);
        let mut cells =
            Tensor::zeros(&[
                Layout::row_major(&[items, panels, rows, width, shape.bytes()])?.len()
            ])?;
        for (index, cells) in
            cells.as_mut_slice().chunks_exact_mut(width * shape.bytes()).enumerate()
        {
            let (item, first, term) =
                (index / rows / panels, index / rows % panels * width, index % rows * in_cell);
            let mut words = [if is_signed { 0x8080_8080 } else { 0 }; MAX_STRIPS * MAX_LANES];
            for (within, term) in (term..terms.min(term + in_cell)).enumerate() {
                let (bits, position) = (row(item, term), shape.position(within));
                for (word, column) in words[..width].iter_mut().zip(first..columns) {
                    *word ^= bits(column) << position;
                }
            }
            match shape.bytes() {
                2 => cells
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(words)
                    .for_each(|(cell, word)| *cell = (word as u16).to_ne_bytes()),
                _ => cells.copy_from_slice(bytemuck::cast_slice(&words[..width])),
            }
        }
        let (scales, zeros) = (Tensor::zeros(&[0])?, Tensor::zeros(&[0])?);
        Ok(Self { arithmetic, format, terms: padded, block: padded.max(1), cells, scales, zeros })
    }

    /// Stands in for any panels of bf16 or f16, where only a route's scratch is wanted.
    pub fn of_no_halves() -> Result<Self, Error> {
        Self::new(super::widening::<half::bf16>(), [0; 3], 1, |_, _| |_| 0)
    }

    /// Gives one matrix the scale and the zero point that `header` has for a block and a column. With no `block`,
    /// all the terms are one.
    pub fn with_headers(
        mut self,
        block: Option<usize>,
        columns: usize,
        header: impl Fn([usize; 2]) -> (f32, u8),
    ) -> Result<Self, Error> {
        self.block = block.unwrap_or(self.block);
        let (width, blocks) = (self.format.width(), self.terms / self.block);
        let shape = [columns.div_ceil(width), blocks, width];
        (self.scales, self.zeros) = (Tensor::zeros(&shape)?, Tensor::zeros(&shape)?);
        for (at, (scale, zero)) in
            self.scales.as_mut_slice().iter_mut().zip(self.zeros.as_mut_slice()).enumerate()
        {
            let column = at / width / blocks * width + at % width;
            if column < columns {
                (*scale, *zero) = header([at / width % blocks, column]);
            }
        }
        Ok(self)
    }

    pub fn bytes(&self) -> usize {
        self.cells.as_slice().len()
            + size_of_val(self.scales.as_slice())
            + self.zeros.as_slice().len()
    }

    /// So many terms of a pass, with their padding.
    pub(super) fn padded(&self, terms: usize) -> usize {
        let block = if matches!(self.arithmetic, Arithmetic::Blocks(_)) { self.block } else { 1 };
        terms.next_multiple_of(self.arithmetic.kernel().multiple.max(block))
    }

    fn headers(&self) -> Headers {
        let (scales, zeros) = (self.scales.as_slice().as_ptr(), self.zeros.as_slice().as_ptr());
        Headers { scales, zeros, width: self.format.width(), block: self.block }
    }

    /// The first cell and the index of the first header of each strip of a piece, and of those that follow it.
    fn strips(
        &self,
        piece: &Piece,
        lanes: usize,
    ) -> impl Iterator<Item = (*const u8, usize)> + Clone {
        let (cells, width) = (self.code().cells, self.format.width());
        let offset = piece.origin + self.format.row(piece.columns.start / width, piece.terms.start);
        let row = self.cells.as_slice().as_ptr().wrapping_add(offset / cells.terms * cells.bytes());
        let first = (row, offset / width / self.block * width, piece.columns.start % width);
        let steps =
            (self.format.row(1, 0) / cells.terms * cells.bytes(), self.terms / self.block * width);
        let next = move |&(row, header, column): &(*const u8, usize, usize)| match column + lanes {
            next if next < width => Some((row, header, next)),
            _ => Some((row.wrapping_add(steps.0), header + steps.1, 0)),
        };
        std::iter::successors(Some(first), next).map(move |(row, header, column)| {
            (row.wrapping_add(column * cells.bytes()), header + column)
        })
    }

    /// Finishes with each group of strips before the next, which it prefetches meanwhile.
    ///
    /// # Safety
    /// As for [`Coded::multiply`]. Any scales must be one, or one for each column of the matrix.
    pub(super) unsafe fn multiply_and_scale(
        &self,
        a: Prepared,
        piece: &Piece,
        output: &Output<'_, f32>,
        column_scales: Option<&[f32]>,
    ) {
        let (kernel, Code { cells, tile: [height, _], .. }) =
            (self.arithmetic.kernel(), self.code());
        let (rows, terms, headers) =
            (output.own.rows, self.padded(piece.terms.len()), &self.headers());
        let (width, tiles) = (kernel.strips(rows.len()), rows.len().div_ceil(*height));
        let b_step = (self.format.width() * cells.bytes()) as isize;
        let mut tile = CodedTile {
            a: a.first,
            a_step: a.step,
            terms,
            b: [std::ptr::null(); _],
            b_step,
            lead: 0,
            pace: (b_step as usize).div_ceil(tiles) as isize,
            headers,
            header_at: [0; _],
            c: output.c,
            c_rows: rows,
            c_strips: [(0, 0); _],
            adds: piece.terms.start > 0,
            scales: output.scales(),
            column_scales,
        };
        let mut strips =
            self.strips(piece, crate::Isa::current().lanes(size_of::<f32>())).peekable();
        for group in output.own.strips.strips.chunks(width) {
            for (index, (strip, (cells, header))) in group.iter().zip(&mut strips).enumerate() {
                tile.b[index..].fill(cells);
                tile.header_at[index..].fill(header);
                tile.c_strips[index..].fill((strip.offset, 0));
                tile.c_strips[index].1 = strip.len;
            }
            let next = strips.peek().expect("they go on for ever").0;
            tile.lead =
                if tiles == 1 { AHEAD_BYTES } else { next.addr().wrapping_sub(tile.b[0].addr()) }
                    as isize;
            for own in even_tiles(rows.len(), *height) {
                (tile.a, tile.c_rows) = (a.first.wrapping_add(own.start * a.step), &rows[own]);
                // SAFETY: the caller promises these rows and strips, and the kernel was chosen for this CPU.
                unsafe { kernel.run(&tile, width) };
                tile.lead = tile.lead.wrapping_add(tile.pace * (terms / cells.terms) as isize);
            }
        }
    }
}

impl Coded for Panels {
    fn code(&self) -> &'static Code {
        &self.arithmetic.kernel().code
    }

    unsafe fn decode(&self, piece: &Piece, dense: *mut f32, format: PanelFormat) {
        let (headers, width) = (&self.headers(), self.format.width());
        assert_eq!(format.width(), width);
        // To the same terms of the next panel.
        let lead = self.format.row(1, 0) * self.code().cells.bits / 8;
        let panels = pieces(piece.columns.clone(), width).zip(self.strips(piece, width));
        for (index, (_, (cells, header_at))) in panels.enumerate() {
            let (dense, terms) = (dense.wrapping_add(format.row(index, 0)), piece.terms.len());
            // SAFETY: the caller promises this panel and its room, and the kernel was chosen for this CPU.
            unsafe {
                self.arithmetic.kernel().decode(&Decoding {
                    cells,
                    lead,
                    headers,
                    header_at,
                    terms,
                    dense,
                })
            };
        }
    }

    unsafe fn prepare(&self, row: &Row, to: *mut u8) {
        let (padded, slots) = (self.padded(row.terms), self.code().cells.slots);
        // SAFETY: the caller promises the row and the room. Its terms are `f32`, since integers come by their own way.
        unsafe {
            let from = std::slice::from_raw_parts(row.first, row.terms);
            match self.arithmetic {
                Arithmetic::F32(_) => prepare::copy(from, padded, to),
                Arithmetic::Bf16(_) => prepare::round(from, padded, to),
                Arithmetic::Blocks(_) => prepare::quantize(from, self.block, slots, to),
                Arithmetic::Integers(_) => unreachable!("only `Integers` multiplies these"),
            }
        }
    }

    unsafe fn multiply(&self, a: Prepared, piece: &Piece, output: &Output<'_, f32>) {
        // SAFETY: the caller promises the same.
        unsafe { self.multiply_and_scale(a, piece, output, None) }
    }
}
