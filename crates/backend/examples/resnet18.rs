//! Classifies a photo with the published weights of `timm/resnet18.a1_in1k`.
//!
//! `cargo run --release -p unsnag-backend --example resnet18 -- model.safetensors photo.jpg`
//!
//! It prints ImageNet's five likeliest classes, or with `--logits`, all 1000 logits.

use std::error::Error;
use std::time::Instant;

use image::imageops::FilterType;
use unsnag::{Padding, Tensor};
use unsnag_backend::{Checkpoint, Device, Graph, Moments, Value, Window};

type Outcome<T> = Result<T, Box<dyn Error>>;

const SIDE: u32 = 224;
/// The network was trained to see the middle of a photo that is scaled to this.
const SCALED_SIDE: u32 = 235;
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

struct Builder {
    graph: Graph,
    file: Checkpoint,
}

impl Builder {
    /// As a constant, so that it is folded and packed once.
    fn weights(&mut self, layer: &str, part: &str) -> Outcome<Value> {
        Ok(self.graph.constant(self.file.tensor(&format!("{layer}.{part}"))?))
    }

    fn conv_and_norm(
        &mut self,
        x: Value,
        [conv, norm]: [&str; 2],
        stride: usize,
    ) -> Outcome<Value> {
        let filter = self.weights(conv, "weight")?;
        let half = self.graph.shape(filter)?.last().map_or(0, |size| size / 2);
        let x = self.graph.conv(
            x,
            filter,
            &Window::new().stride(&[stride; 2]).padding(Padding::Explicit(&[(half, half); 2])),
        )?;
        let moments = Moments {
            mean: self.weights(norm, "running_mean")?,
            variance: self.weights(norm, "running_var")?,
        };
        let (scale, shift) = (self.weights(norm, "weight")?, self.weights(norm, "bias")?);
        Ok(self.graph.batch_norm(x, moments, scale, shift, 1e-5)?)
    }

    fn block(&mut self, mut x: Value, name: &str, stride: usize) -> Outcome<Value> {
        let part = |part: &str| format!("{name}.{part}");
        let y = self.conv_and_norm(x, [&part("conv1"), &part("bn1")], stride)?;
        let y = self.graph.relu(y)?;
        let y = self.conv_and_norm(y, [&part("conv2"), &part("bn2")], 1)?;
        if stride > 1 {
            x = self.conv_and_norm(x, [&part("downsample.0"), &part("downsample.1")], stride)?;
        }
        Ok(self.graph.add(y, x).and_then(|sum| self.graph.relu(sum))?)
    }

    fn logits(&mut self, pixels: Value) -> Outcome<Value> {
        let mut x = self.graph.permute(pixels, &[0, 3, 1, 2])?;
        x = self.conv_and_norm(x, ["conv1", "bn1"], 2)?;
        x = self.graph.relu(x)?;
        x = self.graph.max_pool(
            x,
            &[3, 3],
            &Window::new().stride(&[2, 2]).padding(Padding::Explicit(&[(1, 1); 2])),
        )?;
        for layer in 1..=4 {
            x = self.block(x, &format!("layer{layer}.0"), layer.min(2))?;
            x = self.block(x, &format!("layer{layer}.1"), 1)?;
        }
        let (features, weights, bias) = (
            self.graph.mean(x, &[2, 3])?,
            self.weights("fc", "weight")?,
            self.weights("fc", "bias")?,
        );
        let weights = self.graph.permute(weights, &[1, 0])?;
        Ok(self.graph.matmul(features, weights).and_then(|x| self.graph.add(x, bias))?)
    }
}

/// One that is already the right size is taken as it is.
fn read_photo(path: &str) -> Outcome<Tensor<f32>> {
    let mut photo = image::open(path).map_err(|error| format!("{path:?}: {error}"))?;
    if (photo.width(), photo.height()) != (SIDE, SIDE) {
        let margin = (SCALED_SIDE - SIDE).div_ceil(2);
        photo = photo
            .resize_to_fill(SCALED_SIDE, SCALED_SIDE, FilterType::CatmullRom)
            .crop_imm(margin, margin, SIDE, SIDE);
    }
    let bytes = photo.into_rgb8().into_raw();
    let normal = |i: usize| (f32::from(bytes[i]) / 255.0 - MEANS[i % 3]) / DEVIATIONS[i % 3];
    Ok(Tensor::from_fn(&[1, SIDE as usize, SIDE as usize, 3], normal)?)
}

fn classify(weights: &str, photo: &str, wants_logits: bool) -> Outcome<()> {
    let (photo, mut builder) =
        (read_photo(photo)?, Builder { graph: Graph::new(), file: Checkpoint::open(weights)? });
    let pixels = builder.graph.input("photo", photo.shape())?;
    let logits = builder.logits(pixels)?;
    let odds = builder.graph.softmax(logits, 1)?;
    let mut plan = Device::builder().build()?.compile(&builder.graph, &[logits, odds])?;
    drop(builder);

    let (inputs, mut times) = ([(pixels, photo.view())], Vec::new());
    for _ in 0..21 {
        let start = Instant::now();
        plan.run(&inputs)?;
        times.push(start.elapsed());
    }
    times.sort();
    eprintln!("{:.3} ms a photo", times[times.len() / 2].as_secs_f64() * 1e3);

    let outputs = plan.run(&inputs)?;
    if wants_logits {
        println!("{:?}", outputs[0].to_vec()?);
        return Ok(());
    }
    let mut classes: Vec<_> = outputs[1].iter().enumerate().collect();
    classes.sort_by(|a, b| b.1.total_cmp(&a.1));
    classes
        .iter()
        .take(5)
        .for_each(|(class, odds)| println!("class {class:3}  {:5.1}%", 100.0 * odds));
    Ok(())
}

fn main() -> std::process::ExitCode {
    let outcome = match &std::env::args().collect::<Vec<_>>()[1..] {
        [weights, photo] => classify(weights, photo, false),
        [weights, photo, flag] if flag == "--logits" => classify(weights, photo, true),
        _ => Err("the arguments are WEIGHTS PHOTO [--logits]".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(std::process::ExitCode::FAILURE, |()| std::process::ExitCode::SUCCESS)
}
