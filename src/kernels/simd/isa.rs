//! The instruction sets by name, and the sizes of their registers.

use std::fmt;

/// An instruction set that the kernels can use. Results have the same bits on all but `Portable`.
///
/// ```
/// println!("the kernels use {}", unsnag::Isa::current());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Any CPU. It rounds each product before it adds it, so its last bits differ from the others'.
    Portable,
    /// 64-bit Arm.
    Neon,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512 F and BW.
    Avx512,
}

impl Isa {
    /// How many numbers of this size a vector holds. The size is a power of two.
    #[inline]
    pub(crate) const fn lanes(self, real_bytes: usize) -> usize {
        match self {
            Self::Portable | Self::Neon => 16 >> real_bytes.trailing_zeros(),
            Self::Avx2 => 32 >> real_bytes.trailing_zeros(),
            Self::Avx512 => 64 >> real_bytes.trailing_zeros(),
        }
    }

    #[inline]
    pub(crate) const fn registers(self) -> usize {
        match self {
            Self::Portable | Self::Avx2 => 16,
            Self::Neon | Self::Avx512 => 32,
        }
    }
}

/// The name that `UNSNAG_ISA` takes.
impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        })
    }
}
