//! One photo as the network's input.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

use super::COLOURS;

/// Above what any camera takes.
const MAX_PIXELS: u64 = 1 << 28;

/// The context of an error that is only a photo's fault.
#[derive(Debug)]
pub struct Unreadable(PathBuf);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read {:?}", self.0)
    }
}

/// Whether a JPEG reaches its last marker. The decoder would fill the rest of one that does not with grey.
fn has_end(mut jpeg: &[u8]) -> bool {
    loop {
        let skipped = match *jpeg {
            [] | [_] => return false,
            [0xff, 0xd9, ..] => return true,
            // A segment has a length, and may hold a thumbnail with an end of its own.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        jpeg = jpeg.get(skipped..).unwrap_or_default();
    }
}

/// The format is told by the content, since files are often misnamed.
fn open(path: &Path) -> Result<impl ImageDecoder> {
    let mut reader = ImageReader::new(BufReader::new(File::open(path)?)).with_guessed_format()?;
    match reader.format() {
        Some(ImageFormat::Jpeg) => ensure!(has_end(&std::fs::read(path)?), "the JPEG is cut short"),
        Some(ImageFormat::Png) => {}
        _ => bail!("it is no JPEG or PNG"),
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some(8 * MAX_PIXELS);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXELS,
        "{width}×{height} is past the limit of {MAX_PIXELS} pixels"
    );
    Ok(decoder)
}

/// A bound on what [`read`] holds.
pub fn working_bytes(path: &Path, [height, width]: [usize; 2]) -> Result<usize> {
    let decoder = open(path).with_context(|| Unreadable(path.into()))?;
    // A progressive JPEG has two bytes for each of up to four colours beside the image, and turning that takes a copy.
    // Scaling holds rows of four floats.
    let ((across, down), side) = (decoder.dimensions(), height.max(width));
    let (pixels, rows) =
        (across as usize * down as usize, side.max(across.max(down) as usize) * height);
    Ok(8 * pixels
        + 2 * decoder.total_bytes() as usize
        + 32 * rows
        + 2 * path.metadata()?.len() as usize)
}

/// Turns it upright, puts it on white, stretches it to this size, and writes its colours from -1 to 1.
pub fn read(path: &Path, size: [usize; 2], out: &mut [f32]) -> Result<()> {
    let image = decode(path, size).with_context(|| Unreadable(path.into()))?.into_rgb8();
    for (out, pixel) in out.as_chunks_mut::<COLOURS>().0.iter_mut().zip(image.pixels()) {
        *out = pixel.0.map(|it| f32::from(it) / 127.5 - 1.0);
    }
    Ok(())
}

fn decode(path: &Path, [height, width]: [usize; 2]) -> Result<DynamicImage> {
    let mut decoder = open(path)?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    // Before it is scaled, or the colours of unseen pixels would spread.
    if image.color().has_alpha() {
        let mut pixels = image.into_rgba8();
        for pixel in pixels.pixels_mut() {
            let alpha = u32::from(pixel[3]);
            pixel.0 = pixel.0.map(|it| 255 - (((255 - u32::from(it)) * alpha + 127) / 255) as u8);
        }
        image = pixels.into();
    } else {
        image = image.into_rgb8().into();
    }
    Ok(image.resize_exact(width.try_into()?, height.try_into()?, FilterType::Triangle))
}
