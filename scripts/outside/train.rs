//! The program of a new crate that depends on ours, for `test-install`.

use unsnag::Tensor;
use unsnag_backend::{Device, Error, Graph, Optimizer};

fn main() -> Result<(), Error> {
    let points = Tensor::from_fn(&[96, 96], |i| f32::from(i % 97 == 0))?;
    assert_eq!(unsnag::einsum("ij,jk->ik", &[points.view(), points.view()])?, points);

    let (device, mut graph) = (Device::builder().threads(2).build()?, Graph::new());
    let weights = graph.parameter(&device.parameter("weights", Tensor::zeros(&[96, 96])?)?);
    let points = graph.constant(points);
    let logits = graph.matmul(points, weights)?;
    let loss = graph.softmax_cross_entropy(logits, points)?;
    let step = graph.minimize(loss, Optimizer::adam(1.0))?;
    let mut plan = device.compile(&graph, &[step])?;
    let mut train = || plan.run(&[]).map(|outputs| outputs[0].iter().sum::<f32>());
    let [first, _, third] = [train()?, train()?, train()?];
    assert!(third < first / 2.0);
    println!("the loss fell from {first} to {third}");
    Ok(())
}
