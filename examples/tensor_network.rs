//! Counts the ways to tile a chessboard with dominoes, by contracting a network of 64 tensors.
//!
//! Each square is a tensor, with an axis for each neighbour that says whether a domino covers
//! both. It is 1 where exactly one does.

use unsnag::{CurrentPool, Einsum, EinsumSpec, Error, Tensor};

const SIDE: usize = 8;

/// The labels of a square's edges: even for the edge to the right, and odd for the one below.
fn edges(square: usize) -> Vec<usize> {
    let (row, column) = (square / SIDE, square % SIDE);
    let left = (column > 0).then(|| 2 * (square - 1));
    let above = (row > 0).then(|| 2 * (square - SIDE) + 1);
    let right = (column + 1 < SIDE).then_some(2 * square);
    let below = (row + 1 < SIDE).then_some(2 * square + 1);
    [left, above, right, below].into_iter().flatten().collect()
}

fn main() -> Result<(), Error> {
    let labels: Vec<_> = (0..SIDE * SIDE).map(edges).collect();
    let square =
        |edges: &Vec<_>| Tensor::from_fn(&vec![2; edges.len()], |i| f64::from(i.is_power_of_two()));
    let squares = labels.iter().map(square).collect::<Result<Vec<_>, _>>()?;
    let operands: Vec<_> = squares.iter().map(Tensor::view).collect();

    let plan = Einsum::builder(EinsumSpec::new(labels)).memory_limit(16 << 20).plan(&operands)?;
    println!("{plan}");

    let mut tilings = Tensor::zeros(plan.output_shape())?;
    plan.run(&CurrentPool, &operands, &mut tilings)?;
    println!("{} tilings", tilings.as_slice()[0]);
    Ok(())
}
