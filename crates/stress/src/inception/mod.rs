//! The out-of-memory workload: Inception v3 or its stem, on large images.

mod dump;
mod job;
mod layers;
mod model;
mod parts;
mod photos;
mod picture;
mod pretrained;
mod progress;
mod stem;
mod stripes;
mod v3;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use model::{MAX_COUNT, Network};

use crate::training;

const COLOURS: usize = 3;
const MAX_SIDE: usize = 1 << 14;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    own: Flags,
    #[command(flatten)]
    common: training::Options,
}

#[derive(clap::Args)]
struct Flags {
    /// The network
    #[arg(long, value_enum, default_value = "stem")]
    model: Network,
    /// Start from this safetensors file of torchvision's or timm's Inception v3
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// A folder with a folder of JPEG or PNG photos for each class [default: generate stripes]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Resume from this file if it exists, and save to it every minute and at the end
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Batches to classify, or to train on. Those of the checkpoint count
    #[arg(long, value_name = "N", default_value_t = 10)]
    steps: usize,
    /// Images in each step
    #[arg(long, value_name = "N", default_value_t = 32)]
    batch: usize,
    /// What every image is scaled to
    #[arg(long, value_name = "HEIGHTxWIDTH", default_value = "400x640", value_parser = parse_size)]
    image_size: [usize; 2],
    /// Train, and not only run forward
    #[arg(long)]
    train: bool,
    /// Take each batch in parts of so many images, which gives the same gradient in less memory [default: the most that fit]
    #[arg(long, value_name = "N")]
    micro_batch: Option<usize>,
    /// How far each step moves the weights [default: 0.02 for the stem, and 0.0001 for v3]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f32>,
    /// The share of the head's inputs that training drops [default: 0 for the stem, and 0.5 for v3]
    #[arg(long, value_name = "SHARE")]
    dropout: Option<f32>,
    /// Write the first step's images, labels, logits and gradients as safetensors, to compare with another framework
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Write what each ReLU gives for those images too, which is large
    #[arg(long, requires = "dump")]
    dump_activations: bool,
}

/// One number is a square.
fn parse_size(text: &str) -> anyhow::Result<[usize; 2]> {
    let (height, width) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    let side = |side: &str| side.trim().parse().context("it must be like 400x640");
    Ok([side(height)?, side(width)?])
}

impl Flags {
    fn learning_rate(&self) -> f32 {
        self.learning_rate.unwrap_or(if self.model == Network::Stem { 0.02 } else { 1e-4 })
    }

    fn dropout(&self) -> f32 {
        self.dropout.unwrap_or(if self.model == Network::Stem { 0.0 } else { 0.5 })
    }

    fn check(&self) -> anyhow::Result<()> {
        let part = self.micro_batch.unwrap_or(1);
        let counts = [("steps", self.steps), ("batch", self.batch), ("micro-batch", part)];
        training::check_flags(self.learning_rate(), &counts)?;
        ensure!(self.batch <= MAX_COUNT, "--batch may be at most {MAX_COUNT}");
        ensure!(
            self.checkpoint.is_none() || self.steps <= MAX_COUNT,
            "a checkpoint counts at most {MAX_COUNT} --steps"
        );
        ensure!((0.0..1.0).contains(&self.dropout()), "--dropout must be from 0 to below 1");
        ensure!(self.weights.is_none() || self.model == Network::V3, "--weights needs --model v3");
        let real = |path: &Option<PathBuf>| {
            path.as_ref().map(|it| it.canonicalize().unwrap_or(it.clone()))
        };
        let is_taken = self.dump.is_some()
            && [&self.weights, &self.checkpoint].map(real).contains(&real(&self.dump));
        ensure!(!is_taken, "--dump would overwrite the file of --weights or --checkpoint");
        let least = if self.model == Network::Stem { stem::LEAST_SIDE } else { v3::LEAST_SIDE };
        let fits = self.image_size.iter().all(|side| (least..=MAX_SIDE).contains(side));
        ensure!(
            fits,
            "each side of --image-size must be from {least} to {MAX_SIDE} for this model"
        );
        Ok(())
    }
}

pub fn run(Options { own, common }: Options) -> anyhow::Result<ExitCode> {
    own.check()?;
    training::run(common, move |run| job::run(&own, run))
}
