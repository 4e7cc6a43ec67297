//! The forms in which a factor can be stored.

use std::ops::Range;
use std::panic::RefUnwindSafe;

use super::pack::{Code, PanelFormat};
use super::ukernel::Output;
use super::widening::Widening;

/// All but the first are only for products of `f32`.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Plain,
    /// As bf16 or f16, with any strides.
    Narrow(&'static Widening),
    /// An A of 8-bit integers, which the code of B reads.
    Bytes,
    /// A B in coded panels. The address of its pointer is an offset in their format.
    Coded(&'a dyn Coded),
}

impl<'a> Form<'a> {
    /// How far a pointer moves for each unit of an offset.
    #[inline(always)]
    pub fn step<T>(self) -> isize {
        match self {
            Self::Plain => size_of::<T>() as isize,
            Self::Narrow(_) => 2,
            Self::Bytes | Self::Coded(_) => 1,
        }
    }

    #[inline(always)]
    pub fn widening(self) -> Option<&'static Widening> {
        if let Self::Narrow(widening) = self { Some(widening) } else { None }
    }

    #[inline(always)]
    pub fn coded(self) -> Option<&'a dyn Coded> {
        if let Self::Coded(coded) = self { Some(coded) } else { None }
    }
}

/// Some columns and terms of a coded B, counted from an offset in its format. It is valid if they exist, the
/// offset is that of a panel's first column, the columns start a strip, and the terms start a block. They
/// must end one too, or end B.
pub struct Piece {
    pub origin: usize,
    pub columns: Range<usize>,
    pub terms: Range<usize>,
}

/// One pass of one row of A. Its terms are adjacent unless they are bytes.
pub struct Row {
    pub index: usize,
    pub first: *const f32,
    pub step: isize,
    pub terms: usize,
}

/// Prepared rows of A, so many bytes apart.
#[derive(Clone, Copy)]
pub struct Prepared {
    pub first: *const u8,
    pub step: usize,
}

/// What the blocked route asks of a coded B. It is a trait object, so that the route is compiled once, and does
/// not link the kernels.
pub trait Coded: Send + Sync + RefUnwindSafe {
    fn code(&self) -> &'static Code;

    /// Writes a piece as panels of `f32`, which are as wide as its own.
    ///
    /// # Safety
    /// The code must be decodable, the piece be valid and start a panel, and `dense` have room for it.
    unsafe fn decode(&self, piece: &Piece, dense: *mut f32, format: PanelFormat);

    /// Writes a row of A as the kernel reads it.
    ///
    /// # Safety
    /// The row must be readable, and have the terms of a valid piece. `to` must start a cache line,
    /// and have the room that the code asks for.
    unsafe fn prepare(&self, row: &Row, to: *mut u8);

    /// Adds the product of the rows and a piece to the totals, which the piece's first terms start.
    ///
    /// # Safety
    /// The piece and the output must be valid and have the same columns. Each of its rows must have been
    /// prepared for the piece's terms.
    unsafe fn multiply(&self, a: Prepared, piece: &Piece, output: &Output<'_, f32>);
}
