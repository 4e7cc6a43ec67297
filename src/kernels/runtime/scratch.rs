//! What kernels say of their scratch before they run.

use super::arena::{Buffers, PURPOSES, Purpose, borrow, kept_bytes};
use crate::tensor::{Error, Tensor};

/// The memory that a thread needs to work on some kernels. It keeps most of that for the next,
/// unless a [`ScratchSpace`](crate::ScratchSpace) lends it.
///
/// Kernels share it, so join theirs with [`max`](Self::max) and not by adding bytes.
///
/// ```
/// use unsnag::{Matmul, Tensor};
///
/// let (small, large) = (Tensor::<f32>::zeros(&[8, 8])?, Tensor::<f32>::zeros(&[900, 900])?);
/// let [small, large] = [small, large].map(|it| Matmul::new(&it, &it).scratch(it.layout()));
/// assert!(small?.max(large?).bytes() < 4 << 20);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch([usize; PURPOSES.len() + 1]);

impl Scratch {
    pub(crate) fn of(purpose: Purpose, bytes: usize) -> Self {
        let mut scratch = Self::default();
        scratch.0[purpose as usize] = kept_bytes(bytes);
        scratch
    }

    /// What a call holds on the heap, beside an arena for each purpose.
    pub(crate) fn of_lists(bytes: usize) -> Self {
        Self([0, 0, 0, 0, 0, bytes])
    }

    /// Makes sure that this thread has it.
    pub(crate) fn reserve(self) -> Result<(), Error> {
        let mut needed = PURPOSES.into_iter().zip(self.0).filter(|it| it.1 > 0);
        needed.try_for_each(|(purpose, bytes)| borrow(purpose, bytes).map(drop))
    }

    pub(crate) fn allocate(self) -> Result<Buffers, Error> {
        let mut buffers = Buffers(Default::default());
        for (buffer, bytes) in buffers.0.iter_mut().zip(self.0).filter(|it| it.1 > 0) {
            buffer.set(Some(Tensor::zeros(&[bytes / size_of::<f64>()])?));
        }
        Ok(buffers)
    }

    /// What [`with_floats`](Self::with_floats) takes.
    pub fn of_floats(len: usize) -> Self {
        let mut scratch = Self::default();
        scratch.0[Purpose::Caller as usize] = len.div_ceil(2).saturating_mul(size_of::<f64>());
        scratch
    }

    /// Lends `len` numbers of this thread's scratch to a kernel of your own, which may call ours. They start
    /// at a cache line, and hold leftovers.
    ///
    /// # Errors
    /// If the memory cannot be had.
    ///
    /// ```
    /// assert_eq!(unsnag::Scratch::with_floats(99, |floats| floats.len())?, 99);
    /// # Ok::<(), unsnag::Error>(())
    /// ```
    pub fn with_floats<R>(len: usize, body: impl FnOnce(&mut [f32]) -> R) -> Result<R, Error> {
        let mut buffer = borrow(Purpose::Caller, Self::of_floats(len).bytes())?;
        Ok(body(&mut bytemuck::cast_slice_mut(buffer.as_mut_slice())[..len]))
    }

    /// For the kernels of both.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|part| self.0[part].max(other.0[part])))
    }

    /// Its size.
    pub fn bytes(self) -> usize {
        self.0.into_iter().fold(0, usize::saturating_add)
    }
}
