//! Ops on each element, from inputs with any strides.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};
use std::ops::Range;

use unsnag::{Activation, Error, Executor, Layout, math};

use super::math::{LANES, vectorised};
use super::parallel::{Pointers, for_each_range};
use crate::op::Map;
use crate::{Function, Operator, order};

/// An extent, and the strides of three inputs.
type Loop = (usize, [isize; 3]);

/// The loops of a map, in the order of its output's memory.
pub struct LoopNest {
    len: usize,
    /// The fastest axis, the next, and any others from the fastest on.
    row: Loop,
    rows: Loop,
    planes: Vec<Loop>,
}

impl LoopNest {
    /// The inputs have the output's shape, and the output has no gaps.
    pub fn new<'a>(inputs: impl Iterator<Item = &'a Layout> + Clone, output: &Layout) -> Self {
        let axis = |axis: usize| {
            let mut strides = [0; 3];
            for (stride, input) in strides.iter_mut().zip(inputs.clone()) {
                *stride = input.strides()[axis];
            }
            (output.shape()[axis], strides)
        };
        let from_fastest = order::of(output).into_iter().rev();
        let mut axes: Vec<Loop> = from_fastest.map(axis).filter(|axis| axis.0 != 1).collect();
        axes.dedup_by(|slow, fast| {
            let follows = fast.1.map(|stride| stride.wrapping_mul(fast.0 as isize)) == slow.1;
            fast.0 *= if follows { slow.0 } else { 1 };
            follows
        });
        let [row, rows] = [0, 1].map(|index| axes.get(index).copied().unwrap_or((1, [0; 3])));
        Self { len: output.len(), row, rows, planes: axes.split_off(axes.len().min(2)) }
    }

    /// # Safety
    /// The operands must have the layouts that `new` was given. Unused inputs must repeat a used
    /// one. An input may be the output itself, but must not overlap it otherwise.
    /// All must be live, and nothing else may use the output or write an input.
    pub unsafe fn run(
        &self,
        map: Map,
        activation: Activation,
        inputs: [*const f32; 3],
        output: *mut f32,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let operands = &Pointers((inputs, output));
        for_each_range(executor, self.len, 1, 1, |range| {
            macro_rules! apply {
                ($($inputs:ident),+ => $value:expr) => { apply!($($inputs),+ => $value, Activation::Identity) };
                ($($inputs:ident),+ => $value:expr, $activation:expr) => {
                    // SAFETY: the caller promises live operands with these layouts, and no other
                    // thread has the range.
                    vectorised!(|| unsafe {
                        self.apply({ operands }.0, range, #[inline(always)] |[$($inputs),+]| $value, $activation)
                    })
                };
            }
            // Compiling fuses an activation into the first two alone.
            match map {
                Map::Add => apply!(a, b => a + b, activation),
                Map::MultiplyAdd => apply!(a, b, c => a * b + c, activation),
                Map::Activate(activation) => apply!(x => x, activation),
                Map::Subtract => apply!(a, b => a - b),
                Map::Multiply => apply!(a, b => a * b),
                Map::Divide => apply!(a, b => a / b),
                Map::Tanh => apply!(x => math::tanh(x)),
                Map::Sigmoid => apply!(x => math::sigmoid(x)),
                Map::Sqrt => apply!(x => f32::sqrt(x)),
                Map::Min => apply!(a, b => Operator::Min.of_floats(a, b)),
                Map::Max => apply!(a, b => Operator::Max.of_floats(a, b)),
                Map::Function(Function::Abs) => apply!(x => f32::abs(x)),
                Map::Function(Function::Negate) => apply!(x => -x),
                Map::Function(Function::Exp) => apply!(x => math::exp(x)),
                Map::Function(Function::Erf) => apply!(x => math::erf(x)),
                Map::Function(function) => {
                    let function = one_at_a_time(function);
                    apply!(x => function(x))
                }
                Map::ReluGradient => apply!(y, slope => if y > 0.0 { slope } else { 0.0 }),
                Map::TanhGradient => apply!(y, slope => slope * (1.0 - y * y)),
                Map::SigmoidGradient => apply!(y, slope => slope * y * (1.0 - y)),
                Map::ActivationGradient(Activation::Gelu) => {
                    apply!(x, slope => slope * gelu_slope(x))
                }
                Map::ActivationGradient(Activation::GeluTanh) => {
                    apply!(x, slope => slope * gelu_tanh_slope(x))
                }
                Map::ActivationGradient(_) => apply!(x, slope => slope * gated_slope(x, x)),
                Map::Accumulate(factor) => apply!(x, sum => sum + factor * x),
                Map::Copy => unreachable!("the engine makes copies"),
            }
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Between the elements of a run, in each input.
    pub fn steps(&self) -> [isize; 3] {
        self.row.1
    }

    /// The offset in each input of the element at this place of the output, and how many are left in its run.
    #[inline(always)]
    pub fn locate(&self, mut index: usize) -> ([isize; 3], usize) {
        let (mut offsets, left) = ([0; 3], self.row.0 - index % self.row.0);
        for &(len, strides) in [self.row, self.rows].iter().chain(&self.planes) {
            for (offset, stride) in offsets.iter_mut().zip(strides) {
                *offset += (index % len) as isize * stride;
            }
            index /= len;
        }
        (offsets, left)
    }

    /// # Safety
    /// As for `run`, and no other thread may have this range.
    #[inline(always)]
    unsafe fn apply<const N: usize>(
        &self,
        (inputs, output): ([*const f32; 3], *mut f32),
        mut range: Range<usize>,
        function: impl Fn([f32; N]) -> f32,
        activation: Activation,
    ) {
        let ((row_len, steps), (rows, row_steps)) = (self.row, self.rows);
        let (mut row, mut column) = (range.start / row_len, range.start % row_len);
        while !range.is_empty() {
            let (mut firsts, mut index) = (inputs, row);
            for &(len, strides) in [self.rows].iter().chain(&self.planes) {
                advance(&mut firsts, index % len, strides);
                index /= len;
            }
            for _ in row % rows..rows {
                let (len, mut from) = (range.len().min(row_len - column), firsts);
                advance(&mut from, column, steps);
                let mut to = output.wrapping_add(range.start);
                // SAFETY: these are `len` elements of one row of the operands that the caller promises.
                unsafe {
                    for _ in 0..len / LANES {
                        vector(from, steps, to, LANES, &function, activation);
                        advance(&mut from, LANES, steps);
                        to = to.add(LANES);
                    }
                    if len % LANES > 0 {
                        vector(from, steps, to, len % LANES, &function, activation);
                    }
                }
                (range.start, row, column) = (range.start + len, row + 1, 0);
                if range.is_empty() {
                    return;
                }
                advance(&mut firsts, 1, row_steps);
            }
        }
    }
}

/// Beyond this, the slopes below are 0 or 1, and their terms could overflow.
const FLAT: f32 = 1e4;

#[inline(always)]
fn gelu_slope(x: f32) -> f32 {
    let x = x.clamp(-FLAT, FLAT);
    let density = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * math::exp_of_negative(-0.5 * x * x);
    0.5 * (1.0 + math::erf(x * FRAC_1_SQRT_2)) + x * density
}

#[inline(always)]
fn gelu_tanh_slope(x: f32) -> f32 {
    let x = x.clamp(-FLAT, FLAT);
    let (linear, cubic) = (FRAC_2_SQRT_PI * SQRT_2 * x, 0.044715 * x * x);
    gated_slope(linear * (1.0 + cubic), linear * (1.0 + 3.0 * cubic))
}

/// Of `x · sigmoid(y)`, where `steepness` is `x` times the slope of `y`.
#[inline(always)]
fn gated_slope(y: f32, steepness: f32) -> f32 {
    let gate = math::sigmoid(y);
    gate + gate * (1.0 - gate) * steepness.clamp(-FLAT, FLAT)
}

fn one_at_a_time(function: Function) -> fn(f32) -> f32 {
    match function {
        Function::Abs => f32::abs,
        Function::Negate => |x| -x,
        Function::Exp => math::exp,
        Function::Erf => math::erf,
        Function::Floor => f32::floor,
        Function::Ceil => f32::ceil,
        Function::Round => f32::round_ties_even,
        Function::Expm1 => libm::expm1f,
        Function::Log => libm::logf,
        Function::Log1p => libm::log1pf,
        Function::Sin => libm::sinf,
        Function::Cos => libm::cosf,
        Function::Tan => libm::tanf,
        Function::Asin => libm::asinf,
        Function::Acos => libm::acosf,
        Function::Atan => libm::atanf,
        Function::Sinh => libm::sinhf,
        Function::Cosh => libm::coshf,
        Function::Asinh => libm::asinhf,
        Function::Acosh => libm::acoshf,
        Function::Atanh => libm::atanhf,
    }
}

#[inline(always)]
fn advance(inputs: &mut [*const f32; 3], count: usize, strides: [isize; 3]) {
    for (input, stride) in inputs.iter_mut().zip(strides) {
        *input = input.wrapping_offset(count as isize * stride);
    }
}

/// All is read before anything is written, so it works in place.
///
/// # Safety
/// `len` elements must be readable, a step apart, and as many adjacent ones writable. There must be
/// at least one and at most `LANES`.
#[inline(always)]
unsafe fn vector<const N: usize>(
    from: [*const f32; 3],
    steps: [isize; 3],
    to: *mut f32,
    len: usize,
    function: &impl Fn([f32; N]) -> f32,
    activation: Activation,
) {
    let (mut inputs, mut results) = ([[1.0; LANES]; N], [0.0; LANES]);
    for ((input, from), step) in inputs.iter_mut().zip(from).zip(steps) {
        // SAFETY: each arm reads only the `len` elements that the caller promises.
        unsafe {
            match step {
                0 => *input = [from.read(); LANES],
                1 if len == LANES => *input = from.cast::<[f32; LANES]>().read(),
                _ => *input = gather(from, step, len),
            }
        }
    }
    for (lane, result) in results.iter_mut().enumerate() {
        let mut arguments = [0.0; N];
        for (argument, input) in arguments.iter_mut().zip(&inputs) {
            *argument = input[lane];
        }
        *result = function(arguments);
    }
    activation.apply(&mut results);
    // SAFETY: the caller promises room for `len` results, which are at most `LANES`.
    unsafe { to.copy_from_nonoverlapping(results.as_ptr(), len) };
}

/// # Safety
/// As for [`vector`].
#[inline(never)]
unsafe fn gather(from: *const f32, step: isize, len: usize) -> [f32; LANES] {
    // SAFETY: each lane is one of the `len` elements that the caller promises.
    std::array::from_fn(|lane| unsafe { from.offset(lane.min(len - 1) as isize * step).read() })
}
