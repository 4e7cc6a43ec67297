//! What the kernels need from an instruction set.
//!
//! Everything between [`Simd::enter`] and the intrinsics must be `#[inline(always)]`, closures too,
//! or it is compiled without the instruction set.

use super::isa::Isa;
use super::words::Words;
use crate::tensor::Real;

/// The most elements in any vector.
pub const MAX_LANES: usize = 16;

/// Code that is written once and compiled for each instruction set.
pub trait Routine<T: Real> {
    /// # Safety
    /// It must be valid, as the implementing type says.
    unsafe fn run<S: Simd<T>>(&self, simd: S);
}

/// Vectors of `T`. A value of the implementing type proves that the CPU has the instructions.
pub trait Simd<T: Real>: Words {
    type Vector: bytemuck::Pod;
    const ISA: Isa;
    const LANES: usize = Self::ISA.lanes(size_of::<T>());
    const REGISTERS: usize = Self::ISA.registers();

    /// Runs `routine`, compiled with the instruction set.
    ///
    /// # Safety
    /// The CPU must have the instruction set, and the routine must be valid.
    unsafe fn enter<R: Routine<T>>(routine: &R);

    fn splat(self, value: T) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a · b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    /// Returns `vector`, and keeps the compiler from moving its computation past later loads. In an
    /// unrolled loop it would otherwise do all the loads first, and run out of registers.
    #[inline(always)]
    fn pin(self, vector: Self::Vector) -> Self::Vector {
        vector
    }

    /// Cuts both vectors into blocks of `block` lanes, and swaps the odd blocks of `a` with the
    /// even blocks of `b`. `block` is a power of two below `LANES`, and known at compile time.
    fn exchange(self, a: Self::Vector, b: Self::Vector, block: usize) -> [Self::Vector; 2];

    /// For `f32`, and within each 16 bytes: the even lanes of `a` and then of `b`, and the same for the odd.
    fn unzip(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Loads each 16 bytes of a vector from an address of their own.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn load_pieces(self, from: impl Fn(usize) -> *const T) -> Self::Vector {
        // SAFETY: the caller promises 16 bytes, and sets with longer vectors have their own method.
        unsafe { self.load(from(0)) }
    }

    /// # Safety
    /// `LANES` elements must be readable. They need no more than their own alignment.
    unsafe fn load(self, from: *const T) -> Self::Vector;

    /// # Safety
    /// `LANES` elements must be writable.
    unsafe fn store(self, to: *mut T, vector: Self::Vector);

    /// Stores straight to memory, past the caches, if the instruction set can.
    ///
    /// # Safety
    /// As for `store`, at a multiple of the vector's size. Nothing may use the elements before this
    /// thread calls [`fence_streaming_stores`](super::fence_streaming_stores).
    #[inline(always)]
    unsafe fn store_streaming(self, to: *mut T, vector: Self::Vector) {
        // SAFETY: the caller promises a writable vector.
        unsafe { self.store(to, vector) }
    }

    /// Loads `len` lanes, and makes the rest zero.
    ///
    /// # Safety
    /// `len` elements must be readable, and be at most `LANES`.
    #[inline(always)]
    unsafe fn load_first(self, from: *const T, len: usize) -> Self::Vector {
        // SAFETY: the caller promises `len` readable elements, which fit a vector.
        unsafe { if len == Self::LANES { self.load(from) } else { read_first(from, len) } }
    }

    /// Stores `len` lanes.
    ///
    /// # Safety
    /// `len` elements must be writable, and be at most `LANES`.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, len: usize, vector: Self::Vector) {
        // SAFETY: the caller promises `len` writable elements, which fit a vector.
        unsafe {
            if len == Self::LANES { self.store(to, vector) } else { write_first(to, len, vector) }
        }
    }
}

/// It is not inlined, since every size of tile would have many copies.
///
/// # Safety
/// `len` elements must be readable, and fit a `V`.
#[inline(never)]
unsafe fn read_first<T, V: bytemuck::Pod>(from: *const T, len: usize) -> V {
    let mut vector = V::zeroed();
    // SAFETY: the caller promises the elements, and any bits are a vector.
    unsafe { from.copy_to_nonoverlapping((&raw mut vector).cast(), len) };
    vector
}

/// # Safety
/// `len` elements must be writable, and fit a `V`.
#[inline(never)]
unsafe fn write_first<T, V>(to: *mut T, len: usize, vector: V) {
    // SAFETY: the caller promises the elements.
    unsafe { to.copy_from_nonoverlapping((&raw const vector).cast(), len) };
}

/// Returns `index`, and hides how it grows. The compiler would otherwise set up a pointer for each
/// use of it in a loop, which costs more than a short loop takes.
#[inline(always)]
#[allow(unused_mut)]
pub fn opaque(mut index: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags))
    };
    index
}

/// Returns `value`, and keeps what is computed from it inside any loop around this.
#[inline(always)]
#[allow(unused_mut)]
pub fn opaque_anew(mut value: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(nomem, nostack, preserves_flags))
    };
    value
}

#[inline(always)]
pub fn opaque_pointer<T>(pointer: *const T) -> *const T {
    pointer.map_addr(|address| opaque(address as isize) as usize)
}

/// Implements `enter` with these features, which must include those that the token stands for.
#[allow(unused_macros)]
macro_rules! entry {
    ($real:ty, $features:literal, $token:expr) => {
        #[target_feature(enable = $features)]
        unsafe fn enter<R: Routine<$real>>(routine: &R) {
            // SAFETY: the caller promises a valid routine, and the CPU that the token stands for.
            unsafe { routine.run($token) }
        }
    };
}

/// Implements the methods of [`Simd`] that every instruction set has in the same form.
#[allow(unused_macros)]
macro_rules! intrinsics {
    (
        $real:ty, $features:literal, $load:ident, $store:ident;
        $(fn $name:ident($($argument:ident: $type:ty),*) = $body:expr;)*
    ) => {
        $crate::kernels::simd::vector::entry!($real, $features, Self(()));

        #[inline(always)]
        unsafe fn load(self, from: *const $real) -> Self::Vector {
            // SAFETY: the caller promises a readable vector, and this load needs no alignment.
            unsafe { $load(from) }
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut $real, vector: Self::Vector) {
            // SAFETY: the caller promises a writable vector, and this store needs no alignment.
            unsafe { $store(to, vector) }
        }

        $(
            #[inline(always)]
            fn $name(self, $($argument: $type),*) -> Self::Vector {
                // SAFETY: `self` proves that the CPU has the instruction.
                unsafe { $body }
            }
        )*
    };
}

/// Implements [`Simd::pin`].
#[allow(unused_macros)]
macro_rules! pin {
    ($vector:ty, $feature:literal, $class:ident) => {
        #[inline(always)]
        fn pin(self, vector: $vector) -> $vector {
            #[inline]
            #[target_feature(enable = $feature)]
            fn pin(mut vector: $vector) -> $vector {
                // SAFETY: there is no instruction.
                unsafe { std::arch::asm!("/* {0} */", inout($class) vector, options(nostack, preserves_flags)) };
                vector
            }
            // SAFETY: `self` proves that the CPU has the feature.
            unsafe { pin(vector) }
        }
    };
}
#[allow(unused_imports)]
pub(super) use {entry, intrinsics, pin};
