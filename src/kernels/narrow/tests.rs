//! Kernels that no product of this CPU may use. Those for AMX run on its model, with this CPU's vectors.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::first_use::is_right;
use super::{IntegerMatmul, PackedIntegers};
use crate::kernels::gemm::coded::{Arithmetic, Chains, Dotted, Exact, InAmx, Kernel};
use crate::kernels::simd::amx::model::Model;
use crate::kernels::simd::dots::Dot;
use crate::kernels::simd::{Isa, Routine, Simd, with_current};
use crate::{CurrentPool, Tensor};

/// It has the cells of a real instruction, and adds nothing.
struct Idle<S, const TERMS: usize>(PhantomData<S>);

impl<S: Simd<f32> + 'static, const TERMS: usize> Dot for Idle<S, TERMS> {
    const ISA: Isa = S::ISA;
    const TERMS: usize = TERMS;

    unsafe fn enter<R: Routine<f32>>(routine: &R) {
        // SAFETY: the caller promises the CPU and a valid routine.
        unsafe { S::enter(routine) }
    }

    unsafe fn add<V: Pod>(sums: V, _: V, _: V) -> V {
        sums
    }
}

/// For integers and for bf16, and one that is wrong.
fn kernels<S: Simd<f32> + 'static>() -> [Arithmetic; 3] {
    [
        Arithmetic::Integers(
            const { &Kernel::of::<InAmx<Model, Exact<Dotted<Idle<S, 4>, 8>>>>("") },
        ),
        Arithmetic::Bf16(const { &Kernel::of::<InAmx<Model, Chains<Dotted<Idle<S, 2>, 16>>>>("") }),
        Arithmetic::Integers(const { &Kernel::of::<Exact<Dotted<Idle<S, 4>, 8>>>("") }),
    ]
}

#[test]
fn amx_kernels_are_right_on_the_model() {
    let [integers, bf16, _] = with_current!(kernels::<; f32>());
    let mut random = fastrand::Rng::with_seed(1);
    for rows in (1..=35).chain([64, 97, 200]) {
        let shape =
            [rows, random.usize(1..if rows % 8 == 1 { 3000 } else { 200 }), random.usize(1..100)];
        assert!(is_right(integers, shape).unwrap(), "integers, {shape:?}");
        assert!(is_right(bf16, shape).unwrap(), "bf16, {shape:?}");
    }
}

#[test]
fn amx_kernel_is_exact_at_the_extremes_and_with_zero_points() {
    let ([integers, ..], terms) = (with_current!(kernels::<; f32>()), 33_025);
    let b = Tensor::from_fn(&[terms, 2], |at| [255, 0][at % 2]).unwrap();
    let packed = PackedIntegers::with_arithmetic(integers, &b.view(), &[0, 255], 0).unwrap();
    let a = Tensor::from_fn(&[2, terms], |at| [255u8, 0][at / terms]).unwrap();
    let mut sums = Tensor::zeros(&[2, 2]).unwrap();
    IntegerMatmul::new(&a, &packed).zero_points(&[0, 255]).run(&CurrentPool, &mut sums).unwrap();
    assert_eq!(sums.as_slice(), [1, -1, -1, 1].map(|sign| sign * 255 * 255 * 33_025));
}

#[test]
fn first_use_finds_a_wrong_kernel() {
    let [.., wrong] = with_current!(kernels::<; f32>());
    assert!(!is_right(wrong, [33, 96, 65]).unwrap());
}

/// Products use it only on AMD's CPUs, but Intel's can check it too.
#[cfg(target_arch = "x86_64")]
#[test]
fn avx512_bf16_kernel_is_right_wherever_it_can_run() {
    let kernel =
        const { &Kernel::of::<Chains<Dotted<crate::kernels::simd::dots::x86::Bf16s512, 16>>>("") };
    if Isa::current() == Isa::Avx512 && is_x86_feature_detected!("avx512bf16") {
        for shape in [[1, 7, 70], [2, 600, 5], [13, 301, 130]] {
            assert!(is_right(Arithmetic::Bf16(kernel), shape).unwrap(), "{shape:?}");
        }
    }
}
