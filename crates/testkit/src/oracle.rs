//! What kernels must compute, by definition and in f64.

use unsnag::Activation;

use crate::number::Wide;
use crate::operand::{Operand, Role, positions};
use crate::{Dice, Number};

/// For a sum of `terms` products of fractions. The classic bound is k·ε·Σ|a·b|, and random rounding
/// errors reach about its square root.
pub fn tolerance<T: Number>(terms: usize) -> f64 {
    2.0 * T::EPSILON * (terms as f64 + 4.0).powf(1.5)
}

/// The extent of each label.
pub fn shape(labels: &[usize], extents: &[usize]) -> Vec<usize> {
    labels.iter().map(|&label| extents[label]).collect()
}

/// A factor of an einsum: its elements in row-major order, its shape, and its labels.
pub type Factor<'a> = (Vec<Wide>, &'a [usize], &'a [usize]);

/// An einsum in row-major order, and how many terms each element has. Labels index `extents`, and
/// an axis of extent 1 broadcasts.
pub fn sum_of_products(
    factors: &[Factor<'_>],
    output: &[usize],
    extents: &[usize],
) -> (Vec<Wide>, usize) {
    // One more label, of extent 1, so that there is always one to loop over.
    let mut extents = [extents, &[1]].concat();
    let by_label = |shape: &[usize], labels: &[usize]| {
        let (mut strides, mut span) = (vec![0; extents.len()], 1);
        for (&len, &label) in shape.iter().zip(labels).rev() {
            strides[label] += if len == 1 { 0 } else { span };
            span *= len as isize;
        }
        strides
    };
    let out_shape = shape(output, &extents);
    let tensors = factors.iter().map(|it| (it.1, it.2)).chain([(&out_shape[..], output)]);
    let strides = Vec::from_iter(tensors.map(|(shape, labels)| by_label(shape, labels)));
    let mut sums = vec![Wide::ZERO; out_shape.iter().product()];
    let terms = extents.iter().product::<usize>() / sums.len().max(1);

    // The inner loop takes a long label with short strides, or large cases would take minutes.
    let cost = |&label: &usize| {
        (16 - extents[label].min(16), strides.iter().map(|it| it[label]).sum::<isize>())
    };
    let inner = (0..extents.len()).min_by_key(cost).expect("one was added");
    let len = std::mem::replace(&mut extents[inner], 1);
    let starts =
        Vec::from_iter(strides.iter().map(|it| Vec::from_iter(positions(0, &extents, it))));
    let steps = Vec::from_iter(strides.iter().map(|it| it[inner] as usize));
    for (line, &out) in starts[factors.len()].iter().enumerate() {
        let along = |factor: usize| {
            let (elements, step) = (&factors[factor].0[starts[factor][line]..], steps[factor]);
            (0..len).map(move |i| elements[i * step])
        };
        match (factors, &steps[..]) {
            // A row of a matmul, in a form that the compiler can vectorise.
            ([(a, ..), (b, ..)], [0, 1, 1]) => {
                let (a, b) = (a[starts[0][line]], &b[starts[1][line]..][..len]);
                match a.im {
                    0.0 => sums[out..].iter_mut().zip(b).for_each(|(sum, b)| *sum += b * a.re),
                    _ => sums[out..].iter_mut().zip(b).for_each(|(sum, b)| *sum += b * a),
                }
            }
            (_, [_, _, step]) => {
                let pairs = along(0).zip(along(1));
                pairs.enumerate().for_each(|(i, (a, b))| sums[out + i * step] += a * b);
            }
            _ => {
                let mut products = vec![Wide::ONE; len];
                for factor in 0..factors.len() {
                    products.iter_mut().zip(along(factor)).for_each(|(it, next)| *it *= next);
                }
                let step = steps[factors.len()];
                products.iter().enumerate().for_each(|(i, it)| sums[out + i * step] += it);
            }
        }
    }
    (sums, terms)
}

/// What a kernel does after its sum: `activation((α · sum + β · out) · factors + bias)`.
pub struct Epilogue<T> {
    pub alpha: T,
    pub beta: T,
    pub bias: Option<Operand<T>>,
    /// The axis of the output that the bias's axes start at.
    bias_axis: usize,
    /// Only with a bias.
    pub factors: Option<Operand<T>>,
    pub activation: Activation,
    pub out: Operand<T>,
}

impl<T: Number> Epilogue<T> {
    /// Only α and β.
    pub fn scaling(dice: &mut Dice<'_>, mut out: Operand<T>) -> Self {
        let mut next = dice.numbers();
        let (alpha, beta) = (dice.pick(&[T::ONE, next()]), dice.pick(&[T::ZERO, T::ONE, next()]));
        if beta == T::ZERO {
            out.poison();
        }
        let (bias, bias_axis, factors, activation) = Default::default();
        Self { alpha, beta, bias, bias_axis, factors, activation, out }
    }

    /// Any epilogue. A bias broadcasts as in NumPy, but one of a single axis lies along `channels`
    /// if that is given, as a convolution's does.
    pub fn draw(dice: &mut Dice<'_>, out: Operand<T>, channels: Option<usize>) -> Self {
        let mut this = Self::scaling(dice, out);
        let shape = &this.out.shape;
        if dice.one_in(2) {
            let first = if dice.one_in(2) { dice.up_to(shape.len()) } else { 0 };
            this.bias_axis = first;
            let mut lens = Vec::from_iter(shape[first..].iter().map(|&it| dice.pick(&[it, it, 1])));
            if let Some(axis) = channels.filter(|_| lens.len() == 1 || dice.one_in(2)) {
                (this.bias_axis, lens) = (axis, vec![shape[axis]]);
            }
            let bias = Operand::draw(dice, &lens, Role::Input);
            this.factors = (!T::HAS_TWO_PARTS && dice.one_in(3)).then(|| bias.alike(dice));
            this.bias = Some(bias);
        }
        if !T::HAS_TWO_PARTS && dice.one_in(3) {
            // Whole numbers must give exact results, so pick one that rounds only if `dice.has_fractions()`.
            this.activation = Activation::Relu;
        }
        this
    }

    /// The old output, the factors and the bias, in the output's row-major order. Each is empty if unused.
    pub fn elements(&self) -> [Vec<Wide>; 3] {
        let old = Some(&self.out).filter(|_| self.beta != T::ZERO);
        let all = [
            (old, 0),
            (self.factors.as_ref(), self.bias_axis),
            (self.bias.as_ref(), self.bias_axis),
        ];
        all.map(|(it, axis)| {
            it.map_or(Vec::new(), |it| it.broadcast(&self.out.shape, axis).collect())
        })
    }

    pub fn apply(&self, mut sums: Vec<Wide>) -> Vec<Wide> {
        let [old, factors, bias] = self.elements();
        sums.iter_mut().for_each(|sum| *sum *= self.alpha.widen());
        sums.iter_mut().zip(old).for_each(|(sum, old)| *sum += self.beta.widen() * old);
        sums.iter_mut().zip(factors).for_each(|(sum, factor)| *sum *= factor);
        sums.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
        match self.activation {
            Activation::Identity => {}
            Activation::Relu => sums.iter_mut().for_each(|sum| sum.re = sum.re.max(0.0)),
            other => unimplemented!("the definition of {other:?}"),
        }
        sums
    }
}

/// Gives a kernel's builder an [`Epilogue`]. It is a macro because the builders share these methods but no trait.
macro_rules! with_epilogue {
    ($kernel:expr, $epilogue:expr) => {{
        let Epilogue { alpha, beta, bias, factors, activation, .. } = &$epilogue;
        let kernel = $kernel.alpha(*alpha).beta(*beta).activation(*activation);
        match (factors, bias) {
            (Some(factors), Some(bias)) => kernel.scale_and_bias(factors.view(), bias.view()),
            (None, Some(bias)) => kernel.bias(bias.view()),
            (_, None) => kernel,
        }
    }};
}
pub(crate) use with_epilogue;

/// Runs it so, and checks the output against `sums` of so many `terms`, and against the bits of some `samples` of them.
macro_rules! check_with {
    ($dice:expr, $kernel:expr, $epilogue:expr, $sums:expr, $terms:expr, $samples:expr, $threads:expr) => {{
        let (kernel, out) = ($crate::oracle::with_epilogue!($kernel, $epilogue), &$epilogue.out);
        let wanted = (&$epilogue.apply($sums)[..], $crate::oracle::tolerance::<T>($terms));
        let samples = $crate::order::finish(&$epilogue, $samples);
        out.check($dice, wanted, &samples, $threads, |executor, out| kernel.run(executor, out));
    }};
}
pub(crate) use check_with;
