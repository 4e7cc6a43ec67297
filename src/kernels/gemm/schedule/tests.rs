//! The tiling on machines larger than the one that runs the tests, by simulation.
//!
//! `cargo test --lib tiling -- --nocapture` prints the table in `docs/performance.md`.

use super::*;
use crate::kernels::Isa;
use crate::kernels::gemm::routines::Routines;
use crate::kernels::gemm::{Axis, split};

struct Outcome {
    /// The mean thread's busy time over the slowest's.
    balance: f64,
    /// How many times each element of B is packed, and each of A is read, on average.
    packs_of_b: f64,
    reads_of_a: f64,
}

/// Threads of equal speed, each of which claims when it has finished its last block.
fn simulate([m, n, k]: [usize; 3], threads: usize) -> Outcome {
    let mut product = Product::new::<f32>(std::ptr::null(), std::ptr::null(), std::ptr::null_mut());
    product.keep(Axis { len: n, strides: [0, 1, 1, 0] });
    product.keep(Axis { len: m, strides: [k as isize, 0, n as isize, 0] });
    product.sum(k, [1, n as isize]);
    product.parts = split::parts(&product);
    // Only its sizes are read, so the CPU need not have it.
    let plan = Plan::new(
        &product,
        Routines::<f32>::of(if cfg!(target_arch = "x86_64") { Isa::Avx512 } else { Isa::Neon }),
    );
    let tiling = Tiling::new(&product, &plan, || threads);
    let claims = Claims::new(tiling.units);

    let mut working: Vec<_> = (0..tiling.threads).map(|_| (0, tiling.blocks(&claims))).collect();
    let (mut times, mut area, mut columns, mut rows) = (Vec::new(), 0, 0, 0);
    while let Some(next) = (0..working.len()).min_by_key(|&thread| working[thread].0) {
        let Some(block) = working[next].1.next() else {
            times.push(working.swap_remove(next).0);
            continue;
        };
        working[next].0 += (block.rows.len() + PACKING_ROWS) * block.columns.len();
        area += block.rows.len() * block.columns.len();
        (columns, rows) = (columns + block.columns.len(), rows + block.rows.len());
    }
    assert_eq!(area, m * n * product.parts, "the blocks cover C once");
    Outcome {
        balance: times.iter().sum::<usize>() as f64
            / (threads * times.iter().max().unwrap()) as f64,
        packs_of_b: columns as f64 / (n * product.parts) as f64,
        reads_of_a: rows as f64 / (m * product.parts) as f64,
    }
}

#[test]
fn tiling_keeps_many_threads_evenly_busy() {
    println!(
        "| Shape | Threads | Balance | Packs of B | Reads of A | Bytes moved for each kFLOP |\n|---|---|---|---|---|---|"
    );
    for shape @ [m, n, k] in [
        [4096; 3],
        [8192; 3],
        [7000, 2560, 2560],
        [48_000, 512, 2816],
        [512, 48_000, 2816],
        [5000, 3001, 777],
    ] {
        for threads in [2, 32, 128] {
            let Outcome { balance, packs_of_b, reads_of_a } = simulate(shape, threads);
            let traffic = 2e3 * (packs_of_b / m as f64 + reads_of_a / n as f64);
            println!(
                "| {m}×{n}×{k} | {threads} | {:.1}% | {packs_of_b:.1} | {reads_of_a:.1} | {traffic:.0} |",
                100.0 * balance
            );
            assert!(balance > 0.9, "{shape:?} on {threads} threads");
        }
    }
}
