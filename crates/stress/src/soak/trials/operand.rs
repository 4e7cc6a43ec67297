//! Operands with any strides, and what kernels must make of them. Their elements are small whole
//! numbers, so that every order of summation gives the exact result.

use unsnag::{Activation, Complex, Element, View, ViewMut};

use super::{Dice, Storage};

pub type Exact = Complex<i32>;

const PAGE: usize = 4096;

pub trait Number: Element {
    const IS_COMPLEX: bool;
    /// What lies between and around the elements. It spoils any sum that reads it.
    const GUARD: Self;

    fn of(exact: Exact) -> Self;
}

macro_rules! numbers {
    ($($real:ty),*) => {$(
        impl Number for $real {
            const IS_COMPLEX: bool = false;
            const GUARD: Self = <$real>::NAN;

            fn of(exact: Exact) -> Self {
                exact.re as Self
            }
        }

        impl Number for Complex<$real> {
            const IS_COMPLEX: bool = true;
            const GUARD: Self = Self::new(<$real>::NAN, <$real>::NAN);

            fn of(exact: Exact) -> Self {
                Self::new(exact.re as $real, exact.im as $real)
            }
        }
    )*};
}
numbers!(f32, f64);

#[expect(clippy::eq_op)]
fn is_guard<T: Number>(value: T) -> bool {
    value != value
}

fn exact<T: Number>(next: &mut impl FnMut() -> i32) -> Exact {
    Exact::new(next(), if T::IS_COMPLEX { next() } else { 0 })
}

pub struct Operand<T: Number> {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub elements: Vec<Exact>,
    data: Storage<T>,
    offset: usize,
    strides: Vec<isize>,
}

impl<T: Number> Operand<T> {
    /// Its elements may overlap.
    pub fn input(dice: &mut Dice<'_>, shape: &[usize]) -> Self {
        let mut strides = distinct_strides(dice, shape);
        if !shape.is_empty() && dice.one_in(6) {
            strides[dice.up_to(shape.len() - 1)] = dice.pick(&[0, 0, 1, -1, 2]);
        }
        Self::with_strides(dice, shape, strides)
    }

    pub fn output(dice: &mut Dice<'_>, shape: &[usize]) -> Self {
        let strides = distinct_strides(dice, shape);
        Self::with_strides(dice, shape, strides)
    }

    /// It either ends with its storage, or starts a page that the storage starts with.
    fn with_strides(dice: &mut Dice<'_>, shape: &[usize], strides: Vec<isize>) -> Self {
        let reaches = shape.iter().zip(&strides).map(|(&len, it)| (len.max(1) - 1) as isize * it);
        let offset = reaches.clone().map(|reach| reach.min(0).unsigned_abs()).sum();
        let span = reaches.map(isize::unsigned_abs).sum::<usize>() + 1;
        let len = span.next_multiple_of(dice.pick(&[1, 1, PAGE / size_of::<T>()]));

        let mut next = dice.small_numbers();
        let numbers: Vec<_> = (0..span).map(|_| exact::<T>(&mut next)).collect();
        let positions = positions(offset, shape, &strides);
        let mut data = vec![T::GUARD; len];
        positions.iter().for_each(|&at| data[at] = T::of(numbers[at]));
        let elements = positions.iter().map(|&at| numbers[at]).collect();
        #[allow(clippy::useless_conversion, reason = "the fuzzers' storage is no `Vec`")]
        Self { shape: shape.to_vec(), elements, data: data.into(), offset, strides }
    }

    pub fn view(&self) -> View<'_, T> {
        View::strided(&self.data, self.offset, &self.shape, &self.strides).expect("it fits")
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::strided(&mut self.data, self.offset, &self.shape, &self.strides).expect("it fits")
    }

    /// Checks the elements, and that nothing else was written.
    pub fn check(&self, wanted: &[Exact]) {
        let Self { shape, strides, .. } = self;
        let positions = positions(self.offset, shape, strides);
        assert_eq!(positions.len(), wanted.len());
        for (index, (&at, &wanted)) in positions.iter().zip(wanted).enumerate() {
            assert_eq!(self.data[at], T::of(wanted), "element {index} of {shape:?} by {strides:?}");
        }
        let numbers = self.data.iter().filter(|&&value| !is_guard(value)).count();
        assert_eq!(numbers, wanted.len(), "a guard around {shape:?} by {strides:?} was written");
    }
}

/// The axes in any order, some with gaps, and some backwards.
fn distinct_strides(dice: &mut Dice<'_>, shape: &[usize]) -> Vec<isize> {
    let rank = shape.len();
    let fastest_first: Vec<_> = match dice.up_to(3) {
        0 | 1 => (0..rank).rev().collect(),
        2 if rank > 2 => [1].into_iter().chain((2..rank).rev()).chain([0]).collect(),
        _ => dice.shuffled(rank),
    };
    let (mut strides, mut span, is_odd) = (vec![0; rank], 1usize, dice.one_in(2));
    let mut growth = 1;
    for axis in fastest_first {
        if is_odd && growth < 4 && dice.one_in(3) {
            span = dice.pick(&[span + 1, span * 2, span.next_power_of_two()]);
            growth *= 2;
        }
        strides[axis] = if is_odd && dice.one_in(4) { -(span as isize) } else { span as isize };
        span *= shape[axis].max(1);
    }
    strides
}

