//! Labelled digits: finding their files, holding some out, and making batches.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use unsnag::Tensor;

use super::{files, idx};

pub const SIDE: usize = 28;
pub const PIXELS: usize = SIDE * SIDE;
pub const CLASSES: usize = 10;

pub struct Digits {
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}

impl Digits {
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// The first nine tenths, and the last.
    pub fn hold_out_a_tenth(mut self) -> anyhow::Result<(Self, Self)> {
        ensure!(self.len() > 1, "one digit is too few to train on some and hold out others");
        let kept = self.len() - (self.len() / 10).max(1);
        let held_out = Self {
            pixels: self.pixels.split_off(kept * PIXELS),
            labels: self.labels.split_off(kept),
        };
        Ok((self, held_out))
    }
}

/// The digits to train on, and those to hold out.
pub fn load(directory: &Path) -> anyhow::Result<(Digits, Digits)> {
    let [training, test] = files::find(directory)?.map(|pair| pair.map(load_pair).transpose());
    match (training?, test?) {
        (Some(training), Some(test)) => Ok((training, test)),
        (training, test) => training.or(test).expect("one pair was found").hold_out_a_tenth(),
    }
}

fn load_pair([image_path, label_path]: files::Pair) -> anyhow::Result<Digits> {
    let ([count, height, width], pixels) =
        idx::read(&image_path).with_context(|| format!("{image_path:?}"))?;
    let ([label_count], labels) =
        idx::read(&label_path).with_context(|| format!("{label_path:?}"))?;
    ensure!(
        [height, width] == [SIDE; 2],
        "{image_path:?} has images of {height}×{width}, not {SIDE}×{SIDE}"
    );
    ensure!(
        count == label_count,
        "{image_path:?} has {count} images, but {label_path:?} has {label_count} labels"
    );
    if let Some((index, label)) =
        labels.iter().enumerate().find(|&(_, &label)| usize::from(label) >= CLASSES)
    {
        bail!(
            "{label_path:?} has the label {label} at index {index}, but labels must be from 0 to 9"
        );
    }
    Ok(Digits { pixels, labels })
}

pub struct Batch {
    /// Scaled to [0, 1].
    pub images: Tensor<f32>,
    /// One-hot.
    pub targets: Tensor<f32>,
}

impl Batch {
    pub fn new(len: usize) -> anyhow::Result<Self> {
        Ok(Self {
            images: Tensor::zeros(&[len, PIXELS])?,
            targets: Tensor::zeros(&[len, CLASSES])?,
        })
    }

    /// Takes as many of `indices` as fit. If there are fewer, the other rows stay as they were.
    pub fn fill(&mut self, digits: &Digits, indices: impl Iterator<Item = usize>) {
        let rows = self
            .images
            .as_mut_slice()
            .chunks_mut(PIXELS)
            .zip(self.targets.as_mut_slice().chunks_mut(CLASSES));
        for ((image, target), index) in rows.zip(indices) {
            let pixels = &digits.pixels[index * PIXELS..];
            image
                .iter_mut()
                .zip(pixels)
                .for_each(|(value, &pixel)| *value = f32::from(pixel) / 255.0);
            target.fill(0.0);
            target[usize::from(digits.labels[index])] = 1.0;
        }
    }
}
