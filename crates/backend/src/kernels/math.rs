//! Functions in plain arithmetic, which the compiler turns into vectors. None uses a fused
//! multiply-add, so the bits are the same in every lane and on every instruction set. Other
//! functions come from the `libm` crate, since the systems' libraries differ from each other.

use unsnag::Isa;

/// A vector on the widest instruction set.
pub const LANES: usize = 16;

/// Calls a closure, compiled for the instruction set in use. What it calls must be inlined too.
macro_rules! vectorised {
    ($($closure:tt)*) => { $crate::kernels::math::dispatch(#[inline(always)] $($closure)*) };
}
pub(crate) use vectorised;

#[inline(always)]
pub fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn avx512<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn avx2<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    match Isa::current() {
        // SAFETY: `Isa::current` gives AVX-512 only if it has detected it.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { avx512(body) },
        // SAFETY: `Isa::current` gives AVX2 only if it has detected it.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { avx2(body) },
        _ => body(),
    }
}

/// Below this, the exponential is not a normal number.
const UNDERFLOW: f32 = -87.0;

/// `exp(x)` as `2ⁿ` and `exp(r) - 1` for a small `r`, where `x` is not above 0.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, f32) {
    // Adding it rounds to an integer, which is left in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // ln 2, as a part whose small multiples are exact, and the rest.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let x = if x < UNDERFLOW { UNDERFLOW } else { x };
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0] {
        series = series * r + 1.0 / factorial;
    }
    (f32::from_bits(rounded.to_bits().wrapping_add(127) << 23), r + r * r * series)
}

/// `x` must not be above 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (power, rest) = exp_parts(x);
    if x < UNDERFLOW { 0.0 } else { power + power * rest }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (power, rest) = exp_parts(-2.0 * x.abs());
    // In this order it keeps its precision near 0.
    let less_one = (power - 1.0) + power * rest;
    (less_one / (2.0 + less_one)).copysign(x)
}

/// Joins the elements of each lane, and then the lanes. Neutral ones at the end change nothing.
#[inline(always)]
pub fn fold(elements: &[f32], neutral: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (mut lanes, (vectors, rest)) = ([neutral; LANES], elements.as_chunks::<LANES>());
    for vector in vectors {
        for (lane, &element) in lanes.iter_mut().zip(vector) {
            *lane = join(*lane, element);
        }
    }
    for (lane, &element) in lanes.iter_mut().zip(rest) {
        *lane = join(*lane, element);
    }
    lanes.into_iter().fold(neutral, join)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_within_four_roundings() {
        for x in (0..400_000).map(|i| (i as f32 / 8000.0 - 43.5).exp2()).flat_map(|x| [x, -x]) {
            let wide = f64::from(x);
            let cases = [
                (exp(-x.abs()), (-wide.abs()).exp()),
                (sigmoid(x), 1.0 / (1.0 + (-wide).exp())),
                (tanh(x), wide.tanh()),
            ];
            for (got, wanted) in cases {
                let allowed = 4.0 * f64::from(f32::EPSILON) * wanted.abs() + 2e-38;
                assert!((f64::from(got) - wanted).abs() <= allowed, "{got} for {wanted} at {x}");
            }
        }
    }

    #[test]
    fn zeros_at_the_end_leave_a_sum_alone() {
        let mut terms = [0.0; 100];
        for len in 1..50 {
            terms[len - 1] = 1.0 / len as f32;
            assert_eq!(fold(&terms[..len], 0.0, |a, b| a + b), fold(&terms, 0.0, |a, b| a + b));
        }
    }

    #[test]
    fn infinities_and_nan_come_through() {
        let infinity = f32::INFINITY;
        let limits = [exp(-infinity), sigmoid(-infinity), sigmoid(infinity), tanh(-infinity)];
        assert_eq!(limits, [0.0, 0.0, 1.0, -1.0]);
        assert!([exp, sigmoid, tanh].iter().all(|function| function(f32::NAN).is_nan()));
    }
}
