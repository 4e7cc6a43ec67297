//! Which kernel reads each code on this CPU.

use crate::kernels::gemm::ukernel::coded::{
    Chains, Dequantized, Dotted, Exact, Kernel, Paired, Scaled, Widened,
};
#[cfg(target_arch = "aarch64")]
use crate::kernels::simd::dots::arm;
use crate::kernels::simd::dots::{Dot, PortableDot};
use crate::kernels::simd::{self, Extension, Load, Simd, Target, with_current};
#[cfg(target_arch = "x86_64")]
use crate::kernels::{gemm::ukernel::coded::InAmx, simd::amx::Hardware, simd::dots::x86};

/// A kernel, and how it takes the rows of A.
#[derive(Clone, Copy)]
pub enum Arithmetic {
    F32(&'static Kernel),
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Bf16(&'static Kernel),
    /// Quantised to 8 bits by block.
    Blocks(&'static Kernel),
    /// They are 8-bit integers already.
    Integers(&'static Kernel),
}

impl Arithmetic {
    pub fn kernel(self) -> &'static Kernel {
        let (Self::F32(kernel)
        | Self::Bf16(kernel)
        | Self::Blocks(kernel)
        | Self::Integers(kernel)) = self;
        kernel
    }
}

/// For floats of type `E`.
pub fn widening<E: Load<f32>>() -> Arithmetic {
    fn of<E: Load<f32>, S: Simd<f32> + 'static>() -> &'static Kernel {
        const { &Kernel::of::<Chains<Widened<S, E>>>("halves") }
    }
    Arithmetic::F32(with_current!(of::<E; f32>()))
}

/// For bf16, where every piece starts at an even term.
pub fn widening_pairs() -> Arithmetic {
    fn of<S: Simd<f32> + 'static>() -> &'static Kernel {
        const { &Kernel::of::<Chains<Paired<S>>>("pairs of bf16") }
    }
    Arithmetic::F32(with_current!(of::<; f32>()))
}

/// For blocks of 4 or 8 bits, and rows of `f32`.
pub fn dequantizing(bits: usize) -> Arithmetic {
    fn of<S: Simd<f32> + 'static>(bits: usize) -> &'static Kernel {
        match bits {
            4 => const { &Kernel::of::<Chains<Dequantized<S, 4>>>("4-bit blocks") },
            _ => const { &Kernel::of::<Chains<Dequantized<S, 8>>>("8-bit blocks") },
        }
    }
    Arithmetic::F32(with_current!(of::<; f32>(bits)))
}

/// The kernels for one instruction that multiplies integers.
pub struct Dots {
    exact: Kernel,
    /// A quicker one for terms of B up to [`SMALL_BYTE`](Self::SMALL_BYTE).
    exact_if_small: Option<Kernel>,
    /// For 4 bits and for 8.
    scaled: [Kernel; 2],
}

impl Dots {
    pub const SMALL_BYTE: u8 = 128;

    #[cfg(target_arch = "x86_64")]
    const fn with_small<Small: Dot>(self) -> Self {
        Self {
            exact_if_small: Some(Kernel::of::<Exact<Dotted<Small, 8>>>("7-bit integers")),
            ..self
        }
    }

    const fn of<Nibbles: Dot, Bytes: Dot>() -> Self {
        Self {
            exact: Kernel::of::<Exact<Dotted<Bytes, 8>>>("8-bit integers"),
            exact_if_small: None,
            scaled: [
                Kernel::of::<Scaled<Dotted<Nibbles, 4>>>("4-bit blocks by 8-bit blocks"),
                Kernel::of::<Scaled<Dotted<Bytes, 8>>>("8-bit blocks by 8-bit blocks"),
            ],
        }
    }

    /// Those of the current target, with this extension. AMX needs the system's permission, which this asks for.
    pub fn new(extension: Extension) -> &'static Self {
        match (simd::current().0, extension) {
            #[cfg(target_arch = "x86_64")]
            (Target::Avx512, Extension::Amx) if Hardware::ask_permission() => {
                const {
                    let exact = Kernel::of::<InAmx<Hardware, Exact<Dotted<x86::Bytes512, 8>>>>(
                        "8-bit integers in AMX",
                    );
                    &Self { exact, ..Self::of::<x86::Bytes512, x86::Bytes512>() }
                }
            }
            #[cfg(target_arch = "x86_64")]
            (Target::Avx512, Extension::Dots | Extension::Amx) => {
                const { &Self::of::<x86::Bytes512, x86::Bytes512>() }
            }
            #[cfg(target_arch = "x86_64")]
            (Target::Avx512, Extension::None) => {
                const {
                    &Self::of::<x86::Nibbles512, x86::Shorts512>()
                        .with_small::<x86::SmallBytes512>()
                }
            }
            #[cfg(target_arch = "x86_64")]
            (Target::Avx2, Extension::Dots | Extension::Amx) => {
                const { &Self::of::<x86::Bytes256, x86::Bytes256>() }
            }
            #[cfg(target_arch = "x86_64")]
            (Target::Avx2, Extension::None) => {
                const {
                    &Self::of::<x86::Nibbles256, x86::Shorts256>()
                        .with_small::<x86::SmallBytes256>()
                }
            }
            #[cfg(target_arch = "aarch64")]
            (Target::Neon, Extension::Dots) => {
                const { &Self::of::<arm::Bytes128, arm::Bytes128>() }
            }
            #[cfg(target_arch = "aarch64")]
            (Target::Neon, Extension::None) => {
                const { &Self::of::<arm::Shorts128, arm::Shorts128>() }
            }
            (Target::Portable, _) => const { &Self::of::<PortableDot, PortableDot>() },
        }
    }

    pub fn exact(&'static self) -> Arithmetic {
        Arithmetic::Integers(&self.exact)
    }

    pub fn exact_if_small(&'static self) -> Option<Arithmetic> {
        self.exact_if_small.as_ref().map(Arithmetic::Integers)
    }

    /// For blocks of 4 or 8 bits.
    pub fn scaled(&'static self, bits: usize) -> Arithmetic {
        Arithmetic::Blocks(&self.scaled[bits / 8])
    }
}

/// There is none if widening is as fast.
pub fn bf16_arithmetic() -> Option<Arithmetic> {
    #[cfg(target_arch = "x86_64")]
    if simd::current().0 == Target::Avx512 {
        type Pairs = Chains<Dotted<x86::Bf16s512, 16>>;
        if simd::extension() == Extension::Amx && Hardware::ask_permission() {
            return Some(Arithmetic::Bf16(
                const { &Kernel::of::<InAmx<Hardware, Pairs>>("bf16 in AMX") },
            ));
        }
        if simd::has_fast_bf16() {
            return Some(Arithmetic::Bf16(const { &Kernel::of::<Pairs>("bf16 arithmetic") }));
        }
    }
    None
}
