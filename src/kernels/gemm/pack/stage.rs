//! Summing a box of C in dense scratch, where its own layout does not suit the factors.

use crate::kernels::axes::{A, C};
use crate::kernels::copy::Permute;
use crate::kernels::simd::SimdReal;
use crate::tensor::Error;

/// The copy from the stage to its place in C. It is valid if that copy is, both ways.
pub struct Stage<'a, T>(pub Permute<'a, T>);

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
        if reads_c {
            let mut axes = self.0.axes.clone();
            axes.swap(A, C);
            axes.arrange(C);
            // SAFETY: the caller promises that the copy is valid this way too, from an initialised C.
            unsafe { Permute::new(self.0.to, self.0.from.cast_mut(), &axes).run() }
        }
        // SAFETY: the caller promises a valid copy, and `sum` has written all of the stage.
        sum().map(|()| unsafe { self.0.run() })
    }
}
