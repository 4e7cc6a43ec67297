//! The softmax of attention's scores, without its division.
//!
//! It takes much of a long attention's time, so like the products around it, it fuses its multiply-adds on every
//! instruction set but the portable one.

use std::f32::consts::LOG2_E;

use super::math::{LANES, fold_pairwise};

/// A mask at or below this hides its key, whatever its score. Beside any key that is not hidden, its weight is exactly 0.
pub const HIDDEN: f32 = -1e30;

#[inline(always)]
pub fn is_hidden(mask: f32) -> bool {
    mask <= HIDDEN
}

#[inline(always)]
fn larger(largest: f32, next: f32) -> f32 {
    if next > largest { next } else { largest }
}

/// Turns scores into `score · scale + mask`.
#[inline(always)]
pub fn bias(scores: &mut [f32], scale: f32, mask: Option<&[f32]>) {
    match mask {
        Some(mask) => {
            for (score, &addend) in scores.iter_mut().zip(mask) {
                *score = if is_hidden(addend) { 0.0 } else { *score * scale } + addend;
            }
        }
        None => {
            for score in scores {
                *score *= scale;
            }
        }
    }
}

/// It leaves NaN out.
#[inline(always)]
pub fn largest(scores: &[f32]) -> f32 {
    fold_pairwise(scores, f32::NEG_INFINITY, |x| x, larger)
}

/// Turns whole vectors into `exp(score - largest)`, and returns their total. Zeros at the end leave that alone.
#[inline(always)]
pub fn exponentiate<const FUSES: bool>(scores: &mut [f32], largest: f32) -> f32 {
    let (pairs, rest) = scores.as_chunks_mut::<{ 2 * LANES }>();
    for pair in pairs {
        powers::<FUSES, _>(pair, largest);
    }
    for vector in rest.as_chunks_mut::<LANES>().0 {
        powers::<FUSES, _>(vector, largest);
    }
    fold_pairwise(scores, 0.0, |x| x, |a, b| a + b)
}

/// Each step is taken for all lanes in turn, so that several vectors hide each other's long chains.
#[inline(always)]
fn powers<const FUSES: bool, const N: usize>(scores: &mut [f32; N], largest: f32) {
    /// Adding it rounds to an integer, and leaves that in the low bits as a float's exponent.
    const ROUNDER: f32 = ((3 << 22) + 127) as f32;
    /// The power of 2 from -0.5 to 0.5, fitted for the least relative error.
    #[expect(clippy::approx_constant, reason = "a fitted slope is near ln 2, and not it")]
    const SERIES: [f32; 6] = [0.0013264727, 0.009671512, 0.055507336, 0.24022242, 0.693147, 1.0];
    /// It rounds to an exponent whose bits are 0, and so gives 0.
    const LOWEST: f32 = -88.0;
    let fused = |a: f32, b: f32, c: f32| if FUSES { a.mul_add(b, c) } else { a * b + c };
    let (mut fractions, mut powers, mut series) = ([0.0; N], [0.0; N], [SERIES[0]; N]);
    for lane in 0..N {
        let below = scores[lane] - largest;
        let below = if below < LOWEST { LOWEST } else { below };
        let rounded = fused(below, LOG2_E, ROUNDER);
        (fractions[lane], powers[lane]) =
            (fused(below, LOG2_E, ROUNDER - rounded), f32::from_bits(rounded.to_bits() << 23));
    }
    for coefficient in &SERIES[1..] {
        for lane in 0..N {
            series[lane] = fused(series[lane], fractions[lane], *coefficient);
        }
    }
    for lane in 0..N {
        scores[lane] = series[lane] * powers[lane];
    }
}

#[test]
fn weights_are_near_the_exponential_and_hidden_ones_are_zero() {
    for exponentiate in [exponentiate::<true>, exponentiate::<false>] {
        let scores = Vec::from_iter((0..8000).map(|at| 3.0 - at as f32 / 100.0));
        let mut weights = scores.clone();
        exponentiate(&mut weights, 3.0);
        for (score, weight) in scores.into_iter().zip(weights) {
            let below = f64::from(score - 3.0);
            assert!(
                (f64::from(weight) / below.exp() - 1.0).abs() < 3e-7 * (1.0 - below),
                "{weight} at {below}"
            );
        }
        let mut ends = [f32::NEG_INFINITY, f32::MIN, -1e4, -88.0].repeat(4);
        assert_eq!((exponentiate(&mut ends, 0.0), ends), (0.0, vec![0.0; 16]));
        assert!(exponentiate(&mut [f32::NAN; 16], 0.0).is_nan());
    }
}
