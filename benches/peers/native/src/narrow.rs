//! Our products with packed weights, for `narrow.py`.

use std::slice::from_raw_parts;

use unsnag::{
    Activations, BlockFormat, CurrentPool, IntegerMatmul, Matmul, PackedIntegers, PackedMatrix,
    QuantizedMatrix, Tensor, View, ViewMut, bf16, f16,
};

#[expect(clippy::large_enum_variant, reason = "each is in a box of its own")]
pub enum Weights {
    Floats(PackedMatrix<f32>),
    Integers(PackedIntegers),
}

/// Packs a row-major matrix of `f32` as the type that `kind` stands for: 0 for itself, then bf16, f16 and `i8`.
///
/// # Safety
/// It has this shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrow_pack(
    kind: usize,
    terms: usize,
    columns: usize,
    matrix: *const f32,
) -> Box<Weights> {
    // SAFETY: the caller's promise.
    let (floats, shape) = (unsafe { from_raw_parts(matrix, terms * columns) }, &[terms, columns]);
    macro_rules! converted {
        ($convert:expr) => {
            &Tensor::from_fn(shape, |at| $convert(floats[at])).unwrap()
        };
    }
    Box::new(match kind {
        0 => Weights::Floats(PackedMatrix::new(View::new(floats, shape).unwrap()).unwrap()),
        1 => Weights::Floats(PackedMatrix::from_halves(converted!(bf16::from_f32)).unwrap()),
        2 => Weights::Floats(PackedMatrix::from_halves(converted!(f16::from_f32)).unwrap()),
        _ => Weights::Integers(PackedIntegers::new(converted!(|it| it as i8), &[0]).unwrap()),
    })
}

/// Packs 4-bit blocks with no zero points.
///
/// # Safety
/// The terms are whole blocks, and the data and the scales have this shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrow_pack_blocks(
    &[terms, columns, block]: &[usize; 3],
    data: *const u8,
    scales: *const f32,
    is_int8: bool,
) -> Box<Weights> {
    // SAFETY: the caller's promise.
    let (data, scales) = unsafe {
        (from_raw_parts(data, terms * columns / 2), from_raw_parts(scales, terms * columns / block))
    };
    let matrix = QuantizedMatrix::new(
        BlockFormat::new(4, block).unwrap(),
        [terms, columns],
        data,
        scales,
        None,
    )
    .unwrap();
    let activations = if is_int8 { Activations::Int8 } else { Activations::F32 };
    Box::new(Weights::Floats(PackedMatrix::from_blocks(&matrix, activations).unwrap()))
}

/// Integers have a zero point of 128 in A.
///
/// # Safety
/// A and the output are row-major with this m, n and k. They are `f32`, or `u8` and `i32` for integers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrow_run(
    weights: &Weights,
    &[m, n, k]: &[usize; 3],
    a: *const u8,
    out: *mut u8,
    calls: usize,
) {
    macro_rules! operands {
        () => {
            // SAFETY: the caller's promise.
            unsafe {
                let out = std::slice::from_raw_parts_mut(out.cast(), m * n);
                (
                    View::new(from_raw_parts(a.cast(), m * k), &[m, k]).unwrap(),
                    ViewMut::new(out, &[m, n]).unwrap(),
                )
            }
        };
    }
    for _ in 0..calls {
        match weights {
            Weights::Floats(b) => {
                let (a, out) = operands!();
                Matmul::with_packed(a, b).run(&CurrentPool, out).unwrap();
            }
            Weights::Integers(b) => {
                let (a, out) = operands!();
                IntegerMatmul::<u8>::new(a, b).zero_points(&[128]).run(&CurrentPool, out).unwrap();
            }
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn narrow_free(_: Box<Weights>) {}
