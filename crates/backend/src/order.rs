//! The order in memory of a tensor's axes, always listed from the slowest.

use unsnag::{Error, Layout};

pub fn of(layout: &Layout) -> Vec<usize> {
    let mut order: Vec<usize> = (0..layout.rank()).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides()[axis].unsigned_abs()));
    order
}

pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&axis| order[axis]);
    inverse
}

/// The layout with no gaps.
pub fn dense(shape: &[usize], order: &[usize]) -> Result<Layout, Error> {
    if order.is_sorted() {
        return Layout::row_major(shape);
    }
    let ordered: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    Layout::row_major(&ordered)?.permute(&inverse(order))
}

/// Whether it has the same elements more than once.
pub fn is_broadcast(layout: &Layout) -> bool {
    layout.shape().iter().zip(layout.strides()).any(|(&len, &stride)| len > 1 && stride == 0)
}
