//! The names of functions of each element.

/// A function of a float, for [`Graph::apply`](crate::Graph::apply).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "most are the functions of C's that have these names")]
pub enum Function {
    Abs,
    Negate,
    Floor,
    Ceil,
    /// To the nearest integer, and from halfway to the even one.
    Round,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

/// A function of two elements of one type, for [`Graph::combine`](crate::Graph::combine).
///
/// Integers wrap around, and dividing one by 0 makes the run fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// `a + b`.
    Add,
    /// `a - b`.
    Subtract,
    /// `a · b`.
    Multiply,
    /// `a / b`, which for integers is rounded towards 0.
    Divide,
    /// What that leaves, with the sign of `a`.
    Remainder,
    /// The same with the sign of `b`.
    Modulo,
    /// `a` to the power of `b`.
    Pow,
    /// The smaller, or NaN if either is.
    Min,
    /// The larger, or NaN if either is.
    Max,
    /// Of booleans, or of each bit of integers.
    And,
    /// Of booleans, or of each bit of integers.
    Or,
    /// Of booleans, or of each bit of integers.
    Xor,
    /// `a << b` for integers. All bits are lost if `b` is negative or too large.
    ShiftLeft,
    /// `a >> b` in the same way.
    ShiftRight,
    /// `a == b`, as a boolean.
    Equal,
    /// `a != b`, as a boolean.
    NotEqual,
    /// `a < b`, as a boolean.
    Less,
    /// `a <= b`, as a boolean.
    LessOrEqual,
}

impl Operator {
    pub(crate) fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual | Self::Less | Self::LessOrEqual)
    }

    /// For some integers.
    pub(crate) fn can_fail(self) -> bool {
        matches!(self, Self::Divide | Self::Remainder | Self::Modulo | Self::Pow)
    }

    pub(crate) fn takes(self, dtype: crate::Dtype) -> bool {
        let is_boolean = dtype == crate::Dtype::Bool;
        match self {
            Self::Min | Self::Max => true,
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
            Self::ShiftLeft | Self::ShiftRight => !dtype.is_float() && !is_boolean,
            _ => self.compares() || !is_boolean,
        }
    }

    /// Its result for two `i64`, or none for a division by 0. A comparison gives 0 or 1.
    #[inline(always)]
    pub fn of_integers(self, a: i64, b: i64) -> Option<i64> {
        let count = u32::try_from(b).unwrap_or(u32::MAX);
        Some(match self {
            Self::Divide | Self::Remainder | Self::Modulo if b == 0 => return None,
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide => a.wrapping_div(b),
            Self::Remainder => a.wrapping_rem(b),
            Self::Modulo => match a.wrapping_rem(b) {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
            Self::Pow => match (a, u32::try_from(b)) {
                (_, Ok(count)) => a.wrapping_pow(count),
                (0, _) if b < 0 => return None,
                (-1 | 1, _) => a.pow((b & 1) as u32),
                _ if b < 0 => 0,
                // The exponent is taken in its two halves.
                _ => {
                    let high = a.wrapping_pow((b >> 32) as u32);
                    high.wrapping_pow(1 << 16)
                        .wrapping_pow(1 << 16)
                        .wrapping_mul(a.wrapping_pow(b as u32))
                }
            },
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(count),
            Self::ShiftRight => a.unbounded_shr(count),
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::Less => (a < b).into(),
            Self::LessOrEqual => (a <= b).into(),
        })
    }

    #[inline(always)]
    pub(crate) fn of_floats(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => libm::fmodf(a, b),
            Self::Modulo => match libm::fmodf(a, b) {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
            Self::Pow => libm::powf(a, b),
            Self::Min if b < a || b.is_nan() => b,
            Self::Max if b > a || b.is_nan() => b,
            Self::Min | Self::Max => a,
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::Less => (a < b).into(),
            Self::LessOrEqual => (a <= b).into(),
            Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight => {
                unreachable!("a graph refuses {self:?} for floats")
            }
        }
    }
}
