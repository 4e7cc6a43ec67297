//! Panels of 8-bit integers, with what one call says of A and of the scales.

use super::panels::Panels;
use super::prepare::Bytes;
use crate::kernels::gemm::form::{Coded, Piece, Prepared, Row};
use crate::kernels::gemm::pack::{Code, PanelFormat};
use crate::kernels::gemm::ukernel::Output;

/// Each list has one value, or one for each row or column.
pub struct Integers<'a> {
    pub panels: &'a Panels,
    pub terms: usize,
    /// What to flip in a byte of A to make it signed.
    pub flip: u8,
    pub zero_points: &'a [u8],
    /// Of the rows and of the columns, if the output is floats.
    pub scales: Option<[&'a [f32]; 2]>,
}

fn of_row<T: Copy>(values: &[T], row: usize) -> T {
    if let [only] = *values { only } else { values[row] }
}

impl Coded for Integers<'_> {
    fn code(&self) -> &'static Code {
        self.panels.code()
    }

    unsafe fn decode(&self, _: &Piece, _: *mut f32, _: PanelFormat) {
        unreachable!("the code is not decodable")
    }

    unsafe fn prepare(&self, &Row { index, first, step, terms }: &Row, to: *mut u8) {
        let zero = -i32::from((of_row(self.zero_points, index) ^ self.flip) as i8);
        let scale = self.scales.map_or(0.0, |[rows, _]| of_row(rows, index));
        let bytes = Bytes { first: first.cast(), step, len: terms, flip: self.flip };
        let (padded, slots) = (self.panels.padded(terms), self.code().cells.slots);
        // SAFETY: the caller promises the row, which for this code is bytes, and the room.
        unsafe { bytes.prepare(padded, slots, [zero as u32, scale.to_bits()], to) }
    }

    unsafe fn multiply(&self, a: Prepared, piece: &Piece, output: &Output<'_, f32>) {
        let scales =
            self.scales.filter(|_| piece.terms.end == self.terms).map(|[_, columns]| columns);
        // SAFETY: the caller promises the piece and the output, and our maker the length of the scales.
        unsafe { self.panels.multiply_and_scale(a, piece, output, scales) }
    }
}
