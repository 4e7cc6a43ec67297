//! The three kinds of convolution, each as parts that are forward ones or plain products.

use super::geometry::PerAxis;
use super::packed::Packing;
use super::parts::{self, Take};
use super::windows::Windows;
use super::{gradient, transposed};
use crate::Executor;
use crate::kernels::runtime::Scratch;
use crate::kernels::simd::SimdReal;
use crate::tensor::Error;

#[derive(Clone, Debug)]
pub enum Kind<'a> {
    Forward(Option<&'a Packing>),
    Transposed,
    /// With the filter's extents in space.
    FilterGradient(PerAxis<usize>),
}

impl<'a> Kind<'a> {
    pub fn packing(&self) -> Option<&'a Packing> {
        if let Self::Forward(packing) = *self { packing } else { None }
    }

    fn for_each_part<T: SimdReal>(
        &self,
        windows: &Windows<T>,
        take: Take<'_, T>,
    ) -> Result<(), Error> {
        match self {
            Self::Forward(_) => parts::for_each(windows, take),
            Self::Transposed => transposed::for_each_phase(windows, take),
            Self::FilterGradient(size) => gradient::for_each_region(windows, size.len(), take),
        }
    }
}

/// # Safety
/// The windows must be valid, and of a convolution of this kind.
pub unsafe fn run<T: SimdReal>(
    kind: &Kind<'_>,
    windows: &Windows<T>,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let memo = kind.packing().map(|packing| &packing.memo);
    // SAFETY: the caller promises valid windows, and the memo is that of their filter.
    kind.for_each_part(windows, &mut |part| unsafe { part.run(memo, executor) })
}

pub fn scratch<T: SimdReal>(kind: &Kind<'_>, windows: &Windows<T>) -> Result<Scratch, Error> {
    let mut most = Scratch::default();
    kind.for_each_part(windows, &mut |part| {
        most = most.max(part.scratch());
        Ok(())
    })?;
    Ok(most)
}
