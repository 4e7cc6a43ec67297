//! Sound as µ-law classes.

use std::f32::consts::TAU;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rand::Rng;
use rand::rngs::SmallRng;
use symphonia::core::audio::SampleBuffer;
use symphonia::core::errors::Error;
use symphonia::core::io::MediaSourceStream;

pub const CLASSES: usize = 256;
/// Over six hours at 48 kHz.
pub const MAX_SAMPLES: usize = 1 << 30;
const RATE: f32 = 16_000.0;
const SAMPLES_PER_NOTE: usize = 1000;

fn class(sample: f32) -> u8 {
    let (mu, sample) = ((CLASSES - 1) as f32, sample.clamp(-1.0, 1.0));
    let compressed = ((mu * sample.abs()).ln_1p() / mu.ln_1p()).copysign(sample);
    ((compressed + 1.0) / 2.0 * mu).round() as u8
}

/// Notes of one octave, each with its first overtone.
pub fn tones(len: usize, random: &mut SmallRng) -> Vec<u8> {
    let (mut phase, mut step) = (0.0f32, 0.0);
    let sample = |time: usize| {
        if time.is_multiple_of(SAMPLES_PER_NOTE) {
            step = TAU * 220.0 * (random.random_range(0..12) as f32 / 12.0).exp2() / RATE;
        }
        phase = (phase + step) % TAU;
        class(0.5 * phase.sin() + 0.2 * (2.0 * phase).sin())
    };
    (0..len).map(sample).collect()
}

/// The mean of a file's channels, at its own rate. There are at least two samples.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
    // The decoder panics on some headers, such as one with a rate of 0.
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let decoded = std::panic::catch_unwind(|| decode(file));
    std::panic::set_hook(hook);
    let decoded =
        decoded.unwrap_or_else(|_| bail!("its header gives an impossible rate or channels"));
    decoded.with_context(|| format!("cannot use {path:?} as a WAV file"))
}

fn decode(file: File) -> anyhow::Result<Vec<u8>> {
    let stream = MediaSourceStream::new(Box::new(file), Default::default());
    let probe = symphonia::default::get_probe();
    let mut format = probe
        .format(&Default::default(), stream, &Default::default(), &Default::default())
        .context("it is damaged, or of another kind such as RF64")?
        .format;
    let settings = format.default_track().context("it has no sound")?.codec_params.clone();
    let (mut decoder, mut classes) =
        (symphonia::default::get_codecs().make(&settings, &Default::default())?, Vec::new());
    loop {
        let sound = match format.next_packet() {
            Err(Error::IoError(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                break;
            }
            packet => decoder.decode(&packet?)?,
        };
        let (channels, mut samples) = (
            sound.spec().channels.count(),
            SampleBuffer::<f32>::new(sound.capacity() as u64, *sound.spec()),
        );
        samples.copy_interleaved_ref(sound);
        ensure!(
            samples.samples().iter().all(|sample| sample.is_finite()),
            "a sample is not finite"
        );
        classes.try_reserve(samples.len() / channels)?;
        classes.extend(
            samples
                .samples()
                .chunks(channels)
                .map(|frame| class(frame.iter().sum::<f32>() / channels as f32)),
        );
        ensure!(
            classes.len() <= MAX_SAMPLES,
            "it has more than the limit of {MAX_SAMPLES} samples"
        );
    }
    // A recorder that writes to a pipe cannot know the length, and claims about 2 or 4 GiB.
    let channels = settings.channels.map_or(1, |channels| channels.count() as u64);
    let frame_bytes = channels * u64::from(settings.bits_per_sample.unwrap_or(8) / 8);
    let claimed =
        settings.n_frames.filter(|frames| frames * frame_bytes < 0x7ff0_0000).unwrap_or(0);
    ensure!(
        classes.len() as u64 >= claimed,
        "it is truncated: it claims {claimed} samples and holds {}",
        classes.len()
    );
    ensure!(classes.len() > 1, "it has fewer than two samples, or its header was never finished");
    Ok(classes)
}
