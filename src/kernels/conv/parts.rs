//! Which method a convolution takes. It may be cut into parts that take different ones.
//!
//! The method decides the bits, so it must not depend on the batch or on the CPU.

use super::depthwise::Depthwise;
use super::patch::Patches;
use super::regions::{InPlace, Memo};
use super::windows::Windows;
use crate::Executor;
use crate::kernels::gemm::{self, Operands, Product, Why};
use crate::kernels::runtime::{self, Scratch};
use crate::kernels::simd::SimdReal;
use crate::kernels::tuning::conv::{BORDER_SHARE, MIN_INTERIOR};
use crate::tensor::Error;

pub enum Part<'a, T> {
    /// Strides alone describe its windows.
    Whole(&'a mut (Product, Operands<T>)),
    InPlace(&'a InPlace<'a, T>),
    Depthwise(Depthwise<'a, T>),
    /// With the reason that it is not read in place.
    Patched(&'a Windows<T>, Why),
}

pub type Take<'a, T> = &'a mut dyn FnMut(Part<'_, T>) -> Result<(), Error>;

/// Calls `take` with parts that cover the output once.
pub fn for_each<T: SimdReal>(whole: &Windows<T>, take: Take<'_, T>) -> Result<(), Error> {
    let interior: usize = whole.slides.iter().map(|slide| slide.interior().len()).product();
    let all: usize = whole.slides.iter().map(|slide| slide.span.outputs).product();
    let is_matmul = interior == all && whole.taps() == 1 && whole.groups.len == 1;
    if is_matmul || whole.terms() == 0 || whole.operands.epilogue.alpha[0] == T::ZERO {
        return take(Part::Whole(&mut whole.product()));
    }
    let why = match whole.is_depthwise() {
        true => match Depthwise::new(whole) {
            Ok(depthwise) => return take(Part::Depthwise(depthwise)),
            Err(why) => why,
        },
        false => match InPlace::new(whole) {
            Ok(in_place) => return take(Part::InPlace(&in_place)),
            Err(why) => why,
        },
    };
    let has_thin_border = interior >= MIN_INTERIOR && all - interior <= all / BORDER_SHARE;
    if whole.suits_depthwise_kernel() || interior < all && !has_thin_border {
        return take(Part::Patched(whole, why));
    }
    let mut rest = whole.clone();
    for (axis, slide) in whole.slides.iter().enumerate().rev() {
        let interior = slide.interior();
        for border in [0..interior.start, interior.end..slide.span.outputs] {
            if !border.is_empty() {
                let mut part = rest.clone();
                part.narrow(axis, border);
                take(Part::Patched(&part, why))?;
            }
        }
        rest.narrow(axis, interior);
    }
    take(Part::Whole(&mut rest.product()))
}

impl<T: SimdReal> Part<'_, T> {
    pub fn scratch(self) -> Scratch {
        match self {
            Self::Whole((product, _)) => gemm::scratch::<T>(product),
            Self::InPlace(windows) => windows.scratch(),
            Self::Depthwise(windows) => windows.scratch(),
            Self::Patched(windows, _) => Patches::new(windows).scratch(),
        }
    }

    /// # Safety
    /// The windows that it is a part of must be valid. A memo must be that of their filter.
    pub unsafe fn run(self, memo: Option<&Memo>, executor: &dyn Executor) -> Result<(), Error> {
        if runtime::is_verbose() {
            self.announce();
        }
        // SAFETY: the caller promises valid windows, and a part reaches only their elements.
        unsafe {
            match self {
                Self::Whole((product, operands)) => gemm::run(product, operands, executor),
                Self::InPlace(windows) => windows.run(memo, executor),
                Self::Depthwise(windows) => windows.run(executor),
                Self::Patched(windows, _) => Patches::new(windows).run(executor),
            }
        }
    }

    #[cold]
    fn announce(&self) {
        match self {
            Self::Whole((product, _)) => gemm::announce("conv", product),
            Self::InPlace(windows) => gemm::announce("conv", &windows.product().0),
            Self::Depthwise(windows) => windows.announce("conv"),
            Self::Patched(windows, why) => {
                let patches = Patches::new(windows);
                let call = format!("conv in {} patches ({why}); the first is", patches.len());
                patches.announce(&call);
            }
        }
    }
}
