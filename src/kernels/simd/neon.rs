//! NEON: 32 registers of 16 bytes.

use std::arch::aarch64::*;

use super::isa::Isa;
use super::vector::{Routine, Simd, intrinsics};
use super::words::words;

#[derive(Clone, Copy)]
pub struct Neon(pub(super) ());

impl Neon {
    #[inline(always)]
    fn exchange_f64(self, a: float64x2_t, b: float64x2_t, _block: usize) -> [float64x2_t; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { [vtrn1q_f64(a, b), vtrn2q_f64(a, b)] }
    }

    #[inline(always)]
    fn exchange_f32(self, a: float32x4_t, b: float32x4_t, block: usize) -> [float32x4_t; 2] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            if block == 1 {
                return [vtrn1q_f32(a, b), vtrn2q_f32(a, b)];
            }
            let [a, b] = self.exchange_f64(vreinterpretq_f64_f32(a), vreinterpretq_f64_f32(b), 1);
            [vreinterpretq_f32_f64(a), vreinterpretq_f32_f64(b)]
        }
    }
}

macro_rules! vectors {
    (
        $real:ty, $vector:ty,
        $splat:ident $add:ident $mul:ident $fma:ident $exchange:ident
        $load:ident $store:ident $even:ident $odd:ident
    ) => {
        impl Simd<$real> for Neon {
            type Vector = $vector;
            const ISA: Isa = Isa::Neon;

            intrinsics! {
                $real, "neon", $load, $store;
                fn splat(value: $real) = $splat(value);
                fn add(a: $vector, b: $vector) = $add(a, b);
                fn mul(a: $vector, b: $vector) = $mul(a, b);
                fn mul_add(a: $vector, b: $vector, c: $vector) = $fma(c, a, b);
            }

            #[inline(always)]
            fn exchange(self, a: $vector, b: $vector, block: usize) -> [$vector; 2] {
                self.$exchange(a, b, block)
            }

            #[inline(always)]
            fn unzip(self, a: $vector, b: $vector) -> [$vector; 2] {
                // SAFETY: `self` proves that the CPU has the instructions.
                unsafe { [$even(a, b), $odd(a, b)] }
            }
        }
    };
}

vectors!(
    f32, float32x4_t,
    vdupq_n_f32 vaddq_f32 vmulq_f32 vfmaq_f32 exchange_f32 vld1q_f32 vst1q_f32 vuzp1q_f32 vuzp2q_f32
);
vectors!(
    f64, float64x2_t,
    vdupq_n_f64 vaddq_f64 vmulq_f64 vfmaq_f64 exchange_f64 vld1q_f64 vst1q_f64 vuzp1q_f64 vuzp2q_f64
);

words! {
    Neon, uint32x4_t, 4;
    fn splat_word(word: u32) = vdupq_n_u32(word);
    fn and(a: uint32x4_t, b: uint32x4_t) = vandq_u32(a, b);
    fn shift_left(words: uint32x4_t, bits: i32) = vshlq_u32(words, vdupq_n_s32(bits));
    fn shift_right(words: uint32x4_t, bits: i32) = vshlq_u32(words, vdupq_n_s32(-bits));
    fn add_words(a: uint32x4_t, b: uint32x4_t) = vaddq_u32(a, b);
    fn mul_words(a: uint32x4_t, b: uint32x4_t) = vmulq_u32(a, b);
    fn to_floats(words: uint32x4_t) = vcvtq_f32_s32(vreinterpretq_s32_u32(words));
    fn widen_f16(words: uint32x4_t) = fcvtl(vmovn_u32(words));
    load load_bytes(bytes: u8) = vmovl_u16(vget_low_u16(vmovl_u8(bytemuck::cast([bytes; 2]))));
    load load_shorts(shorts: u16) = vmovl_u16(bytemuck::cast(shorts));
    load load_f16(halves: half::f16) = fcvtl(bytemuck::cast(halves));
}

/// Its intrinsic is newer than our oldest Rust.
#[inline(always)]
fn fcvtl(halves: uint16x4_t) -> uint32x4_t {
    let floats;
    // SAFETY: it uses only these registers, and every 64-bit Arm CPU with NEON has it.
    unsafe {
        std::arch::asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack))
    };
    floats
}
