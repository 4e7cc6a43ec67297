//! The IDX reader takes exactly the well-formed files, and gives back what they hold.

#![no_main]

use std::io::{Read, Write};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use unsnag_workloads::mnist::idx;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Chance alone would seldom get past the start of a header.
    for start in
        [&[][..], &[0x1f, 0x8b, 8], &[0, 0, 8, 1, 0, 0, 0], &[0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0]]
    {
        let (file, mut encoder) =
            ([start, bytes].concat(), GzEncoder::new(Vec::new(), Compression::fast()));
        encoder.write_all(&file).unwrap();
        let packed = encoder.finish().unwrap();
        check::<1>(&file, &packed);
        check::<3>(&file, &packed);
    }
});

fn check<const RANK: usize>(file: &[u8], packed: &[u8]) {
    let read = |file: &[u8]| idx::read_from::<RANK>(file).ok();
    let mut unpacked = Vec::new();
    let is_packed = MultiGzDecoder::new(file).read_to_end(&mut unpacked).is_ok();
    assert_eq!(read(file), contents(if is_packed { &unpacked } else { file }));
    assert_eq!(read(packed), contents(file));
    assert_eq!(read(&packed[..packed.len() - 1 - file.len() % 8]), None, "a truncated gzip");
}

fn contents<const RANK: usize>(file: &[u8]) -> Option<([usize; RANK], Vec<u8>)> {
    let (header, data) = file.strip_prefix(&[0, 0, 8, RANK as u8])?.split_at_checked(4 * RANK)?;
    let extent = |axis: usize| header[4 * axis..][..4].iter().fold(0, |n, &b| n << 8 | b as usize);
    let extents: [usize; RANK] = std::array::from_fn(extent);
    let len = extents.iter().try_fold(1usize, |len, &extent| len.checked_mul(extent))?;
    (len > 0 && len == data.len()).then(|| (extents, data.to_vec()))
}
