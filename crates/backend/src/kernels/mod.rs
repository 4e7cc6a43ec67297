//! What each op computes.

mod adam;
mod map;
mod math;
mod narrow;
mod parallel;
mod pooling;
mod product;
mod softmax;

pub use adam::adam;
pub use map::LoopNest;
pub use narrow::{integer_matmul, integer_scratch, quantize_rows, row_len, widen};
pub use parallel::MIN_COST_PER_THREAD;
pub use product::{product, scratch};
pub use softmax::{cross_entropy, cross_entropy_gradient, softmax};
use unsnag::Layout;

use crate::op::{Kernel, Product};

/// A rough time for a kernel, where adding two elements takes 1.
pub fn cost(kernel: &Kernel, first_input: &Layout, output: &Layout) -> usize {
    const TERMS_PER_ADDITION: usize = 16;
    let terms = match (kernel, first_input.shape()) {
        (Kernel::Product(Product::Matmul | Product::PackedMatmul(_), _), [.., terms]) => *terms,
        (Kernel::Product(Product::Conv(..) | Product::PackedConv(..), _), [_, channels, ..]) => {
            *channels
        }
        (Kernel::IntegerMatmul(weights), _) => weights.0.shape()[0],
        _ => 0,
    };
    output.len().saturating_mul(terms / TERMS_PER_ADDITION + 1).saturating_add(first_input.len())
}
