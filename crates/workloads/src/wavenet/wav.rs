//! The WAV format.
//!
//! symphonia does not read all that recorders write to a pipe: a length that is only a
//! placeholder, and tags that follow the sound all the same.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, anyhow, bail, ensure};

const EXTENSIBLE: u16 = 0xfffe;
/// How much of the start may be a tag, and how much of the end.
const MOST_TAG_BYTES: u64 = 16 << 20;

pub struct Wav {
    /// At the first frame.
    source: BufReader<File>,
    format: Format,
    pub frames: u64,
}

struct Format {
    channels: usize,
    sample_bytes: usize,
    decode: fn(&[u8]) -> f32,
}

impl Wav {
    /// Of a pipe of unknown length, it copies a little more than `most_frames`.
    pub fn open(file: File, most_frames: u64) -> anyhow::Result<Self> {
        let mut source = BufReader::new(file);
        let explain = |error: anyhow::Error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::UnexpectedEof) => anyhow!("it is truncated before its sound"),
            _ => error,
        };
        let (format, claimed) = read_header(&mut source).map_err(explain)?;
        let frame_bytes = (format.channels * format.sample_bytes) as u64;
        let is_pipe = !source.get_ref().metadata()?.is_file();
        // What a recorder writes that cannot go back to the header: 0, or about 2 or 4 GiB.
        let bytes = if matches!(claimed, 0 | 0x7ff0_0000..=0x8000_0000 | 0xfff0_0000..) {
            if is_pipe {
                let (mut copy, most) = (tempfile::tempfile()?, (most_frames + 1) * frame_bytes);
                io::copy(&mut source.take(most + MOST_TAG_BYTES), &mut copy)?;
                copy.rewind()?;
                source = BufReader::new(copy);
            }
            bytes_before_tags(&mut source)?
        } else {
            u64::from(claimed)
        };
        Ok(Self { source, format, frames: bytes / frame_bytes })
    }

    /// Calls `take` with the samples of each frame, where 1 is full scale.
    pub fn for_each_frame(
        mut self,
        mut take: impl FnMut(&[f32]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Format { channels, sample_bytes, decode } = self.format;
        let (mut bytes, mut samples) = (vec![0; channels * sample_bytes], Vec::new());
        for held in 0..self.frames {
            match self.source.read_exact(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    bail!("it is truncated: it claims {} samples and holds {held}", self.frames)
                }
                outcome => outcome?,
            }
            samples.clear();
            samples.extend(bytes.chunks(sample_bytes).map(decode));
            take(&samples)?;
        }
        Ok(())
    }
}

fn take<const LEN: usize>(source: &mut impl Read) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    source.read_exact(&mut bytes).map(|()| bytes)
}

fn skip(source: &mut impl Read, bytes: u64) -> io::Result<()> {
    io::copy(&mut source.take(bytes), &mut io::sink()).map(drop)
}

/// Reads up to the sound, and gives the length that is claimed for it.
fn read_header(source: &mut impl Read) -> anyhow::Result<(Format, u32)> {
    let mut start = take::<12>(source).context("it is empty, or too short")?;
    if let [b'I', b'D', b'3', _, _, _, a, b, c, d, ..] = start {
        // A tag's length has seven bits in each byte, and we have read two bytes past its header.
        let len = [a, b, c, d].into_iter().fold(0, |len, byte| len << 7 | u64::from(byte & 0x7f));
        skip(source, len.saturating_sub(2))?;
        start = take(source)?;
    }
    let is_wav = start.starts_with(b"RIFF") && start.ends_with(b"WAVE");
    ensure!(is_wav, "it is damaged, or of another kind such as RF64");
    let mut format = None;
    loop {
        let (name, len) = (take(source)?, u32::from_le_bytes(take(source)?));
        let mut chunk = source.take(u64::from(len).next_multiple_of(2));
        match &name {
            b"data" => return Ok((format.context("its sound comes before its format")?, len)),
            b"fmt " => format = Some(read_format(&mut chunk)?),
            _ => {}
        }
        skip(&mut chunk, u64::MAX)?;
    }
}

