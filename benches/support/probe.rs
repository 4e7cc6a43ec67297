//! The machine's peak: nothing but independent fused multiply-adds, on the instruction set in use.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use unsnag::{Executor, Isa};

/// Enough to cover the latency of two pipes, and few enough for sixteen registers.
const CHAINS: usize = 12;
const STEPS: usize = 4096;

/// The f32 flops in one call. In f64 the same time would give half.
pub fn flops(threads: usize) -> f64 {
    let lanes = match Isa::current() {
        Isa::Avx512 => 16,
        Isa::Avx2 => 8,
        _ => 4,
    };
    (2 * lanes * CHAINS * STEPS * threads) as f64
}

/// Threads share the calls, so a slow core does not hold up a fast one.
pub fn run(executor: &impl Executor, calls: usize) {
    let next = AtomicUsize::new(0);
    executor.run(executor.parallelism() - 1, &|| {
        while next.fetch_add(1, Relaxed) < calls * executor.parallelism() {
            match Isa::current() {
                // SAFETY: the instruction set in use is one that the CPU has.
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 => unsafe { avx512() },
                // SAFETY: as above.
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => unsafe { avx2() },
                _ => chains::<4>(),
            }
        }
    });
}

#[inline(always)]
fn chains<const LANES: usize>() {
    let (mut sums, factor) = black_box(([[1.0f32; LANES]; CHAINS], [1e-3f32; LANES]));
    for _ in 0..STEPS {
        for sum in &mut sums {
            for (sum, factor) in sum.iter_mut().zip(factor) {
                *sum = factor.mul_add(factor, *sum);
            }
        }
    }
    black_box(sums);
}

macro_rules! with_intrinsics {
    ($name:ident, $features:literal, $splat:ident, $fma:ident) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        fn $name() {
            use std::arch::x86_64::{$fma, $splat};
            let (mut sums, factor) = black_box(([$splat(1.0); CHAINS], $splat(1e-3)));
            for _ in 0..STEPS {
                for sum in &mut sums {
                    *sum = $fma(factor, factor, *sum);
                }
            }
            black_box(sums);
        }
    };
}
with_intrinsics!(avx512, "avx512f", _mm512_set1_ps, _mm512_fmadd_ps);
with_intrinsics!(avx2, "avx2,fma", _mm256_set1_ps, _mm256_fmadd_ps);
