//! Random operands with random strides, surrounded by values that must be neither used nor changed.

use num_complex::{Complex32, Complex64};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::guarded::Guarded;
use crate::{Element, Isa, View, ViewMut};

pub trait Number: Element {
    const EPSILON: f64;
    fn narrow(value: Complex64) -> Self;
    fn widen(self) -> Complex64;

    fn draw(random: &mut SmallRng) -> Self {
        Self::narrow(Complex64::new(random.random_range(-1.0..1.0), random.random_range(-1.0..1.0)))
    }

    /// For a sum of `terms` products of drawn numbers. The classic bound is k·ε·Σ|a·b|, and random
    /// rounding errors reach about its square root.
    fn tolerance(terms: usize) -> f64 {
        2.0 * Self::EPSILON * (terms as f64 + 4.0).powf(1.5)
    }

    fn nan() -> Self {
        Self::narrow(Complex64::new(f64::NAN, f64::NAN))
    }
}

macro_rules! numbers {
    ($($real:ty, $complex:ty;)*) => {$(
        impl Number for $real {
            const EPSILON: f64 = <$real>::EPSILON as f64;
            fn narrow(value: Complex64) -> Self {
                value.re as $real
            }
            fn widen(self) -> Complex64 {
                Complex64::new(self.into(), 0.0)
            }
        }
        impl Number for $complex {
            const EPSILON: f64 = 2.0 * <$real>::EPSILON as f64;
            fn narrow(value: Complex64) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }
            fn widen(self) -> Complex64 {
                Complex64::new(self.re.into(), self.im.into())
            }
        }
    )*};
}
numbers!(f32, Complex32; f64, Complex64;);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Input,
    Output,
}

#[derive(Clone)]
pub struct Operand<T: Copy> {
    /// NaN wherever it is not an element.
    data: Guarded<T>,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

impl<T: Number> Operand<T> {
    /// Half are dense in some order of axes. The rest have gaps, run backwards, or repeat.
    pub fn draw(random: &mut SmallRng, shape: &[usize], role: Role) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if random.random() {
            order.shuffle(random);
        }
        Self::in_order(random, shape, role, order)
    }

    /// With the axes in this order in memory, from the fastest.
    pub fn in_order(random: &mut SmallRng, shape: &[usize], role: Role, order: Vec<usize>) -> Self {
        let odd = if random.random() { 0.0 } else { 0.25 };
        let (mut strides, mut offset, mut last) = (vec![0; shape.len()], 0, 0);
        let mut span = 1 + usize::from(random.random_bool(odd));
        for axis in order {
            if role == Role::Input && random.random_bool(odd / 2.0) {
                continue;
            }
            strides[axis] = span as isize;
            last += span * shape[axis].saturating_sub(1);
            if random.random_bool(odd) {
                strides[axis] *= -1;
                offset += span * shape[axis].saturating_sub(1);
            }
            span = span * shape[axis].max(1) + if random.random_bool(odd) { 3 } else { 0 };
        }
        // It ends at a guard page, or starts at one, or has NaNs on both sides.
        let (before, len) = match random.random_range(0..4) {
            0 => (0, (last + 1).next_multiple_of(region::page::size() / size_of::<T>())),
            1 => (17, last + 57),
            _ => (0, last + 1),
        };
        let (data, shape) = (vec![T::nan(); len].into(), shape.to_vec());
        let mut operand = Self { data, offset: before + offset, shape, strides };
        for index in operand.positions() {
            operand.data[index] = T::draw(random);
        }
        operand
    }

    /// Where each element is in `data`, in row-major order.
    pub fn positions(&self) -> Vec<usize> {
        let axes = self.shape.iter().zip(&self.strides);
        axes.fold(vec![self.offset], |outer, (&len, &stride)| {
            let along = |start: usize| {
                (0..len).map(move |i| start.wrapping_add_signed(i as isize * stride))
            };
            outer.into_iter().flat_map(along).collect()
        })
    }

    pub fn view(&self) -> View<'_, T> {
        View::strided(&self.data, self.offset, &self.shape, &self.strides).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::strided(&mut self.data, self.offset, &self.shape, &self.strides).unwrap()
    }

    pub fn bits(&self) -> &[u8] {
        bytemuck::cast_slice(&self.data)
    }

    pub fn assert_near(&self, wanted: &[Complex64], allowed: f64, isa: Isa) {
        assert_eq!(self.view().layout().len(), wanted.len());
        for (index, (got, wanted)) in self.view().iter().zip(wanted).enumerate() {
            assert!(
                (got.widen() - wanted).norm() <= allowed,
                "{isa}: element {index} is {got:?}, not {wanted}"
            );
        }
        assert!(self.gaps_are_untouched(), "{isa}");
    }

    pub fn gaps_are_untouched(&self) -> bool {
        let mut gaps = self.data.to_vec();
        self.positions().into_iter().for_each(|index| gaps[index] = T::nan());
        gaps.iter().all(|gap| gap.widen().re.is_nan())
    }
}