/// Of each element, in row-major order.
fn positions(offset: usize, shape: &[usize], strides: &[isize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![offset], |outer, (&len, &stride)| {
        let along = |at: usize| (0..len).map(move |i| at.wrapping_add_signed(i as isize * stride));
        outer.into_iter().flat_map(along).collect()
    })
}

/// A factor of an einsum: its elements, and its shape and labels.
pub type Factor<'a> = (&'a [Exact], &'a [usize], &'a [usize]);

/// An einsum by its definition. Labels index `extents`, and an axis of extent 1 broadcasts.
pub fn sum_of_products(factors: &[Factor<'_>], output: &[usize], extents: &[usize]) -> Vec<Exact> {
    let places = |shape: &[usize], labels: &[usize]| {
        let (mut strides, mut span) = (vec![0; extents.len()], 1);
        for (&len, &label) in shape.iter().zip(labels).rev() {
            strides[label] += if len == 1 { 0 } else { span as isize };
            span *= len;
        }
        positions(0, extents, &strides)
    };
    let mut products = vec![Exact::ONE; extents.iter().product()];
    for (elements, shape, labels) in factors {
        products.iter_mut().zip(places(shape, labels)).for_each(|(it, at)| *it *= elements[at]);
    }
    let shape: Vec<_> = output.iter().map(|&label| extents[label]).collect();
    let mut sums = vec![Exact::ZERO; shape.iter().product()];
    products.iter().zip(places(&shape, output)).for_each(|(product, at)| sums[at] += product);
    sums
}

/// What a kernel does after its sum.
pub struct Epilogue<T: Number> {
    pub alpha: Exact,
    pub beta: Exact,
    pub bias: Option<Operand<T>>,
    pub activation: Activation,
    pub out: Operand<T>,
}

impl<T: Number> Epilogue<T> {
    pub fn draw(dice: &mut Dice<'_>, shape: &[usize]) -> Self {
        let mut next = dice.small_numbers();
        let alpha = if dice.one_in(3) { exact::<T>(&mut next) } else { Exact::ONE };
        let beta = dice.pick(&[Exact::ZERO, Exact::ONE, exact::<T>(&mut next)]);
        let repeated = Vec::from_iter(shape.iter().map(|&len| dice.pick(&[len, 1])));
        let bias = dice.one_in(3).then(|| Operand::input(dice, &repeated));
        let is_rectified = !T::IS_COMPLEX && dice.one_in(4);
        let activation = if is_rectified { Activation::Relu } else { Activation::Identity };
        let mut out = Operand::output(dice, shape);
        if beta == Exact::ZERO {
            out.view_mut().fill(T::GUARD);
        }
        Self { alpha, beta, bias, activation, out }
    }

    pub fn check(&self, mut sums: Vec<Exact>) {
        for (sum, before) in sums.iter_mut().zip(&self.out.elements) {
            *sum = self.alpha * *sum + self.beta * before;
        }
        if let Some(bias) = &self.bias {
            let axes: Vec<_> = (0..bias.shape.len()).collect();
            let all =
                sum_of_products(&[(&bias.elements, &bias.shape, &axes)], &axes, &self.out.shape);
            sums.iter_mut().zip(all).for_each(|(sum, bias)| *sum += bias);
        }
        if self.activation == Activation::Relu {
            sums.iter_mut().for_each(|sum| sum.re = sum.re.max(0));
        }
        self.out.check(&sums);
    }
}

/// Runs a kernel's builder with an [`Epilogue`].
macro_rules! run_with {
    ($kernel:expr, $epilogue:expr, $dice:expr) => {{
        let Epilogue { alpha, beta, bias, activation, out } = &mut $epilogue;
        let kernel = $kernel.alpha(T::of(*alpha)).beta(T::of(*beta)).activation(*activation);
        let kernel = bias.iter().fold(kernel, |kernel, bias| kernel.bias(bias.view()));
        kernel.run(&super::Claiming::draw($dice), out.view_mut()).expect("the shapes fit");
    }};
}
pub(super) use run_with;

/// Calls a generic function with one of the four element types.
macro_rules! with_any_element {
    ($function:ident, $dice:expr) => {{
        type Complex<T> = unsnag::Complex<T>;
        let all: [fn(&mut Dice<'_>); 4] = [
            $function::<f32>,
            $function::<f64>,
            $function::<Complex<f32>>,
            $function::<Complex<f64>>,
        ];
        $dice.pick(&all)($dice)
    }};
}
pub(super) use with_any_element;
