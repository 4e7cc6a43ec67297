//! Matches the axes of two factors by their labels.

use std::fmt::Debug;

use smallvec::SmallVec;

use crate::kernels::axes::Axis;
use crate::kernels::gemm::{Product, is_countable};
use crate::tensor::{Error, Layout, refuse};

/// A label's extent, and its stride in each factor.
type Shared = (usize, [isize; 2]);

#[derive(Clone, Debug)]
pub struct Pairing {
    /// In the order of the output's axes.
    kept: SmallVec<[Shared; 4]>,
    summed: SmallVec<[Shared; 4]>,
}

impl Pairing {
    pub fn new<L: PartialEq + Debug>(
        factors: [(&Layout, &[L]); 2],
        output: &[L],
    ) -> Result<Self, Error> {
        let mut found: SmallVec<[(&L, Shared); 8]> = SmallVec::new();
        for (operand, (layout, labels)) in factors.into_iter().enumerate() {
            let (shape, count) = (layout.shape(), labels.len());
            if count != shape.len() {
                refuse!(Shape, "operand {operand} has {count} labels, but its shape is {shape:?}");
            }
            for (axis, (label, (len, stride))) in labels.iter().zip(layout.axes()).enumerate() {
                let twin = shape[labels.iter().position(|twin| twin == label).unwrap_or(axis)];
                if twin != len {
                    refuse!(
                        Shape,
                        "label {label:?} is both {twin} and {len} in operand {operand} (shape {shape:?})"
                    );
                }
                let index =
                    found.iter().position(|(other, _)| *other == label).unwrap_or_else(|| {
                        found.push((label, (1, [0; 2])));
                        found.len() - 1
                    });
                let (extent, strides) = &mut found[index].1;
                if len == 1 {
                    continue;
                }
                if *extent != 1 && *extent != len {
                    refuse!(
                        Shape,
                        "label {label:?} is {extent} in operand 0 (shape {:?}) but {len} in operand 1 (shape {shape:?})",
                        factors[0].0.shape()
                    );
                }
                // A repeated label walks the diagonal. The strides of an empty view may be anything.
                (*extent, strides[operand]) = (len, strides[operand].wrapping_add(stride));
            }
        }

        let mut kept = SmallVec::<[Shared; 4]>::new();
        for (axis, label) in output.iter().enumerate() {
            match found.iter().position(|(other, _)| *other == label) {
                Some(index) => kept.push(found.remove(index).1),
                None if output[..axis].contains(label) => {
                    refuse!(Spec, "label {label:?} is in the output more than once")
                }
                None => refuse!(Spec, "label {label:?} is in the output, but in no operand"),
            }
        }
        let summed: SmallVec<[Shared; 4]> = found.into_iter().map(|(_, shared)| shared).collect();
        if !is_countable(kept.iter().map(|it| it.0), summed.iter().map(|it| it.0)) {
            let [a, b] = factors.map(|(layout, _)| layout.shape());
            refuse!(TooLarge, "{a:?} times {b:?} takes too many multiplications to count");
        }
        Ok(Self { kept, summed })
    }

    pub fn shape(&self) -> impl Iterator<Item = usize> {
        self.kept.iter().map(|&(len, _)| len)
    }

    pub fn check_output(&self, shape: &[usize]) -> Result<(), Error> {
        if !self.shape().eq(shape.iter().copied()) {
            let wanted: Vec<_> = self.shape().collect();
            refuse!(Shape, "the result has shape {wanted:?}, but the output has {shape:?}");
        }
        Ok(())
    }

    /// Whether each element of the output has one term.
    pub fn sums_nothing(&self) -> bool {
        self.summed.iter().all(|&(len, _)| len == 1)
    }

    /// The output's axes from the last, for layouts of the output's shape.
    pub fn kept(&self, out: &Layout, bias: Option<&Layout>) -> impl Iterator<Item = Axis> {
        self.kept.iter().enumerate().rev().map(move |(axis, &(len, [a, b]))| {
            let bias = bias.map_or(0, |bias| bias.strides()[axis]);
            Axis { len, strides: [a, b, out.strides()[axis], bias] }
        })
    }

    pub fn add_axes(&self, product: &mut Product, out: &Layout, bias: Option<&Layout>) {
        self.kept(out, bias).for_each(|axis| product.keep(axis));
        self.summed.iter().rev().for_each(|&(len, strides)| product.sum(len, strides));
    }
}
