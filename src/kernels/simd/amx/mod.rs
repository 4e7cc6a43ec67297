//! The few instructions of AMX that the kernels use, behind a trait so that a model can stand in.

#[cfg(target_arch = "x86_64")]
mod hardware;
#[cfg(test)]
pub mod model;

#[cfg(target_arch = "x86_64")]
pub use hardware::Hardware;

/// The most rows of a register, and the most bytes in each.
pub const ROWS: usize = 16;
pub const ROW_BYTES: usize = 64;

/// The shape of each of the eight registers, as `ldtilecfg` reads it. An unused one is all zeros.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Shapes {
    /// The palette, which is 1, and then zeros.
    head: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Shapes {
    /// From the rows of each, and the bytes in those.
    #[inline]
    pub fn new(sizes: [[usize; 2]; 8]) -> Self {
        let mut shapes: Self = bytemuck::Zeroable::zeroed();
        shapes.head[0] = 1;
        for (register, [rows, bytes]) in sizes.into_iter().enumerate().filter(|it| it.1[0] > 0) {
            (shapes.rows[register], shapes.row_bytes[register]) = (rows as u8, bytes as u16);
        }
        shapes
    }
}

/// The types of the terms in A and in B.
#[derive(Clone, Copy)]
pub enum Terms {
    /// `tdpbsud`: signed times unsigned, in sums of i32 that wrap.
    Bytes,
    /// `tdpbf16ps`, in sums of f32.
    Bf16,
}

/// The registers, which are in use until this is dropped. Their numbers are the constant parameters, and
/// each must have a shape.
pub trait Amx: 'static {
    /// They start as zeros.
    ///
    /// # Safety
    /// The process must be allowed to use them, and this thread must have no other in use.
    unsafe fn new(shapes: &Shapes) -> Self;

    /// # Safety
    /// Each row must be readable, and they are `step` bytes apart.
    unsafe fn load<const TO: usize>(&mut self, from: *const u8, step: usize);

    /// # Safety
    /// Each row must be writable.
    unsafe fn store<const FROM: usize>(&mut self, to: *mut u8, step: usize);

    /// `C += A · B`, where each word of B has the next few terms of its column.
    ///
    /// # Safety
    /// The three must differ, and have the shapes of such a product.
    unsafe fn add<const C: usize, const A: usize, const B: usize>(&mut self, terms: Terms);
}
