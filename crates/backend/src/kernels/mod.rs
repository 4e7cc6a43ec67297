//! What each op computes.

mod attention;
mod descent;
mod dropout;
mod indexing;
mod map;
mod math;
mod narrow;
mod normalize;
mod number;
mod parallel;
mod pooling;
mod product;
mod rows;
mod softmax;
mod typed;
mod weights;
mod winograd;

pub use attention::attention;
pub use descent::{check_finite, descend};
pub use dropout::dropout_mask;
pub use indexing::{concat, copy, gather, gather_gradient, scatter};
pub use map::LoopNest;
pub use narrow::{
    exact_matmul, exact_scratch, integer_matmul, integer_scratch, quantization_range,
    quantize_rows, row_len,
};
pub use normalize::{normalize, normalize_gradient};
pub use parallel::MIN_COST_PER_THREAD;
pub use product::{product, scratch};
pub use rows::{cumulate, rank, reduce};
pub use softmax::{
    cross_entropy, cross_entropy_gradient, label_loss, label_loss_gradient, softmax,
};
pub use typed::typed;
use unsnag::Layout;
pub use weights::HIDDEN;
pub use winograd::WinogradFilter;

use crate::op::{Kernel, Product};

/// A rough time for a kernel, where adding two elements takes 1.
pub fn cost(kernel: &Kernel, first_input: &Layout, output: &Layout) -> usize {
    const TERMS_PER_ADDITION: usize = 16;
    let terms = match (kernel, first_input.shape()) {
        (
            Kernel::Product(
                Product::Matmul | Product::PackedMatmul(_) | Product::Integers { .. },
                _,
            ),
            [.., terms],
        ) => *terms,
        (
            Kernel::Product(Product::Conv(..) | Product::PackedConv(..) | Product::Winograd(..), _),
            [_, channels, ..],
        ) => *channels,
        (Kernel::IntegerMatmul(weights), _) => weights.0.shape()[0],
        _ => 0,
    };
    output.len().saturating_mul(terms / TERMS_PER_ADDITION + 1).saturating_add(first_input.len())
}
