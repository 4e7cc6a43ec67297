//! The first five convolutions of Inception v3, and a head.

use anyhow::Result;
use unsnag::{Padding, Tensor};
use unsnag_backend::{Moments, Value, Window};

use super::layers::{EPSILON, Layers, Start};

/// Of an image that leaves one position.
pub const LEAST_SIDE: usize = 27;

/// Each convolution's output channels, size, stride and padding, and whether a max pool follows.
const STEM: [(usize, usize, usize, Padding<'_>, bool); 5] = [
    (32, 3, 2, Padding::Valid, false),
    (32, 3, 1, Padding::Valid, false),
    (64, 3, 1, Padding::SameUpper, true),
    (80, 1, 1, Padding::Valid, false),
    (192, 3, 1, Padding::Valid, true),
];

pub fn features(layers: &mut Layers<'_>, mut x: Value) -> Result<Value> {
    for (number, (channels, size, stride, padding, is_pooled)) in (1..).zip(STEM) {
        let name = |part| format!("conv{number}{part}");
        let filter = layers.filter(&name(".weights"), x, channels, [size; 2])?;
        let scale = layers.parameter(&name(".scale"), &[channels], Start::Filled(1.0))?;
        let shift = layers.parameter(&name(".shift"), &[channels], Start::Filled(0.0))?;
        x = layers.conv(
            &name(""),
            x,
            filter,
            &Window::new().stride(&[stride; 2]).padding(padding),
        )?;
        let graph = &mut layers.graph;
        let mut frozen = |x| Tensor::from_fn(&[channels], |_| x).map(|it| graph.constant(it));
        let moments = Moments { mean: frozen(0.0)?, variance: frozen(1.0)? };
        x = graph.batch_norm(x, moments, scale, shift, EPSILON)?;
        x = layers.relu(&name(".output"), x)?;
        if is_pooled {
            x = layers.max_pool(&name(".pooled"), x)?;
        }
    }
    Ok(layers.graph.mean(x, &[2, 3])?)
}

pub fn head(layers: &mut Layers<'_>, features: Value, classes: usize) -> Result<Value> {
    let shape = [layers.graph.shape(features)?[1], classes];
    let weights = layers.parameter("head.weights", &shape, Start::Uniform(0.01))?;
    let bias = layers.parameter("head.bias", &[classes], Start::Filled(0.0))?;
    Ok(layers.graph.matmul(features, weights).and_then(|x| layers.graph.add(x, bias))?)
}
