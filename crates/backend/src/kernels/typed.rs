//! Ops on each element, of any types. Short runs are widened, computed and narrowed again.

use std::ops::Range;

use unsnag::{Error, Executor};

use super::indexing::wrapped;
use super::map::LoopNest;
use super::math::vectorised;
use super::number::{Wide, load, store};
use super::parallel::try_for_each_range;
use crate::op::Typed;
use crate::slot::Slot;
use crate::{Dtype, Operator};

const RUN: usize = 256;
const COST: usize = 2;

/// # Safety
/// The slots must have the layouts that the loops were made for, and types that the op takes. The output must
/// be apart from the inputs. Nothing else may use it, or write an input.
pub unsafe fn typed(
    op: Typed,
    loops: &LoopNest,
    inputs: &[Slot],
    output: &Slot,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let in_floats = inputs[usize::from(op == Typed::Select)].dtype.is_float()
        || matches!(op, Typed::Cast(to) if to.is_float());
    try_for_each_range(executor, loops.len(), 1, COST, &|range| {
        // SAFETY: the caller promises the slots, and no other thread has the range.
        vectorised!(|| unsafe {
            match op {
                Typed::Quantize(to) => quantize(to, loops, inputs, output, range),
                _ if in_floats => compute::<f32>(op, loops, inputs, output, range),
                _ => compute::<i64>(op, loops, inputs, output, range),
            }
        })
    })
}

/// Gives `body` the inputs of each run in the range, and where its results go.
///
/// # Safety
/// As for [`typed`].
#[inline(always)]
unsafe fn for_each_run<W: Wide>(
    loops: &LoopNest,
    inputs: &[Slot],
    output: &Slot,
    mut range: Range<usize>,
    mut body: impl FnMut([&mut [W]; 3], *mut u8) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut runs = [[W::default(); RUN]; 3];
    while !range.is_empty() {
        let (offsets, left) = loops.locate(range.start);
        let len = left.min(range.len()).min(RUN);
        for (index, (input, run)) in inputs.iter().zip(&mut runs).enumerate() {
            let from = input.first.wrapping_offset(offsets[index] * input.dtype.bytes() as isize);
            // SAFETY: these are elements of one run of an input that the caller promises.
            unsafe { load(from, input.dtype, loops.steps()[index], &mut run[..len]) };
        }
        let ([a, b, c], to) = (&mut runs, range.start * output.dtype.bytes());
        body([&mut a[..len], &mut b[..len], &mut c[..len]], output.first.wrapping_add(to))?;
        range.start += len;
    }
    Ok(())
}

/// # Safety
/// As for [`typed`], and no other thread may have the range.
#[inline(always)]
unsafe fn compute<W: Wide>(
    op: Typed,
    loops: &LoopNest,
    inputs: &[Slot],
    output: &Slot,
    range: Range<usize>,
) -> Result<(), Error> {
    // SAFETY: the caller promises the slots, and each run's results have their place in the output.
    unsafe {
        for_each_run::<W>(
            loops,
            inputs,
            output,
            range,
            #[inline(always)]
            |[a, b, c], to| {
                // The quick operators each get a loop that the compiler can turn into vectors.
                macro_rules! combine {
                ($operator:expr; $($quick:ident),*) => {
                    match $operator {
                        $(Operator::$quick => combine(Operator::$quick, a, b),)*
                        other => combine(other, a, b),
                    }
                };
            }
                match op {
                    Typed::Combine(operator) => {
                        combine!(operator; Add, Subtract, Min, Max, Equal, NotEqual, Less, LessOrEqual)?
                    }
                    Typed::Select => {
                        for ((a, &yes), &no) in a.iter_mut().zip(&*b).zip(&*c) {
                            *a = if *a != W::default() { yes } else { no };
                        }
                    }
                    Typed::WrapIndices(len) => {
                        for index in &mut *a {
                            *index = W::of_integer(wrapped(index.integer(), len)? as i64);
                        }
                    }
                    Typed::Cast(Dtype::Bf16) => round(a, |x| unsnag::bf16::from_f32(x).to_f32()),
                    Typed::Cast(Dtype::F16) => round(a, |x| unsnag::f16::from_f32(x).to_f32()),
                    Typed::Cast(_) | Typed::Quantize(_) => {}
                }
                store(a, to, output.dtype);
                Ok(())
            },
        )
    }
}

#[inline(always)]
fn combine<W: Wide>(operator: Operator, a: &mut [W], b: &[W]) -> Result<(), Error> {
    for (a, &b) in a.iter_mut().zip(b) {
        *a = a.combine(operator, b)?;
    }
    Ok(())
}

#[inline(always)]
fn round<W: Wide>(run: &mut [W], nearest: impl Fn(f32) -> f32) {
    run.iter_mut().for_each(|x| *x = W::of_float(nearest(x.float())));
}

/// # Safety
/// As for [`compute`].
#[inline(always)]
unsafe fn quantize(
    dtype: Dtype,
    loops: &LoopNest,
    inputs: &[Slot],
    output: &Slot,
    range: Range<usize>,
) -> Result<(), Error> {
    let ends = if dtype == Dtype::U8 { [0.0, 255.0] } else { [-128.0, 127.0] };
    let ([x, scale, zero], len) = loops.locate(range.start);
    // SAFETY: the caller promises the slots, and each run's bytes have their place in the output.
    unsafe {
        // Usually all have one scale and one zero point, and need no staging.
        if loops.steps() == [1, 0, 0] && len >= range.len() {
            let (mut zeros, scale) = ([0.0], inputs[1].first.cast::<f32>().offset(scale).read());
            load(inputs[2].first.offset(zero), dtype, 0, &mut zeros);
            let floats =
                std::slice::from_raw_parts(inputs[0].first.cast::<f32>().offset(x), range.len());
            for (byte, &x) in
                std::slice::from_raw_parts_mut(output.first.add(range.start), range.len())
                    .iter_mut()
                    .zip(floats)
            {
                *byte = quantized(x, scale, zeros[0], ends);
            }
            return Ok(());
        }
        for_each_run::<f32>(
            loops,
            inputs,
            output,
            range,
            #[inline(always)]
            |[x, scales, zeros], to| {
                let bytes = std::slice::from_raw_parts_mut(to, x.len());
                for (((byte, &x), &scale), &zero) in
                    bytes.iter_mut().zip(&*x).zip(&*scales).zip(&*zeros)
                {
                    *byte = quantized(x, scale, zero, ends);
                }
                Ok(())
            },
        )
    }
}

#[inline(always)]
fn quantized(x: f32, scale: f32, zero: f32, [least, most]: [f32; 2]) -> u8 {
    /// Adding it leaves a small number rounded to the nearest even, in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let shifted = x / scale + ROUNDER + zero;
    let raised = if shifted > ROUNDER + least { shifted } else { ROUNDER + least };
    (if raised < ROUNDER + most { raised } else { ROUNDER + most }).to_bits() as u8
}
