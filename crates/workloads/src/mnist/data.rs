//! Labelled digits: finding their files, holding some out, and making batches.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use unsnag_backend::{Plan, Value};

use super::{files, idx};
use crate::Examples;
use crate::classes::one_hot;

pub const SIDE: usize = 28;
pub const PIXELS: usize = SIDE * SIDE;
pub const CLASSES: usize = 10;

pub struct Digits {
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}

impl Digits {
    /// Writes only the images, scaled to [0, 1], for a plan that does not train.
    pub fn show(&self, plan: &mut Plan, images: Value, chosen: &[usize]) -> anyhow::Result<()> {
        let mut images = plan.input_mut(images)?;
        let rows = images.as_mut_slice().expect("inputs are row-major").chunks_mut(PIXELS);
        for (row, index) in rows.zip(chosen) {
            let pixels = &self.pixels[index * PIXELS..];
            row.iter_mut().zip(pixels).for_each(|(it, &pixel)| *it = f32::from(pixel) / 255.0);
        }
        Ok(())
    }

    /// The first nine tenths, and the last.
    pub fn hold_out_a_tenth(mut self) -> anyhow::Result<(Self, Self)> {
        ensure!(self.count() > 1, "one digit is too few to train on some and hold out others");
        let kept = self.count() - (self.count() / 10).max(1);
        let held_out = Self {
            pixels: self.pixels.split_off(kept * PIXELS),
            labels: self.labels.split_off(kept),
        };
        Ok((self, held_out))
    }
}

impl Examples for Digits {
    fn count(&self) -> usize {
        self.labels.len()
    }

    fn feed(&self, plan: &mut Plan, inputs: [Value; 2], chosen: &[usize]) -> anyhow::Result<()> {
        one_hot(&mut plan.input_mut(inputs[1])?, chosen.iter().map(|&it| self.labels[it].into()));
        self.show(plan, inputs[0], chosen)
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
