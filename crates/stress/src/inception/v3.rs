//! Inception v3 of Szegedy and others, without its auxiliary head. Its parameters have torchvision's and timm's names.

use anyhow::Result;
use unsnag::Padding;
use unsnag_backend::{Value, Window};

use super::layers::{EPSILON, Layers, Start};

/// Of an image that leaves one position.
pub const LEAST_SIDE: usize = 75;
pub const HEAD: [&str; 2] = ["fc.weight", "fc.bias"];
pub const FIRST: &str = "Conv2d_1a_3x3.conv.weight";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Same,
    Valid,
    /// With a stride of 2, and no padding.
    Halving,
    /// Of the mean of each 3×3 window.
    Pooled,
}
use Kind::{Halving, Pooled, Same, Valid};

/// A convolution with its normalisation and its ReLU: the end of its name, its channels and its size.
type Unit = (&'static str, usize, [usize; 2], Kind);

const POINT: [usize; 2] = [1, 1];
const SQUARE: [usize; 2] = [3, 3];
const WIDE: [usize; 2] = [1, 7];
const TALL: [usize; 2] = [7, 1];

pub fn features(layers: &mut Layers<'_>, images: Value) -> Result<Value> {
    let first = [
        ("1a_3x3", 32, SQUARE, Halving),
        ("2a_3x3", 32, SQUARE, Valid),
        ("2b_3x3", 64, SQUARE, Same),
    ];
    let mut x = chain(layers, "Conv2d_", images, &first)?;
    x = layers.max_pool("maxpool1", x)?;
    x = chain(
        layers,
        "Conv2d_",
        x,
        &[("3b_1x1", 80, POINT, Valid), ("4a_3x3", 192, SQUARE, Valid)],
    )?;
    x = layers.max_pool("maxpool2", x)?;
    for (name, pooled) in [("5b", 32), ("5c", 64), ("5d", 64)] {
        x = block(
            layers,
            name,
            x,
            &[
                &[("1x1", 64, POINT, Same)],
                &[("5x5_1", 48, POINT, Same), ("5x5_2", 64, [5, 5], Same)],
                &[
                    ("3x3dbl_1", 64, POINT, Same),
                    ("3x3dbl_2", 96, SQUARE, Same),
                    ("3x3dbl_3", 96, SQUARE, Same),
                ],
                &[("_pool", pooled, POINT, Pooled)],
            ],
        )?;
    }
    x = block(
        layers,
        "6a",
        x,
        &[
            &[("3x3", 384, SQUARE, Halving)],
            &[
                ("3x3dbl_1", 64, POINT, Same),
                ("3x3dbl_2", 96, SQUARE, Same),
                ("3x3dbl_3", 96, SQUARE, Halving),
            ],
            &[],
        ],
    )?;
    for (name, inner) in [("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)] {
        x = block(
            layers,
            name,
            x,
            &[
                &[("1x1", 192, POINT, Same)],
                &[
                    ("7x7_1", inner, POINT, Same),
                    ("7x7_2", inner, WIDE, Same),
                    ("7x7_3", 192, TALL, Same),
                ],
                &[
                    ("7x7dbl_1", inner, POINT, Same),
                    ("7x7dbl_2", inner, TALL, Same),
                    ("7x7dbl_3", inner, WIDE, Same),
                    ("7x7dbl_4", inner, TALL, Same),
                    ("7x7dbl_5", 192, WIDE, Same),
                ],
                &[("_pool", 192, POINT, Pooled)],
            ],
        )?;
    }
    x = block(
        layers,
        "7a",
        x,
        &[
            &[("3x3_1", 192, POINT, Same), ("3x3_2", 320, SQUARE, Halving)],
            &[
                ("7x7x3_1", 192, POINT, Same),
                ("7x7x3_2", 192, WIDE, Same),
                ("7x7x3_3", 192, TALL, Same),
                ("7x7x3_4", 192, SQUARE, Halving),
            ],
            &[],
        ],
    )?;
    for name in ["7b", "7c"] {
        x = forked_block(layers, name, x)?;
    }
    Ok(layers.graph.mean(x, &[2, 3])?)
}

pub fn head(layers: &mut Layers<'_>, features: Value, classes: usize) -> Result<Value> {
    let shape = [classes, layers.graph.shape(features)?[1]];
    let weights = layers.parameter(HEAD[0], &shape, Start::Uniform(0.01))?;
    let bias = layers.parameter(HEAD[1], &[classes], Start::Filled(0.0))?;
    let (graph, order) = (&mut layers.graph, [1, 0]);
    let product = graph.permute(weights, &order).and_then(|it| graph.matmul(features, it))?;
    Ok(graph.add(product, bias)?)
}

/// Branches side by side. An empty one is a max pool.
fn block(layers: &mut Layers<'_>, name: &str, x: Value, branches: &[&[Unit]]) -> Result<Value> {
    let (name, mut parts) = (format!("Mixed_{name}"), Vec::new());
    for branch in branches {
        parts.push(match branch {
            [] => layers.max_pool(&format!("{name}.pool"), x),
            units => chain(layers, &format!("{name}.branch"), x, units),
        }?);
    }
    Ok(layers.graph.concat(&parts, 1).and_then(|all| layers.graph.name(all, &name))?)
}

/// Two of its branches each end in two.
fn forked_block(layers: &mut Layers<'_>, name: &str, x: Value) -> Result<Value> {
    let (name, prefix) = (format!("Mixed_{name}"), format!("Mixed_{name}.branch"));
    let mut branch = |x, units: &[Unit]| chain(layers, &prefix, x, units);
    let plain = branch(x, &[("1x1", 320, POINT, Same)])?;
    let short = branch(x, &[("3x3_1", 384, POINT, Same)])?;
    let long = branch(x, &[("3x3dbl_1", 448, POINT, Same), ("3x3dbl_2", 384, SQUARE, Same)])?;
    let parts = [
        plain,
        branch(short, &[("3x3_2a", 384, [1, 3], Same)])?,
        branch(short, &[("3x3_2b", 384, [3, 1], Same)])?,
        branch(long, &[("3x3dbl_3a", 384, [1, 3], Same)])?,
        branch(long, &[("3x3dbl_3b", 384, [3, 1], Same)])?,
        branch(x, &[("_pool", 192, POINT, Pooled)])?,
    ];
    Ok(layers.graph.concat(&parts, 1).and_then(|all| layers.graph.name(all, &name))?)
}

fn chain(layers: &mut Layers<'_>, prefix: &str, x: Value, units: &[Unit]) -> Result<Value> {
    units.iter().try_fold(x, |x, &own| unit(layers, &format!("{prefix}{}", own.0), x, own))
}

fn unit(
    layers: &mut Layers<'_>,
    name: &str,
    x: Value,
    (_, channels, size, kind): Unit,
) -> Result<Value> {
    let filter = layers.filter(&format!("{name}.conv.weight"), x, channels, size)?;
    let mut vector =
        |part, start| layers.parameter(&format!("{name}.bn.{part}"), &[channels], start);
    let (scale, shift) =
        (vector("weight", Start::Filled(1.0))?, vector("bias", Start::Filled(0.0))?);
    let (mean, variance) =
        (vector("running_mean", Start::Frozen(0.0))?, vector("running_var", Start::Frozen(1.0))?);

    // The frozen normalisation scales the filter and not its result, which the backward pass would then need too.
    let graph = &mut layers.graph;
    let epsilon = graph.number(unsnag_backend::Dtype::F32, EPSILON)?;
    let deviation = graph.add(variance, epsilon).and_then(|it| graph.sqrt(it))?;
    let factor = graph.divide(scale, deviation)?;
    let offset = graph.multiply(mean, factor).and_then(|moved| graph.subtract(shift, moved))?;
    let (factor, offset) =
        (graph.reshape(factor, &[channels, 1, 1, 1])?, graph.reshape(offset, &[channels, 1, 1])?);
    let filter = graph.multiply(filter, factor)?;

    let window = match kind {
        Same => Window::new().padding(Padding::SameUpper),
        Valid | Pooled => Window::new(),
        Halving => Window::new().stride(&[2, 2]),
    };
    let (mut y, graph) = (layers.conv(name, x, filter, &window)?, &mut layers.graph);
    if kind == Pooled {
        // Both are linear, so the pool can come second, where there are far fewer channels.
        y = graph.average_pool(y, &SQUARE, &Window::new().padding(Padding::SameUpper))?;
    }
    let y = graph.add(y, offset)?;
    layers.relu(name, y)
}
