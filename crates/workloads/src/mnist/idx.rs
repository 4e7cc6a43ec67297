//! The IDX format: two zeros, a type, a rank, big-endian extents, and the data.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use flate2::bufread::MultiGzDecoder;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const UNSIGNED_BYTES: u8 = 8;
/// Over twenty times MNIST's training set.
const MAX_BYTES: u128 = 1 << 30;

/// The extents and the bytes of an array of this rank.
pub type Array<const RANK: usize> = ([usize; RANK], Vec<u8>);

pub fn read<const RANK: usize>(path: &Path) -> anyhow::Result<Array<RANK>> {
    let file = File::open(path).map_err(anyhow::Error::from);
    file.and_then(|file| read_from(BufReader::new(file))).with_context(|| format!("{path:?}"))
}

pub fn read_from<const RANK: usize>(mut file: impl BufRead) -> anyhow::Result<Array<RANK>> {
    // By content, since browsers unpack a download and keep its name.
    if !file.fill_buf()?.starts_with(&GZIP) {
        return parse(file);
    }
    parse(MultiGzDecoder::new(file)).map_err(|error| {
        match error.downcast_ref().map(io::Error::kind) {
            None | Some(io::ErrorKind::OutOfMemory) => error,
            Some(_) => error.context("the gzip data is truncated or damaged"),
        }
    })
}

fn parse<const RANK: usize>(mut source: impl Read) -> anyhow::Result<Array<RANK>> {
    let mut take = |len: u64| {
        // It grows with what is there, and not by what the header claims.
        let mut bytes = Vec::new();
        source.by_ref().take(len).read_to_end(&mut bytes).map(|_| bytes)
    };
    let header = take(4 + 4 * RANK as u64)?;
    let (magic, extents) =
        header.as_chunks::<4>().0.split_first().context("the file is empty or truncated")?;
    ensure!(magic[..2] == [0, 0], "not an IDX file: its magic number is {magic:02x?}");
    let (kind, rank) = (magic[2], usize::from(magic[3]));
    ensure!(kind == UNSIGNED_BYTES, "its elements are of type {kind:#04x}, not unsigned bytes");
    ensure!(rank == RANK, "it has {rank} dimensions, not {RANK}; are images and labels swapped?");
    let extents: [[u8; 4]; RANK] =
        extents.try_into().ok().context("the file is truncated in its header")?;
    let extents = extents.map(|bytes| u32::from_be_bytes(bytes) as usize);

    let claimed: u128 = extents.iter().map(|&extent| extent as u128).product();
    ensure!(claimed > 0, "the header gives a zero size, {extents:?}");
    let fits = claimed <= MAX_BYTES;
    ensure!(
        fits,
        "the header claims {claimed} bytes, {extents:?}, which is above the limit of 1 GiB"
    );
    // One more, to find trailing data and to make gzip check its checksum.
    let data = take(claimed as u64 + 1)?;
    let held = data.len() as u128;
    if held < claimed {
        bail!("the file is truncated: the header claims {claimed} bytes, but it holds {held}");
    }
    ensure!(held == claimed, "the file holds more than the {claimed} bytes that its header claims");
    Ok((extents, data))
}
