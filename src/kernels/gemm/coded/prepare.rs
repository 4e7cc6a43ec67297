//! Writing one pass of a row of A as a kernel reads it: whole words of terms, padded with zeros, and then any
//! header. These are plain loops, which the compiler turns into vectors.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice::from_raw_parts_mut;

use half::bf16;

use crate::kernels::gemm::order::BLOCK;
use crate::kernels::pieces::fill;
use crate::kernels::simd::{self, Routine, Simd};

/// Every block is a multiple of this.
const CHUNK: usize = 16;

/// A signed term, as wide as its slot in a word.
trait Slot: Copy + Default + From<i8> + 'static {}
impl Slot for i8 {}
impl Slot for i16 {}

/// Runs a closure, which must be `#[inline(always)]`, with the instruction set in use.
fn vectorized(body: impl Fn()) {
    struct Plain<F>(F);
    impl<F: Fn()> Routine<f32> for Plain<F> {
        #[inline(always)]
        unsafe fn run<S: Simd<f32>>(&self, _: S) {
            self.0()
        }
    }
    // SAFETY: a safe closure is a valid routine.
    unsafe { simd::enter::<f32>(&Plain(body)) }
}

/// # Safety
/// `to` must be aligned and have room for so many, which nothing else uses during `'a`.
#[inline(always)]
unsafe fn room<'a, T>(to: *mut u8, len: usize) -> &'a mut [MaybeUninit<T>] {
    // SAFETY: the caller promises all that.
    unsafe { from_raw_parts_mut(to.cast(), len) }
}

/// # Safety
/// `to` must be aligned, and have room for the padded terms.
pub unsafe fn copy(from: &[f32], padded: usize, to: *mut u8) {
    // SAFETY: the caller promises the room.
    let (terms, padding) = unsafe { room::<f32>(to, padded) }.split_at_mut(from.len());
    fill(terms, from.iter().copied());
    padding.fill(MaybeUninit::new(0.0));
}

/// # Safety
/// `to` must be aligned, and have room for the padded terms as bf16.
pub unsafe fn round(from: &[f32], padded: usize, to: *mut u8) {
    vectorized(
        #[inline(always)]
        || {
            // SAFETY: the caller promises the room.
            let (terms, padding) = unsafe { room(to, padded) }.split_at_mut(from.len());
            for (term, &value) in terms.iter_mut().zip(from) {
                term.write(bf16::from_f32(value));
            }
            padding.fill(MaybeUninit::new(bf16::ZERO));
        },
    );
}

/// Quantises each block to 8 bits. Its scale and the sum of its terms follow all the terms.
///
/// # Safety
/// `to` must be aligned, and have room for whole blocks with so many terms in a word, and for their headers.
pub unsafe fn quantize(from: &[f32], block: usize, slots: usize, to: *mut u8) {
    // SAFETY: the caller promises the room for such slots.
    unsafe {
        match slots {
            2 => simd::enter(&Quantizing::<i16> { from, block, to, slot: PhantomData }),
            _ => simd::enter(&Quantizing::<i8> { from, block, to, slot: PhantomData }),
        }
    }
}

struct Quantizing<'a, T> {
    from: &'a [f32],
    block: usize,
    to: *mut u8,
    slot: PhantomData<T>,
}

impl<T: Slot> Routine<f32> for Quantizing<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd<f32>>(&self, _: S) {
        let Self { from, block, to, .. } = *self;
        let blocks = from.len().div_ceil(block);
        // SAFETY: the caller promises room for the terms, and for the headers after them.
        let (terms, headers) = unsafe {
            (room::<T>(to, blocks * block), room(to.add(blocks * block * size_of::<T>()), blocks))
        };
        for ((mut values, terms), header) in
            from.chunks(block).zip(terms.chunks_mut(block)).zip(headers)
        {
            let mut padded;
            if values.len() < block {
                padded = [0.0; BLOCK];
                padded[..values.len()].copy_from_slice(values);
                values = &padded[..block];
            }
            // The same call several times, so that short blocks have constant sizes.
            header.write(match block {
                CHUNK => quantize_block(&values[..CHUNK], terms),
                32 => quantize_block(&values[..32], terms),
                _ => quantize_block(values, terms),
            });
        }
    }
}

/// Returns the scale, and the sum of the terms.
#[inline(always)]
fn quantize_block<T: Slot>(values: &[f32], terms: &mut [MaybeUninit<T>]) -> [f32; 2] {
    /// Adding it leaves a small number rounded to the nearest even, in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // As bits, a NaN is larger than any number.
    let largest = f32::from_bits(values.iter().fold(0, |most, it| most.max(it.abs().to_bits())));
    let scale =
        if largest.is_finite() { (largest / 127.0).max(f32::MIN_POSITIVE) } else { f32::NAN };
    let (inverse, mut sum) = (1.0 / scale, 0);
    for (term, value) in terms[..values.len()].iter_mut().zip(values) {
        let rounded = (value * inverse + ROUNDER).to_bits() as i8;
        term.write(rounded.into());
        sum += i32::from(rounded);
    }
    [scale, sum as f32]
}

/// Bytes that are signed once they are flipped by `flip`.
#[derive(Clone, Copy)]
pub struct Bytes {
    pub first: *const u8,
    pub step: isize,
    pub len: usize,
    pub flip: u8,
}

impl Bytes {
    /// Writes the terms, and then their sum and the rest of the header.
    ///
    /// # Safety
    /// The bytes must be readable. `to` must be aligned, and have room for the padded terms with so many in a
    /// word, and for the header.
    pub unsafe fn prepare(
        &self,
        padded: usize,
        slots: usize,
        [zero, scale]: [u32; 2],
        to: *mut u8,
    ) {
        vectorized(
            #[inline(always)]
            || {
                // SAFETY: the caller promises the bytes and the room.
                unsafe {
                    let sum = match slots {
                        2 => self.write::<i16>(room(to, padded)),
                        _ => self.write::<i8>(room(to, padded)),
                    };
                    to.cast::<u32>()
                        .add(padded / slots)
                        .cast::<[u32; 3]>()
                        .write([sum as u32, zero, scale]);
                }
            },
        );
    }

    /// # Safety
    /// The bytes must be readable.
    #[inline(always)]
    unsafe fn write<T: Slot>(&self, room: &mut [MaybeUninit<T>]) -> i32 {
        let (Self { first, flip, .. }, (terms, padding), mut sum) =
            (*self, room.split_at_mut(self.len), 0);
        macro_rules! with_step {
            ($step:expr) => {
                for (index, term) in terms.iter_mut().enumerate() {
                    let at = first.wrapping_offset(index as isize * $step);
                    // SAFETY: the caller promises these bytes.
                    let signed = (unsafe { *at } ^ flip) as i8;
                    term.write(signed.into());
                    sum += i32::from(signed);
                }
            };
        }
        if self.step == 1 {
            with_step!(1)
        } else {
            with_step!(self.step)
        }
        padding.fill(MaybeUninit::new(T::default()));
        sum
    }
}
