//! Sound as µ-law classes.

use std::f32::consts::TAU;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use rand::Rng;
use rand::rngs::SmallRng;

use super::wav::Wav;

pub const CLASSES: usize = 256;
/// Over six hours at 48 kHz.
pub const MAX_SAMPLES: usize = 1 << 30;
/// Decoders of lossy formats overshoot full scale a little, and that is clipped as a player would.
const LOUDEST: f32 = 2.0;
const RATE: f32 = 16_000.0;
const SAMPLES_PER_NOTE: usize = 1000;

fn class(sample: f32) -> u8 {
    let (mu, sample) = ((CLASSES - 1) as f32, sample.clamp(-1.0, 1.0));
    let compressed = (libm::log1pf(mu * sample.abs()) / libm::log1pf(mu)).copysign(sample);
    ((compressed + 1.0) / 2.0 * mu).round() as u8
}

/// Notes of one octave, each with its first overtone.
pub fn tones(len: usize, random: &mut SmallRng) -> Vec<u8> {
    let (mut phase, mut step) = (0.0f32, 0.0);
    let sample = |time: usize| {
        if time.is_multiple_of(SAMPLES_PER_NOTE) {
            step = TAU * 220.0 * libm::exp2f(random.random_range(0..12) as f32 / 12.0) / RATE;
        }
        phase = (phase + step) % TAU;
        class(0.5 * libm::sinf(phase) + 0.2 * libm::sinf(2.0 * phase))
    };
    (0..len).map(sample).collect()
}

/// The mean of a file's channels, at its own rate. There are at least two samples.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
    decode(file).with_context(|| format!("cannot use {path:?} as a WAV file"))
}

fn decode(file: File) -> anyhow::Result<Vec<u8>> {
    let limit = MAX_SAMPLES as u64;
    let wav = Wav::open(file, limit)?;
    ensure!(wav.frames <= limit, "it has more than the limit of {limit} samples");
    ensure!(wav.frames > 1, "it has fewer than two samples");
    let mut classes = Vec::new();
    classes.try_reserve_exact(wav.frames as usize)?;
    wav.for_each_frame(|frame| {
        for sample in frame {
            ensure!(sample.is_finite(), "a sample is not finite");
            let is_scaled = sample.abs() <= LOUDEST;
            ensure!(is_scaled, "it has a sample of {sample}, but floats must be scaled to ±1");
        }
        classes.push(class(frame.iter().sum::<f32>() / frame.len() as f32));
        Ok(())
    })?;
    Ok(classes)
}
