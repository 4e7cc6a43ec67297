//! Improves an order by simulated annealing. A move turns `(a · b) · c` into `(a · c) · b`, which
//! changes only two products, so it is judged by the ratio of their costs after and before.

use fastrand::Rng;

use super::tree::{Node, Tree};
use crate::tensor::Error;

/// A move that doubles the two costs is taken with a chance of 2 to the minus this, at the start
/// and at the end.
const STRICTNESS: [f64; 2] = [1.0, 30.0];

/// Tries a move at each node, `sweeps` times over. Products larger than `cap` are discouraged.
pub fn improve(tree: &mut Tree, sweeps: usize, cap: f64, random: &mut Rng) -> Result<(), Error> {
    let square = |x: f64| x * x;
    let weight = |node: &Node| node.cost * square(square((node.size / cap).max(1.0)));
    for sweep in 0..sweeps {
        super::check_cancel()?;
        let [first, last] = STRICTNESS;
        let strictness = first * libm::pow(last / first, (sweep + 1) as f64 / sweeps as f64);
        for upper in tree.operands..tree.nodes.len() {
            let mut shuffled = |node: usize| {
                let [one, other] = tree.nodes[node].children?;
                Some(if random.bool() { [one, other] } else { [other, one] })
            };
            let Some([one, other]) = shuffled(upper) else { continue };
            let (lower, c) = if one >= tree.operands { (one, other) } else { (other, one) };
            let Some([a, b]) = shuffled(lower) else { continue };

            let nodes = &tree.nodes;
            let new_lower = tree.product(&nodes[a], &nodes[c]);
            let new_upper = tree.product(&new_lower, &nodes[b]);
            let ratio =
                (weight(&new_lower) + new_upper.cost) / (weight(&nodes[lower]) + nodes[upper].cost);
            if ratio <= 1.0 || random.f64() < libm::pow(ratio, -strictness) {
                tree.nodes[lower] = Node { children: Some([a, c]), ..new_lower };
                tree.nodes[upper] = Node { children: Some([lower, b]), ..new_upper };
            }
        }
    }
    Ok(())
}
