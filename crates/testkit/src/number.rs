//! The four element types, and the wider one that oracles compute in.

use unsnag::{Complex, Element};

pub type Wide = Complex<f64>;

/// An element that an oracle can judge.
pub trait Number: Element + bytemuck::Pod {
    /// Whether it has an imaginary part.
    const HAS_TWO_PARTS: bool;
    /// The relative rounding error of one product.
    const EPSILON: f64;
    /// NaN, which lies between and around an operand's elements, and spoils any sum that reads it.
    const GUARD: Self;

    /// Rounds, and drops the imaginary part if there is none.
    fn narrow(value: Wide) -> Self;
    /// The same value.
    fn widen(self) -> Wide;
    /// `a · b + c` in the precision of one part, with one rounding.
    fn fused(a: f64, b: f64, c: f64) -> f64;
}

macro_rules! numbers {
    ($($real:ty),*) => {$(
        impl Number for $real {
            const HAS_TWO_PARTS: bool = false;
            const EPSILON: f64 = <$real>::EPSILON as f64;
            const GUARD: Self = <$real>::NAN;

            fn narrow(value: Wide) -> Self {
                value.re as Self
            }

            fn widen(self) -> Wide {
                Wide::new(self.into(), 0.0)
            }

            fn fused(a: f64, b: f64, c: f64) -> f64 {
                (a as Self).mul_add(b as Self, c as Self).into()
            }
        }

        impl Number for Complex<$real> {
            const HAS_TWO_PARTS: bool = true;
            const EPSILON: f64 = 2.0 * <$real>::EPSILON as f64;
            const GUARD: Self = Self::new(<$real>::NAN, <$real>::NAN);

            fn narrow(value: Wide) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }

            fn widen(self) -> Wide {
                Wide::new(self.re.into(), self.im.into())
            }

            fn fused(a: f64, b: f64, c: f64) -> f64 {
                <$real>::fused(a, b, c)
            }
        }
    )*};
}
numbers!(f32, f64);

/// Calls a generic function with one of the four element types, and most often `f32`.
macro_rules! with_any_element {
    ($function:ident($dice:expr $(, $argument:expr)*)) => {
        match $dice.element(4) {
            0 | 1 => $function::<f32>($dice $(, $argument)*),
            2 => $function::<f64>($dice $(, $argument)*),
            3 => $function::<unsnag::Complex<f32>>($dice $(, $argument)*),
            _ => $function::<unsnag::Complex<f64>>($dice $(, $argument)*),
        }
    };
}
pub(crate) use with_any_element;
