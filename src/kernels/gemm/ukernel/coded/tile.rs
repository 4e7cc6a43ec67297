//! One tile of a coded product, and the loop that adds cells to its sums.

use bytemuck::cast;

use super::steps::{Header, Step};
use crate::kernels::gemm::ukernel::epilogue::Place;
use crate::kernels::gemm::ukernel::table::MAX_STRIPS;
use crate::kernels::simd::{CACHE_LINE, Simd, opaque, opaque_pointer, prefetch_far};

/// One pass of one tile.
///
/// It is valid if each row of A was prepared for these terms and this kernel, each strip of B has their
/// cells and headers, and C is writable, and initialised if it adds or β is not 0. With a β there must be only
/// one block of terms.
pub struct CodedTile<'a> {
    pub a: *const u8,
    pub a_step: usize,
    /// With their padding.
    pub terms: usize,
    /// A strip that C lacks repeats another.
    pub b: [*const u8; MAX_STRIPS],
    pub b_step: isize,
    /// How far beyond the start of each strip to prefetch at first, and how much further with each cell.
    pub lead: isize,
    pub pace: isize,
    pub headers: &'a Headers,
    /// The index of each strip's first header.
    pub header_at: [usize; MAX_STRIPS],
    pub c: *mut f32,
    pub c_rows: &'a [isize],
    /// The offset and the lanes of each strip, which may be none.
    pub c_strips: [(isize, usize); MAX_STRIPS],
    /// Whether C holds the totals of earlier passes.
    pub adds: bool,
    /// α and β.
    pub scales: [f32; 2],
    /// For the last pass of exact sums that become floats: one scale, or one for each column.
    pub column_scales: Option<&'a [f32]>,
}

/// Two numbers for each column of each block of terms, in rows as wide as a panel.
#[derive(Clone, Copy)]
pub struct Headers {
    /// For exact sums, the bits of the sum of the column less its zero point.
    pub scales: *const f32,
    pub zeros: *const u8,
    pub width: usize,
    pub block: usize,
}

impl Headers {
    /// The zero points, in the terms of the cells and negated.
    ///
    /// # Safety
    /// A strip must start at this index.
    #[inline(always)]
    pub unsafe fn zeros<K: Step, S: Simd<f32>>(&self, simd: S, at: usize) -> S::Words {
        // SAFETY: the caller promises a strip.
        let zeros = unsafe { simd.load_bytes(self.zeros.add(at)) };
        let negated = simd.mul_words(zeros, simd.splat_word(u32::MAX));
        simd.add_words(negated, simd.splat_word(if K::CELLS.is_signed { 128 } else { 0 }))
    }

    /// # Safety
    /// A strip must start at this index.
    #[inline(always)]
    pub unsafe fn load<K: Step, S: Simd<f32>>(&self, simd: S, at: usize) -> Header<S> {
        // SAFETY: the caller promises a strip.
        unsafe {
            [simd.load(self.scales.add(at)), cast(simd.to_floats(self.zeros::<K, S>(simd, at)))]
        }
    }
}

impl CodedTile<'_> {
    /// In C, with rows counted from `first`.
    #[inline(always)]
    pub fn place(&self, first: usize) -> impl Place<f32> {
        let (c, rows, strips) = (self.c, &self.c_rows[first..], self.c_strips);
        move |row: usize, strip: usize| {
            (c.wrapping_offset(rows[row] + strips[strip].0), strips[strip].1)
        }
    }

    /// The words that follow the terms of a prepared row.
    #[inline(always)]
    pub fn row_header<K: Step>(&self, row: usize) -> *const u32 {
        self.a
            .wrapping_add(row * self.a_step)
            .cast::<u32>()
            .wrapping_add(self.terms / K::CELLS.slots)
    }
}

pub type Sums<S, const ROWS: usize, const STRIPS: usize> =
    [[<S as Simd<f32>>::Vector; STRIPS]; ROWS];

/// Where the next terms of a tile are.
pub struct Cursor<const ROWS: usize, const STRIPS: usize> {
    a: [*const u8; ROWS],
    b: [*const u8; STRIPS],
    in_a: isize,
    in_b: isize,
    b_step: isize,
    lead: isize,
    pace: isize,
}

