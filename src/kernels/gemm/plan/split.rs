//! A long sum into a small output, cut into parts that threads can share.
//!
//! The cuts depend on the product alone, and the parts are added in order, so the bits do not
//! depend on the threads. One thread follows the same steps.

use crate::kernels::axes::{Axes, Axis, B, BIAS, C};
use crate::kernels::gemm::product::{Level, Product};
use crate::kernels::tuning::split::{
    MAX_BYTES, MAX_PARTS, MIN_MULTIPLICATIONS, MIN_ROOM, MIN_TERMS,
};

pub struct Split {
    pub parts: usize,
}

impl Split {
    #[inline]
    pub fn new(product: &Product) -> Option<Self> {
        let (outputs, terms) = (product.outputs(), product.k.len());
        if terms < 2 * MIN_TERMS {
            return None;
        }
        let room = MAX_BYTES / product.element_bytes() / outputs;
        let worthwhile =
            (terms / MIN_TERMS).min(terms.saturating_mul(outputs) / MIN_MULTIPLICATIONS);
        // A power of two, which the usual numbers of threads share evenly.
        let parts = 1 << worthwhile.min(room).clamp(1, MAX_PARTS).ilog2();
        (room >= MIN_ROOM && parts > 1).then_some(Self { parts })
    }

    /// Of the parts' results.
    pub fn bytes(&self, product: &Product) -> usize {
        self.parts * product.output_bytes()
    }

    /// The product that sums each part into scratch, and the one that adds them up: a row of ones,
    /// times a matrix with a part in each row.
    pub fn steps(&self, product: &Product) -> [Product; 2] {
        let (level, parts) = (Level::Split, self.parts);
        let mut first =
            Product { reads_c: false, finishes: false, level, parts, ..product.clone() };
        let len = product.outputs() as isize * product.unit;
        let mut second = Product {
            batch: Axes::new(),
            m: Axes::new(),
            n: first.make_c_dense(B),
            k: [Axis { len: parts, strides: [0, len, 0, 0] }].into_iter().collect(),
            packed_b: None,
            line_offsets: product.line_offsets.map(|_| [0; 2]),
            level,
            is_transposed: false,
            origin: [0, 0, product.origin[C], product.origin[BIAS]],
            ..*product
        };
        if product.is_complex() && product.is_real == [true; 2] {
            // Multiplying by a complex 1 would turn an infinity in one part into NaN in the other.
            second.unit = 1;
            second.n.push_fastest(Axis { len: 2, strides: [0, 1, 1, 1] });
        }
        second.n.fuse();
        [first, second]
    }
}
