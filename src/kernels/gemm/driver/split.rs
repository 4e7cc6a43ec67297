//! Sums the parts of a long sum into scratch, and then adds them up.

use crate::kernels::gemm::operands::Operands;
use crate::kernels::gemm::plan::{Route, Split};
use crate::kernels::gemm::ukernel::Epilogue;
use crate::kernels::runtime::{Arena, Dispatcher, Purpose};
use crate::kernels::simd::SimdReal;
use crate::tensor::Error;

/// # Safety
/// As for [`follow`](super::follow).
#[cold]
pub unsafe fn run<T: SimdReal>(
    route: &Route<'_>,
    split: &Split,
    operands: &Operands<T>,
    dispatcher: &Dispatcher<'_>,
) -> Result<(), Error> {
    let ([mut first, mut second], bytes) = (split.steps(route.product), split.bytes(route.product));
    Arena::with(Purpose::Stage, bytes, |mut arena| {
        let (parts, one) = (arena.take_elements::<T>(bytes / size_of::<T>()), [T::ONE, T::ZERO]);
        let summing = Operands { c: parts, epilogue: Epilogue::PLAIN, ..*operands };
        let adding = Operands { a: one.as_ptr(), b: parts, conjugate: <_>::default(), ..*operands };
        // SAFETY: the caller promises A, B and C. The first step writes all the parts, for which
        // `bytes` has room, and the second reads only those and `one`.
        unsafe {
            super::run(&mut first, &summing, dispatcher)?;
            super::run(&mut second, &adding, dispatcher)
        }
    })?
}
