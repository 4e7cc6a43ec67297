//! A sum over several axes, of which A and B would each like a different one to be the fastest.
//! The terms are taken in squares that hold whole cache lines of both.

use smallvec::SmallVec;

use crate::kernels::axes::{A, Axes, Axis, B, add};
use crate::kernels::gemm::product::{Level, Product};
use crate::kernels::tuning::LEVEL1_BYTES;
use crate::kernels::tuning::squares::SIDE_BYTES;

pub struct Squares {
    /// Where B's fastest axis of terms is. A's is the first.
    axis: usize,
}

impl Squares {
    #[inline]
    pub fn new(product @ Product { n, k, .. }: &Product) -> Option<Self> {
        k.iter().nth(1)?;
        let stride = |(_, axis): &(usize, &Axis)| axis.strides[B].unsigned_abs().wrapping_sub(1);
        let (axis, _) = k.iter().enumerate().min_by_key(stride)?;
        let b_bytes = k.len().saturating_mul(n.len()).saturating_mul(product.element_bytes());
        let is_contiguous = k.iter().next()?.strides[A] == product.unit;
        (axis > 0 && is_contiguous && b_bytes > LEVEL1_BYTES).then_some(Self { axis })
    }

    /// Products that add up to this one, in order: the terms that fill no square, and then the rest.
    #[cold]
    pub fn pieces(&self, product: &Product) -> SmallVec<[Product; 3]> {
        let mut axes: SmallVec<[Axis; 8]> = product.k.iter().copied().collect();
        let (mut pieces, mut square) = (SmallVec::new(), Axes::new());
        let (mut rest, side) = (product.clone(), SIDE_BYTES / product.element_bytes());
        for index in [0, self.axis] {
            let axis @ Axis { len, .. } = axes[index];
            let side = if len <= side + side / 2 { len } else { side };
            let whole = len - len % side;
            if whole < len {
                axes[index].len = len - whole;
                let k = square.iter().chain(&axes).copied().collect();
                let mut edge = Product { k, level: Level::Edge, finishes: false, ..rest.clone() };
                edge.origin = add(rest.origin, axis.scaled(whole as isize).strides);
                edge.k.arrange(A);
                pieces.push(edge);
                // Later pieces have β = 1.
                (rest.reads_c, rest.is_real[1]) = (true, true);
            }
            square.push(Axis { len: side, ..axis });
            axes[index] = Axis { len: whole / side, ..axis.scaled(side as isize) };
        }
        let k = square.iter().chain(&axes).copied().collect();
        pieces.push(Product { k, level: Level::Squares, ..rest });
        pieces
    }
}
