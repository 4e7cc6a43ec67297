//! What each op computes.

mod cross_entropy;
mod map;
mod parallel;

pub use parallel::{MIN_COST_PER_THREAD, for_each};
use unsnag::{Error, Executor, Layout, Matmul, View, ViewMut};

use crate::op::Kernel;

/// In about the time of one element of an addition.
pub fn cost(kernel: Kernel, first_input: &Layout, output: &Layout) -> usize {
    const TERMS_PER_ADDITION: usize = 16;
    match (kernel, first_input.shape()) {
        (Kernel::Matmul { .. }, [.., terms]) => output
            .len()
            .saturating_mul(terms / TERMS_PER_ADDITION + 1)
            .saturating_add(first_input.len()),
        (Kernel::Map(_), _) => output.len(),
        _ => first_input.len().saturating_mul(cross_entropy::COST_PER_LOGIT),
    }
}

/// The shapes and layouts are as the graph made them for this kernel.
pub fn run(
    kernel: Kernel,
    inputs: [Option<View<'_, f32>>; 3],
    mut output: ViewMut<'_, f32>,
    executor: &dyn Executor,
) -> Result<(), Error> {
    fn contiguous<'a>(view: View<'a, f32>) -> &'a [f32] {
        view.as_slice().expect("the graph made it contiguous")
    }
    if let (Kernel::Matmul { alpha, beta, activation }, [Some(a), Some(b), bias]) =
        (kernel, &inputs)
    {
        let product = Matmul::new(a, b).alpha(alpha).beta(beta).activation(activation);
        return bias.iter().fold(product, Matmul::bias).run(executor, output);
    }
    let output = output.as_mut_slice().expect("outputs are contiguous");
    match (kernel, inputs) {
        (Kernel::Map(map), [Some(a), b, None]) => {
            map::run(map, [&a, b.as_ref().unwrap_or(&a)], output, executor)
        }
        (Kernel::CrossEntropy, [Some(logits), Some(targets), None]) => {
            cross_entropy::losses(contiguous(logits), contiguous(targets), output, executor)
        }
        (Kernel::CrossEntropyGradient, [Some(logits), Some(targets), Some(weights)]) => {
            cross_entropy::gradient(
                contiguous(logits),
                contiguous(targets),
                contiguous(weights),
                output,
                executor,
            )
        }
        _ => unreachable!("the graph gives each kernel its inputs"),
    }
}
