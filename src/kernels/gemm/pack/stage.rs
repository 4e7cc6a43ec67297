//! Summing a part of C in dense scratch, where its own layout does not suit vectors.

use super::transfer::Transfer;
use crate::kernels::axes::{A, C};
use crate::kernels::copy::Permute;
use crate::kernels::simd::SimdReal;
use crate::tensor::Error;

/// The copy from the stage to its place in C. It is valid if that copy is, both ways.
pub enum Stage<'a, T> {
    /// There is none, since the sums go straight to C.
    None,
    /// Some rows and columns.
    Block(Transfer<'a, T>),
    /// A box of C's axes.
    Box(Permute<'a, T>),
}

impl<T: SimdReal> Stage<'_, T> {
    /// Fills the stage from C if β reads it, lets `sum` write all of it, and copies it to C.
    ///
    /// # Safety
    /// It must be valid, and no other thread may use its place. `sum` may read the stage only if
    /// `reads_c`, and then C must be initialised.
    #[inline]
    pub unsafe fn around(
        &self,
        reads_c: bool,
        sum: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            // SAFETY: the caller promises a valid transfer from an initialised C.
            Self::Block(transfer) if reads_c => unsafe { transfer.gather() },
            &Self::Box(Permute { from, to, axes, .. }) if reads_c => {
                let mut axes = axes.clone();
                axes.swap(A, C);
                axes.arrange(C);
                // SAFETY: the caller promises that the copy is valid this way too, from an initialised C.
                unsafe { Permute::new(to, from.cast_mut(), &axes).run() }
            }
            _ => {}
        }
        sum()?;
        // SAFETY: the caller promises a valid copy, and `sum` has written all of the stage.
        unsafe {
            match self {
                Self::None => {}
                Self::Block(transfer) => transfer.scatter(),
                Self::Box(copy) => copy.run(),
            }
        }
        Ok(())
    }
}
