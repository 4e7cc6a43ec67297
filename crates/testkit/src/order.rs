//! The bits that a sum over one axis must have, as `docs/bits.md` defines them.

use unsnag::{Activation, Isa};

use crate::Number;
use crate::number::Wide;
use crate::oracle::{Epilogue, Factor};

/// About so many terms are checked in one case, since scalar code is slow.
const BUDGET: usize = 300_000;

/// Some elements of a result, by their indices in row-major order.
pub type Samples = Vec<(usize, Wide)>;

fn round<T: Number>(value: f64) -> f64 {
    T::narrow(value.into()).widen().re
}

/// One rounding, or two on the portable path.
fn mul_add<T: Number>(a: f64, b: f64, c: f64) -> f64 {
    match Isa::current() {
        Isa::Portable => round::<T>(round::<T>(a * b) + c),
        _ => T::fused(a, b, c),
    }
}

pub fn sum<T: Number>(terms: &[[Wide; 2]]) -> Wide {
    let block = |terms: &[[Wide; 2]]| {
        let chain = |[one, other]: [usize; 2]| {
            let part = |number: Wide, part: usize| [number.re, number.im][part];
            terms.iter().fold(0.0, |sum, &[a, b]| mul_add::<T>(part(a, one), part(b, other), sum))
        };
        match T::HAS_TWO_PARTS {
            true => Wide::new(chain([0, 0]) - chain([1, 1]), chain([0, 1]) + chain([1, 0])),
            false => chain([0, 0]).into(),
        }
    };
    let rounded = |value: Wide| T::narrow(value).widen();
    let mut sums = Vec::from_iter(terms.chunks(256).map(block).map(rounded));
    loop {
        let add = |group: &[Wide]| group.iter().fold(Wide::ZERO, |sum, next| rounded(sum + next));
        sums = sums.chunks(64).map(add).collect();
        if let [total] = sums[..] {
            return total;
        }
    }
}

/// Some of the sums of a contraction. There are none if it sums over several axes, or has no terms.
pub fn sums<T: Number>(factors: &[Factor<'_>; 2], output: &[usize], extents: &[usize]) -> Samples {
    let is_summed = |label: &usize| !output.contains(label) && extents[*label] != 1;
    let summed = Vec::from_iter((0..extents.len()).filter(is_summed));
    let terms = summed.first().map_or(1, |&label| extents[label]);
    if summed.len() > 1 || terms == 0 {
        return Samples::new();
    }
    let sample = |index: usize| {
        let (mut at, mut rest) = (vec![0; extents.len()], index);
        for &label in output.iter().rev() {
            (at[label], rest) = (rest % extents[label], rest / extents[label]);
        }
        let term = |term: usize| {
            summed.iter().for_each(|&label| at[label] = term);
            factors.each_ref().map(|(elements, shape, labels)| {
                let along =
                    |offset, (&len, &label): (&usize, &usize)| offset * len + at[label] % len;
                elements[shape.iter().zip(*labels).fold(0, along)]
            })
        };
        (index, sum::<T>(&Vec::from_iter((0..terms).map(term))))
    };
    let len: usize = output.iter().map(|&label| extents[label]).product();
    // From the last, which is in an edge tile, by steps that share no factor with a tile's size.
    (0..len).rev().step_by(len * (terms + 20) / BUDGET / 6 * 6 + 1).map(sample).collect()
}

/// What an epilogue makes of those.
pub fn finish<T: Number>(epilogue: &Epilogue<T>, mut samples: Samples) -> Samples {
    let [alpha, beta] = [epilogue.alpha, epilogue.beta].map(T::widen);
    if alpha == Wide::ZERO || samples.is_empty() {
        return Samples::new();
    }
    let add = |value: Wide, factor: f64, other: Wide| {
        Wide::new(
            mul_add::<T>(factor, other.re, value.re),
            mul_add::<T>(factor, other.im, value.im),
        )
    };
    let add_imaginary = |value: Wide, factor: f64, other: Wide| match factor {
        0.0 => value,
        _ => add(value, factor, Wide::new(-other.im, other.re)),
    };
    let [old, factors, bias] = epilogue.elements();
    for (index, value) in &mut samples {
        *value = add_imaginary(T::narrow(*value * alpha.re).widen(), alpha.im, *value);
        if let Some(&old) = old.get(*index) {
            *value = add_imaginary(add(*value, beta.re, old), beta.im, old);
        }
        factors.get(*index).inspect(|factor| *value = T::narrow(*value * factor.re).widen());
        bias.get(*index).inspect(|&bias| *value = T::narrow(*value + bias).widen());
        if epilogue.activation == Activation::Relu && value.re < 0.0 {
            value.re = 0.0;
        }
    }
    samples
}
