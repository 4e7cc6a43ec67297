//! A kernel that needs more than its instruction set's own instructions is checked before it is trusted.
//! A virtual machine may claim instructions that it gets wrong, and some kernels seldom meet a CPU of ours.

use half::bf16;
use once_cell::race::{OnceBool, OnceRef};

use super::blocks::{BlockFormat, QuantizedMatrix};
use super::halves::{Routines, raw_halves};
use super::integers::{IntegerMatmul, PackedIntegers};
use crate::kernels::gemm::coded::{self, Arithmetic, Dots};
use crate::kernels::matmul::Matmul;
use crate::kernels::packed::PackedMatrix;
use crate::kernels::runtime::report;
use crate::kernels::simd::{self, Extension};
use crate::tensor::{Error, Tensor};
use crate::{Serial, without_cancel};

/// Rows, terms and columns: the largest tile, and an edge on each side.
const TILE: [usize; 3] = [33, 96, 65];

pub fn dots() -> Result<&'static Dots, Error> {
    static CHOSEN: OnceRef<'static, Dots> = OnceRef::new();
    CHOSEN.get_or_try_init(|| {
        let (extension, plain) = (simd::extension(), Dots::new(Extension::None));
        let dots = Dots::new(extension);
        let all = [dots.exact(), dots.scaled(4), dots.scaled(8)];
        Ok(if extension == Extension::None || are_trusted(&all)? { dots } else { plain })
    })
}

pub fn bf16_arithmetic() -> Result<Arithmetic, Error> {
    static IS_TRUSTED: OnceBool = OnceBool::new();
    Ok(match coded::bf16_arithmetic() {
        Some(own) if IS_TRUSTED.get_or_try_init(|| are_trusted(&[own]))? => own,
        _ => bf16::for_matrix(),
    })
}

fn are_trusted(all: &[Arithmetic]) -> Result<bool, Error> {
    for &arithmetic in all {
        if !without_cancel(|| is_right(arithmetic, TILE))? {
            let name = arithmetic.kernel().code.name;
            report(format_args!(
                "this CPU gives wrong sums in the kernel for {name}; using a slower one"
            ));
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether it gives what plain loops do, on whole numbers that every code holds exactly. Their sums must be
/// below 2²⁴.
pub fn is_right(arithmetic: Arithmetic, [rows, terms, columns]: [usize; 3]) -> Result<bool, Error> {
    let (bits, mut random) =
        (arithmetic.kernel().code.cells.bits.min(8), fastrand::Rng::with_seed(0));
    // With 127 in each block, its scale is 1.
    let a = Tensor::from_fn(&[rows, terms], |at| {
        if at % terms % 16 == 0 { 127 } else { random.i8(-127..) }
    })?;
    let b = Tensor::from_fn(&[columns, terms], |_| random.u8(..) >> (8 - bits))?;
    let (floats, middle) =
        (Tensor::from_fn(a.shape(), |at| f32::from(a.as_slice()[at]))?, 1 << (bits - 1));
    let centred = |at: usize| i32::from(b.as_slice()[at]) - i32::from(middle);

    let mut out = Tensor::zeros(&[rows, columns])?;
    match arithmetic {
        Arithmetic::Integers(_) => {
            let packed = PackedIntegers::with_arithmetic(arithmetic, &b.view().t(), &[middle], 0)?;
            IntegerMatmul::new(&a, &packed).scales(&[1.0], &[1.0]).run(&Serial, &mut out)?;
        }
        Arithmetic::Blocks(_) => {
            let pair = |pair: &[u8]| pair.iter().rev().fold(0, |byte, it| byte << (bits % 8) | it);
            let data = Vec::from_iter(b.as_slice().chunks(8 / bits).map(pair));
            let (format, scales) = (BlockFormat::new(bits, 16)?, vec![1.0; columns * terms / 16]);
            let packed = QuantizedMatrix::new(format, [terms, columns], &data, &scales, None)?
                .pack(arithmetic)?;
            Matmul::with_packed(&floats, &packed).run(&Serial, &mut out)?;
        }
        Arithmetic::F32(_) | Arithmetic::Bf16(_) => {
            let halves = Tensor::from_fn(b.shape(), |at| bf16::from_f32(centred(at) as f32))?;
            let packed =
                PackedMatrix::with_arithmetic(arithmetic, &raw_halves(&halves.view().t()))?;
            Matmul::with_packed(&floats, &packed).run(&Serial, &mut out)?;
        }
    }
    let sum = |at: usize| {
        let term = |term| {
            i32::from(a.as_slice()[at / columns * terms + term])
                * centred(at % columns * terms + term)
        };
        (0..terms).map(term).sum::<i32>() as f32
    };
    Ok(out.as_slice().iter().enumerate().all(|(at, &got)| got == sum(at)))
}
