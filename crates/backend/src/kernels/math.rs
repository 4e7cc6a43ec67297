//! Loops in plain arithmetic, which the compiler turns into vectors. None here uses a fused multiply-add, so the
//! bits are the same in every lane and on every instruction set. Functions come from [`unsnag::math`] and the
//! `libm` crate, since the systems' libraries differ from each other.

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
    #[target_feature(enable = "avx2,fma")]
    fn avx2<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    match Isa::current() {
        // SAFETY: `Isa::current` gives AVX-512 only if it has detected it.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { avx512(body) },
        // SAFETY: `Isa::current` gives AVX2 only if it has detected it, and FMA.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { avx2(body) },
        _ => body(),
    }
}

/// Joins a function of the elements in each lane. Neutral ones at the end change nothing.
#[inline(always)]
fn fold_lanes(
    elements: &[f32],
    neutral: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> [f32; LANES] {
    let (mut lanes, (vectors, rest)) = ([neutral; LANES], elements.as_chunks::<LANES>());
    for vector in vectors {
        for (lane, &element) in lanes.iter_mut().zip(vector) {
            *lane = join(*lane, term(element));
        }
    }
    for (lane, &element) in lanes.iter_mut().zip(rest) {
        *lane = join(*lane, term(element));
    }
    lanes
}

/// Joins the elements of each lane, and then the lanes in turn.
#[inline(always)]
pub fn fold(elements: &[f32], neutral: f32, join: impl Fn(f32, f32) -> f32 + Copy) -> f32 {
    fold_lanes(elements, neutral, |x| x, join).into_iter().fold(neutral, join)
}

/// Joins lanes in pairs, which is quicker than in turn.
#[inline(always)]
fn join_lanes(mut lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// Joins a function of the elements in each lane, and then the lanes in pairs.
#[inline(always)]
pub fn fold_pairwise(
    elements: &[f32],
    neutral: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32 + Copy,
) -> f32 {
    join_lanes(fold_lanes(elements, neutral, term, join), join)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_at_the_end_leave_a_sum_alone() {
        let mut terms = [0.0; 100];
        for len in 1..50 {
            terms[len - 1] = 1.0 / len as f32;
            assert_eq!(fold(&terms[..len], 0.0, |a, b| a + b), fold(&terms, 0.0, |a, b| a + b));
        }
    }
}
