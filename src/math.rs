//! Functions of `f32` in plain arithmetic, which the compiler turns into vectors.
//!
//! None uses a fused multiply-add or the system's library, so the bits are the same in every lane and on
//! every CPU. Each is within a few roundings of the true value.
//!
//! ```
//! assert_eq!([0.0, f32::NEG_INFINITY].map(unsnag::math::exp), [1.0, 0.0]);
//! ```

/// Below this, the exponential is not a normal number.
const UNDERFLOW: f32 = -87.0;

/// `exp(x)` as `n` and `exp(r) - 1`, where it is `2ⁿ · exp(r)` for a small `r`.
#[inline(always)]
fn exp_parts(x: f32) -> (i32, f32) {
    // Adding it rounds to an integer, which is left in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // ln 2, as a part whose small multiples are exact, and the rest.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0] {
        series = series * r + 1.0 / factorial;
    }
    (rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, r + r * r * series)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// The same parts of an `x` that is not above 0, with `2ⁿ` for `n`.
#[inline(always)]
fn negative_exp_parts(x: f32) -> (f32, f32) {
    let (exponent, rest) = exp_parts(if x < UNDERFLOW { UNDERFLOW } else { x });
    (power_of_two(exponent), rest)
}

/// The exponential.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Past these it is 0 or infinite. The power is applied in halves, since the whole may not be a normal number.
    let (exponent, rest) = exp_parts(x.clamp(-105.0, 89.0));
    let half = power_of_two(exponent >> 1);
    (half + half * rest) * power_of_two(exponent - (exponent >> 1))
}

/// A quicker [`exp`] for an `x` that is not above 0. It gives 0 below -87.
#[inline(always)]
pub fn exp_of_negative(x: f32) -> f32 {
    let (power, rest) = negative_exp_parts(x);
    if x < UNDERFLOW { 0.0 } else { power + power * rest }
}

/// `1 / (1 + exp(-x))`.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp_of_negative(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (power, rest) = negative_exp_parts(-2.0 * x.abs());
    // In this order it keeps its precision near 0.
    let less_one = (power - 1.0) + power * rest;
    (less_one / (2.0 + less_one)).copysign(x)
}

/// The error function.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    erf_of_each([x])[0]
}

/// Each step is taken for all lanes in turn, so that several vectors hide each other's long chains.
#[inline(always)]
pub(crate) fn erf_of_each<const N: usize>(mut lanes: [f32; N]) -> [f32; N] {
    // erf(x) / x as a quotient of polynomials in x², fitted for the least relative error up to `SATURATED`.
    const ABOVE: [f32; 6] = [
        2.0259104e-6,
        0.00028468788,
        0.0038081612,
        0.052875444,
        0.19155028,
        std::f32::consts::FRAC_2_SQRT_PI,
    ];
    const BELOW: [f32; 6] = [3.7831833e-5, 0.001170726, 0.015055089, 0.11455961, 0.5030897, 1.0];
    const SATURATED: f32 = 3.9;
    let (mut above, mut below) = ([ABOVE[0]; N], [BELOW[0]; N]);
    for power in 1..ABOVE.len() {
        for lane in 0..N {
            let square = lanes[lane] * lanes[lane];
            above[lane] = above[lane] * square + ABOVE[power];
            below[lane] = below[lane] * square + BELOW[power];
        }
    }
    for (lane, x) in lanes.iter_mut().enumerate() {
        let size = x.abs() * above[lane] / below[lane];
        *x = (if x.abs() > SATURATED || size > 1.0 { 1.0 } else { size }).copysign(*x);
    }
    lanes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_within_four_roundings() {
        for x in (0..402_000).map(|i| (i as f32 / 8000.0 - 43.5).exp2()).flat_map(|x| [x, -x]) {
            let wide = f64::from(x);
            let cases = [
                (exp_of_negative(-x.abs()), (-wide.abs()).exp()),
                (exp(x.min(88.7)), wide.min(88.7f32.into()).exp()),
                (sigmoid(x), 1.0 / (1.0 + (-wide).exp())),
                (tanh(x), wide.tanh()),
                (erf(x), libm::erf(wide)),
            ];
            for (got, wanted) in cases {
                let allowed = 4.0 * f64::from(f32::EPSILON) * wanted.abs() + 2e-38;
                assert!((f64::from(got) - wanted).abs() <= allowed, "{got} for {wanted} at {x}");
            }
        }
    }

    #[test]
    fn infinities_and_nan_come_through() {
        let functions = [exp, sigmoid, tanh, erf];
        assert_eq!(functions.map(|it| it(f32::NEG_INFINITY)), [0.0, 0.0, -1.0, -1.0]);
        assert_eq!(functions.map(|it| it(f32::INFINITY)), [f32::INFINITY, 1.0, 1.0, 1.0]);
        assert!(functions.iter().all(|function| function(f32::NAN).is_nan()));
        assert!(exp_of_negative(f32::NAN).is_nan() && exp_of_negative(f32::NEG_INFINITY) == 0.0);
    }
}
