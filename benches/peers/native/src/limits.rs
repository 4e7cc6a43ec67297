//! What the machine can do at best.

use std::hint::black_box;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::time::Instant;

use unsnag::{Executor, Pool};

use crate::probe;

/// The f32 flops a second of nothing but multiply-adds.
#[unsafe(no_mangle)]
pub extern "C" fn peak_flops() -> f64 {
    const CALLS: usize = 2000;
    let (pool, start) = (Pool::global(), Instant::now());
    probe::run(pool, CALLS);
    CALLS as f64 * probe::flops(pool.parallelism()) / start.elapsed().as_secs_f64()
}

/// The least traffic of a contraction, in the order of memory.
///
/// # Safety
/// Each operand has so many bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn read_read_write(
    a: *const u8,
    a_len: usize,
    b: *const u8,
    b_len: usize,
    c: *mut u8,
    c_len: usize,
) {
    const CHUNK: usize = 4 << 20;
    // SAFETY: the caller's promise.
    let (a, b, c) = unsafe {
        (from_raw_parts(a, a_len), from_raw_parts(b, b_len), from_raw_parts_mut(c, c_len))
    };
    let chunks: Vec<_> = a.chunks(CHUNK).chain(b.chunks(CHUNK)).collect();
    // One byte of each cache line fetches it all.
    let read = |chunk: &[u8]| chunk.iter().step_by(64).fold(0, |all, byte| all ^ byte);
    unsnag::for_each(0..chunks.len(), |index| _ = black_box(read(chunks[index])));
    unsnag::for_each_chunk_mut(c, CHUNK, |_, chunk| chunk.fill(0));
}