impl<const ROWS: usize, const STRIPS: usize> Cursor<ROWS, STRIPS> {
    /// It also asks for the tile's part of C.
    #[inline(always)]
    pub fn new(tile: &CodedTile<'_>) -> Self {
        let CodedTile { b_step, lead, pace, .. } = *tile;
        let (mut a, mut b) = ([tile.a; ROWS], [tile.a; STRIPS]);
        for (index, row) in a.iter_mut().enumerate() {
            *row = opaque_pointer(row.wrapping_add(index * tile.a_step));
            (0..STRIPS).for_each(|strip| prefetch_far(tile.place(0)(index, strip).0));
        }
        b.copy_from_slice(&tile.b[..STRIPS]);
        Self { a, b, in_a: 0, in_b: 0, b_step, lead, pace }
    }

    /// Adds the next terms, which are whole cells.
    ///
    /// # Safety
    /// They must be those of a valid tile, and the routine be compiled for the step.
    #[inline(always)]
    pub unsafe fn add<K: Step, S: Simd<f32>>(
        &mut self,
        simd: S,
        sums: &mut Sums<S, ROWS, STRIPS>,
        headers: &[Header<S>; STRIPS],
        terms: usize,
    ) {
        let (cell, start) = (4 * K::CELLS.parts() as isize, self.in_a);
        let end = start + (4 * terms / K::CELLS.slots) as isize;
        // The compiler does not unroll loops this large, and a shift must be by a constant to be quick.
        macro_rules! add_cell {
            ($index:literal) => {
                add_cell!($index: 0 1 2 3 4 5 6 7);
                self.in_b = opaque(self.in_b + self.b_step);
            };
            ($index:literal: $($part:literal)*) => {$(
                if $part < K::CELLS.parts() {
                    // SAFETY: the caller promises these terms, and the loops take each cell once.
                    unsafe { self.add_part::<K, S>(simd, sums, headers, $index * cell, $part) };
                }
            )*};
        }
        if K::CELLS.parts() == 1 {
            let stop = opaque(end - (end - start) % (4 * cell));
            while self.in_a != stop {
                self.prefetch::<S>(if K::CELLS.bytes() == 2 { 2 } else { 1 }, 2);
                add_cell!(0);
                add_cell!(1);
                self.prefetch::<S>(if K::CELLS.bytes() == 2 { 2 } else { 1 }, 2);
                add_cell!(2);
                add_cell!(3);
                self.in_a = opaque(self.in_a + 4 * cell);
            }
        }
        let end = opaque(end);
        while self.in_a != end {
            self.prefetch::<S>(1, 1);
            add_cell!(0);
            self.in_a = opaque(self.in_a + cell);
        }
    }

    /// Keeps pace with so many rows of cells, of which `together` may share a line.
    #[inline(always)]
    fn prefetch<S: Simd<f32>>(&mut self, together: isize, rows: isize) {
        for _ in 0..rows / together {
            for strip in (0..STRIPS).step_by(CACHE_LINE / size_of::<S::Vector>()) {
                prefetch_far(self.b[strip].wrapping_offset(self.lead));
            }
            self.lead = opaque(self.lead.wrapping_add(together * self.pace));
        }
    }

    /// # Safety
    /// As for `add`, for this part of the next row of cells, whose terms are so far on in A.
    #[inline(always)]
    unsafe fn add_part<K: Step, S: Simd<f32>>(
        &self,
        simd: S,
        sums: &mut Sums<S, ROWS, STRIPS>,
        headers: &[Header<S>; STRIPS],
        in_a: isize,
        part: usize,
    ) {
        let mut b = [simd.splat(0.0); STRIPS];
        // SAFETY: the caller promises these cells, these terms of each row, and the instruction.
        unsafe {
            for strip in 0..STRIPS {
                b[strip] = K::part(simd, self.b[strip].offset(self.in_b), part, headers[strip]);
            }
            for (row, sums) in self.a.iter().zip(sums) {
                let word = row.offset(self.in_a + in_a).cast::<u32>().add(part).read();
                for (sum, &b) in sums.iter_mut().zip(&b) {
                    *sum = simd.pin(K::add(simd, *sum, cast(simd.splat_word(word)), b));
                }
            }
        }
    }
}
