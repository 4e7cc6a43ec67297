//! Factors that are stored as bf16 or f16, when the dice ask for that.

use std::any::TypeId;
use std::mem::{ManuallyDrop, transmute_copy};

use unsnag::{PackedFilter, PackedMatrix, bf16, f16};

use crate::dice::Narrowing;
use crate::operand::{Operand, Twin};
use crate::{Dice, Number};

/// A factor as the kernel gets it.
pub struct Stored<T> {
    pub operand: Operand<T>,
    narrow: Option<Narrow>,
}

enum Narrow {
    Bf16(Twin<bf16>),
    F16(Twin<f16>),
}

/// `U` must be `F`, with `T` in place of `f32`.
fn for_element<T: Number, F, U>(value: F) -> U {
    assert!(TypeId::of::<T>() == TypeId::of::<f32>() && size_of::<F>() == size_of::<U>());
    // SAFETY: `T` is `f32`, so the two types are the same, and the value is not dropped twice.
    unsafe { transmute_copy(&*ManuallyDrop::new(value)) }
}

macro_rules! for_either {
    ($narrow:expr, $view:ident => $body:expr) => {
        for_element::<T, _, _>(match $narrow {
            Narrow::Bf16(twin) => {
                let $view = twin.view();
                $body
            }
            Narrow::F16(twin) => {
                let $view = twin.view();
                $body
            }
        })
    };
}

impl<T: Number> Stored<T> {
    pub fn plain(operand: Operand<T>) -> Self {
        Self { operand, narrow: None }
    }

    /// It may round the operand's elements.
    pub fn draw(dice: &mut Dice<'_>, mut operand: Operand<T>) -> Self {
        let Some(narrowing) = dice.narrowing.filter(|_| !dice.one_in(3)) else {
            return Self::plain(operand);
        };
        let narrow = if dice.one_in(2) {
            operand.change(|it| T::narrow(bf16::from_f64(it.widen().re).to_f64().into()));
            Narrow::Bf16(operand.twin(|it| bf16::from_f64(it.widen().re)))
        } else {
            operand.change(|it| T::narrow(f16::from_f64(it.widen().re).to_f64().into()));
            Narrow::F16(operand.twin(|it| f16::from_f64(it.widen().re)))
        };
        Self { operand, narrow: (narrowing == Narrowing::Narrow).then_some(narrow) }
    }

    pub fn factor(&self) -> unsnag::Operand<'_, T> {
        let Some(narrow) = &self.narrow else { return self.operand.view().into() };
        for_either!(narrow, view => view.widened())
    }

    /// On whole numbers, bf16 arithmetic is exact too.
    pub fn packed_matrix(&self, dice: &mut Dice<'_>) -> PackedMatrix<T> {
        let may_round = dice.narrowing.is_some() && !dice.has_fractions() && dice.one_in(2);
        match &self.narrow {
            None => PackedMatrix::new(self.operand.view()).unwrap(),
            Some(Narrow::Bf16(twin)) if may_round => {
                for_element::<T, _, _>(PackedMatrix::for_bf16_arithmetic(twin.view()).unwrap())
            }
            Some(narrow) => for_either!(narrow, view => PackedMatrix::from_halves(view).unwrap()),
        }
    }

    pub fn packed_filter(&self, groups: usize) -> PackedFilter<T> {
        let Some(narrow) = &self.narrow else {
            return PackedFilter::new(self.operand.view(), groups).unwrap();
        };
        for_either!(narrow, view => PackedFilter::from_halves(view, groups).unwrap())
    }
}
