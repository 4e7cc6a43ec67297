//! Memory for packed blocks and tables: on the stack if it is small, and kept by the thread if not.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::DerefMut;

use scopeguard::guard;

use crate::kernels::simd::CACHE_LINE;
use crate::tensor::{Error, Tensor};

const ON_STACK: usize = 16 << 10;

/// One of each may be in use at a time.
#[derive(Clone, Copy)]
pub enum Purpose {
    Blocks,
    Stage,
    Patch,
    Parts,
    /// For [`Scratch::with_floats`](crate::Scratch::with_floats).
    Caller,
}

pub const PURPOSES: [Purpose; 5] =
    [Purpose::Blocks, Purpose::Stage, Purpose::Patch, Purpose::Parts, Purpose::Caller];

thread_local! {
    /// A buffer is taken out while it is in use, so a kernel that an executor nests gets another.
    static KEPT: [Cell<Option<Tensor<f64>>>; PURPOSES.len()] = const { [const { Cell::new(None) }; PURPOSES.len()] };
}

/// A buffer for each purpose, which a thread can use in place of its own.
pub struct Buffers(pub(super) [Cell<Option<Tensor<f64>>>; PURPOSES.len()]);

impl Buffers {
    pub fn swap_with_threads(&mut self) {
        _ = KEPT.try_with(|kept| kept.iter().zip(&self.0).for_each(|(kept, own)| kept.swap(own)));
    }
}

/// What a thread keeps once it has had an arena of `bytes`.
pub fn kept_bytes(bytes: usize) -> usize {
    if bytes > ON_STACK { capacity(bytes) } else { 0 }
}

/// A power of two, so that a thread grows its buffer only a few times, with a line for alignment.
fn capacity(bytes: usize) -> usize {
    bytes.checked_next_power_of_two().map_or(usize::MAX, |bytes| bytes + CACHE_LINE)
}

/// Hands out pieces of a buffer. One with no buffer only adds up what was asked for.
pub struct Arena<'a> {
    /// Starts at a cache line.
    free: Option<&'a mut [MaybeUninit<u8>]>,
    used: usize,
}

impl<'a> Arena<'a> {
    /// An arena of up to so many bytes cannot fail.
    pub const ON_STACK: usize = ON_STACK;

    #[inline]
    pub fn counting() -> Self {
        Self { free: None, used: 0 }
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.used
    }

    /// Room for `len` values, aligned to a cache line; or nothing, if this arena only counts.
    #[inline]
    pub fn take<T>(&mut self, len: usize) -> &'a mut [MaybeUninit<T>] {
        let bytes =
            len.saturating_mul(size_of::<T>()).div_ceil(CACHE_LINE).saturating_mul(CACHE_LINE);
        self.used = self.used.saturating_add(bytes);
        let Some(free) = &mut self.free else { return &mut [] };
        let piece = free.split_off_mut(..bytes).expect("the arena is as large as was counted");
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        // SAFETY: the piece is aligned, long enough, and ours alone.
        unsafe { std::slice::from_raw_parts_mut(piece.as_mut_ptr().cast(), len) }
    }

    /// The same, for routines that take a pointer.
    #[inline]
    pub fn take_elements<T: 'a>(&mut self, len: usize) -> *mut T {
        self.take::<T>(len).as_mut_ptr().cast()
    }

    /// Lends an arena of `bytes` to `body`.
    #[inline]
    pub fn with<R>(
        purpose: Purpose,
        bytes: usize,
        body: impl FnOnce(Arena<'_>) -> R,
    ) -> Result<R, Error> {
        let bytes = bytes.checked_next_multiple_of(CACHE_LINE).unwrap_or(bytes);
        let mut small = MaybeUninit::<[u8; ON_STACK + CACHE_LINE]>::uninit();
        let mut large = (bytes > ON_STACK).then(|| borrow(purpose, capacity(bytes))).transpose()?;
        let start: *mut MaybeUninit<u8> = match &mut large {
            Some(buffer) => buffer.as_mut_slice().as_mut_ptr().cast(),
            None => small.as_mut_ptr().cast(),
        };
        let padding = start.addr().wrapping_neg() % CACHE_LINE;
        // SAFETY: either buffer has a cache line to spare, and is ours until we return. Nothing
        // ever reads the tensor as numbers.
        let free = unsafe { std::slice::from_raw_parts_mut(start.add(padding), bytes) };
        Ok(body(Arena { free: Some(free), used: 0 }))
    }
}

/// The thread gets the buffer back when the result is dropped.
pub fn borrow(
    purpose: Purpose,
    bytes: usize,
) -> Result<impl DerefMut<Target = Tensor<f64>>, Error> {
    // A thread that is exiting has no store, and allocates each time.
    let kept = KEPT.try_with(|kept| kept[purpose as usize].take()).ok().flatten();
    let buffer = match kept.filter(|buffer| size_of_val(buffer.as_slice()) >= bytes) {
        Some(buffer) => buffer,
        None => Tensor::zeros(&[bytes / size_of::<f64>()])?,
    };
    Ok(guard(buffer, move |it| _ = KEPT.try_with(|kept| kept[purpose as usize].set(Some(it)))))
}
