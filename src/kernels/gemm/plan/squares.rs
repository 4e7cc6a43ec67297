//! The order of the terms of a sum over several axes. It decides the bits, so it follows from the extents
//! and strides alone.
//!
//! Where A and B would each like a different axis to be the fastest, the terms are taken in squares that
//! hold whole cache lines of both.

use smallvec::SmallVec;

use crate::kernels::axes::{A, Axes, Axis, B, add};
use crate::kernels::gemm::order::{BLOCK, GROUP};
use crate::kernels::gemm::product::{Level, Product, Scales};
use crate::kernels::simd::CACHE_LINE;
use crate::kernels::tuning::LEVEL1_BYTES;
use crate::kernels::tuning::squares::{MOST_UNEQUAL, SIDE_BYTES};

/// Orders the terms as they lie in the larger factor, unless that has whole lines without them.
#[inline]
pub fn order_terms(product: &mut Product) {
    if product.k.iter().nth(1).is_none() {
        return;
    }
    if product.has_fixed_order {
        // Where a longer sum is cut must not depend on which of its axes happen to fuse.
        return if product.k.len() <= GROUP {
            product.k.fuse()
        };
    }
    let [larger, smaller] = if product.m.len() >= product.n.len() { [A, B] } else { [B, A] };
    let mut kept: Axes = product.kept().copied().collect();
    kept.arrange(larger);
    let has_lines = kept.adjacent(larger, product.unit) * product.element_bytes() >= CACHE_LINE;
    let gives_way = has_lines && product.k.unit_extent(smaller, product.unit) > 1;
    product.k.arrange(if gives_way { smaller } else { larger });
}

pub struct Squares {
    /// The factor whose fastest axis of terms is the first, and where the other's is.
    leader: usize,
    axis: usize,
}

impl Squares {
    #[inline]
    pub fn new(product @ Product { m, n, k, .. }: &Product) -> Option<Self> {
        k.iter().nth(1).filter(|_| !product.has_fixed_order)?;
        let first = k.iter().next()?;
        let leader = [A, B].into_iter().find(|&it| first.strides[it] == product.unit)?;
        let (other, own, leading) = if leader == A { (B, n, m) } else { (A, m, n) };
        let stride =
            |(_, axis): &(usize, &Axis)| axis.strides[other].unsigned_abs().wrapping_sub(1);
        let (axis, _) = k.iter().enumerate().min_by_key(stride)?;
        let bytes = k.len().saturating_mul(own.len()).saturating_mul(product.element_bytes());
        let matters = bytes > LEVEL1_BYTES && own.len() * MOST_UNEQUAL > leading.len();
        // The small route's sums over several axes are never cut, and whether a product takes it depends on the CPU.
        (axis > 0 && matters && k.len() > BLOCK).then_some(Self { leader, axis })
    }

    /// Products that add up to this one, in order: the squares, and then the terms that fill none.
    #[cold]
    pub fn pieces(&self, product: &Product) -> SmallVec<[Product; 3]> {
        let mut axes: SmallVec<[Axis; 8]> = product.k.iter().copied().collect();
        let (mut pieces, mut square) = (SmallVec::<[Product; 3]>::new(), Axes::new());
        let side = SIDE_BYTES / product.element_bytes();
        for index in [0, self.axis] {
            let axis @ Axis { len, .. } = axes[index];
            let side = if len <= side + side / 2 { len } else { side };
            let whole = len - len % side;
            if whole < len {
                axes[index].len = len - whole;
                let mut k: Axes = square.iter().chain(&axes).copied().collect();
                k.arrange(self.leader);
                let origin = add(product.origin, axis.scaled(whole as isize).strides);
                // They have β = 1.
                let scales = product.scales.max(Scales::Real);
                pieces.push(Product {
                    k,
                    origin,
                    level: Level::Edge,
                    reads_c: true,
                    scales,
                    ..product.clone()
                });
            }
            square.push(Axis { len: side, ..axis });
            axes[index] = Axis { len: whole / side, ..axis.scaled(side as isize) };
        }
        let k = square.iter().chain(&axes).copied().collect();
        pieces.insert(0, Product { k, level: Level::Squares, ..product.clone() });
        pieces.iter_mut().rev().skip(1).for_each(|piece| piece.finishes = false);
        pieces
    }
}