fn read_format(chunk: &mut impl Read) -> anyhow::Result<Format> {
    let words = bytemuck::cast::<_, [u16; 8]>(take::<16>(chunk)?).map(u16::from_le);
    let [mut kind, channels, rate @ .., _, _, frame_bytes, bits] = words;
    if kind == EXTENSIBLE {
        let [.., low, high] = take::<10>(chunk)?;
        kind = u16::from_le_bytes([low, high]);
    }
    ensure!(channels > 0 && rate != [0, 0], "its header gives an impossible rate or channels");
    let (channels, sample_bytes) = (usize::from(channels), usize::from(bits.div_ceil(8)));
    let decode: fn(&[u8]) -> f32 = match (kind, sample_bytes) {
        (1, 1) => |bytes| f32::from(bytes[0]) / 128.0 - 1.0,
        (1, 2..=4) => signed,
        (3, 4) => |bytes| f32::from_le_bytes(bytemuck::pod_read_unaligned(bytes)),
        (3, 8) => |bytes| f64::from_le_bytes(bytemuck::pod_read_unaligned(bytes)) as f32,
        (6, 1) => |bytes| a_law(bytes[0]),
        (7, 1) => |bytes| mu_law(bytes[0]),
        _ => bail!(
            "its format is {kind:#06x} with {bits} bits, and not integers, floats, A-law or µ-law"
        ),
    };
    ensure!(
        usize::from(frame_bytes) == channels * sample_bytes,
        "its block alignment is {frame_bytes} bytes, which does not fit {channels} channels of {bits} bits"
    );
    Ok(Format { channels, sample_bytes, decode })
}

fn signed(bytes: &[u8]) -> f32 {
    let mut word = [0; 4];
    word[4 - bytes.len()..].copy_from_slice(bytes);
    i32::from_le_bytes(word) as f32 / -(i32::MIN as f32)
}

/// G.711 has a sign, three bits of segment and four of step.
fn fields(code: u8) -> (bool, u32, u32) {
    (code >> 7 == 1, u32::from(code >> 4 & 7), u32::from(code & 15))
}

fn a_law(code: u8) -> f32 {
    let (is_positive, segment, step) = fields(code ^ 0x55);
    let size = if segment == 0 { 2 * step + 1 } else { (2 * step + 33) << (segment - 1) };
    size as f32 / if is_positive { 4096.0 } else { -4096.0 }
}

fn mu_law(code: u8) -> f32 {
    let (is_negative, segment, step) = fields(!code);
    (((2 * step + 33) << segment) - 33) as f32 / if is_negative { -8192.0 } else { 8192.0 }
}

/// How much of the rest of the file comes before the chunks that end exactly where it does.
fn bytes_before_tags(source: &mut BufReader<File>) -> io::Result<u64> {
    let (first, mut tail) = (source.stream_position()?, Vec::new());
    let end = source.seek(SeekFrom::End(0))?;
    let tail_start = source.seek(SeekFrom::Start(end.saturating_sub(MOST_TAG_BYTES).max(first)))?;
    source.take(MOST_TAG_BYTES).read_to_end(&mut tail)?;
    source.seek(SeekFrom::Start(first))?;

    // Chunks nest, so one may end at any place that leads on to the end.
    let mut boundaries = BTreeSet::from([tail.len()]);
    for (start, header) in tail.windows(8).enumerate().rev() {
        let (name, len) = header.split_at(4);
        let len = u32::from_le_bytes(bytemuck::pod_read_unaligned(len)) as usize;
        let is_name = name.iter().all(|&letter| letter.is_ascii_alphanumeric() || letter == b' ');
        let fits = |padding: usize| boundaries.contains(&len.saturating_add(start + 8 + padding));
        // An odd length is padded, though not by every writer. A length of 0 may be silence.
        if is_name && len > 0 && (fits(0) || fits(len % 2)) {
            boundaries.insert(start);
        }
    }
    Ok(tail_start + boundaries.first().map_or(0, |&start| start as u64) - first)
}
