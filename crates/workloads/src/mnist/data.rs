//! Labelled digits: finding their files, holding some out, and making batches.

use std::path::Path;

use anyhow::{bail, ensure};
use unsnag_backend::{Plan, Value};

use super::{files, idx};
use crate::Examples;
use crate::classes::{one_hot, rows};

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
        for (row, index) in rows(&mut plan.input_mut(images)?, 1).zip(chosen) {
            let pixels = &self.pixels[index * PIXELS..];
            row.iter_mut().zip(pixels).for_each(|(it, &pixel)| *it = f32::from(pixel) / 255.0);
        }
        Ok(())
    }

    /// The first nine tenths, and the last.
    pub fn hold_out_a_tenth(mut self) -> anyhow::Result<(Self, Self)> {
        ensure!(self.count() > 1, "one digit is too few to train on some and hold out others");
        let kept = self.count() - (self.count() / 10).max(1);
        let (pixels, labels) = (self.pixels.split_off(kept * PIXELS), self.labels.split_off(kept));
        Ok((self, Self { pixels, labels }))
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

fn load_pair([images, labels]: files::Pair) -> anyhow::Result<Digits> {
    let ([count, height, width], pixels) = idx::read(&images)?;
    let ([labelled], classes) = idx::read(&labels)?;
    let is_right_size = [height, width] == [SIDE; 2];
    ensure!(is_right_size, "{images:?} has images of {height}×{width}, not {SIDE}×{SIDE}");
    ensure!(
        count == labelled,
        "{images:?} has {count} images, but {labels:?} has {labelled} labels"
    );
    if let Some(index) = classes.iter().position(|&label| usize::from(label) >= CLASSES) {
        let label = classes[index];
        bail!("{labels:?} has the label {label} at index {index}, but labels must be from 0 to 9");
    }
    Ok(Digits { pixels, labels: classes })
}
