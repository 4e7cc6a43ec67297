//! The tiling on machines larger than the one that runs the tests, by simulation.

use super::*;
use crate::kernels::axes::Axis;
use crate::kernels::gemm::plan::{Machine, Method, route};
use crate::kernels::simd::Isa;

/// The mean thread's busy time over the slowest's, for threads of equal speed, each of which claims
/// when it has finished its last block.
fn balance([m, n, k]: [usize; 3], threads: usize) -> f64 {
    let mut product = Product::new::<f32>();
    product.keep(Axis { len: n, strides: [0, 1, 1, 0] });
    product.keep(Axis { len: m, strides: [k as isize, 0, n as isize, 0] });
    product.sum(k, [1, n as isize]);
    let server = Machine {
        isa: Isa::Avx512,
        lanes: 16,
        level2_bytes: 1 << 20,
        is_skylake_server: false,
        is_recent_zen: false,
    };
    let Method::Blocked(plan) = route(&mut product, server).method else {
        panic!("it is not blocked")
    };
    let tiling = Tiling::new(&product, &plan, || threads);
    let claims = Claims::new(tiling.units);

    let mut working: Vec<_> = (0..tiling.threads).map(|_| (0, tiling.blocks(&claims))).collect();
    let (mut times, mut area) = (Vec::new(), 0);
    while let Some(next) = (0..working.len()).min_by_key(|&thread| working[thread].0) {
        let Some(block) = working[next].1.next() else {
            times.push(working.swap_remove(next).0);
            continue;
        };
        working[next].0 += (block.rows.len() + PACKING_ROWS) * block.columns.len();
        area += block.rows.len() * block.columns.len();
    }
    assert_eq!(area, m * n, "the blocks cover C once");
    times.iter().sum::<usize>() as f64 / (threads * times.iter().max().unwrap()) as f64
}

#[test]
fn tiling_keeps_many_threads_evenly_busy() {
    let uneven = [[7000, 2560, 2560], [48_000, 512, 2816], [512, 48_000, 2816], [5000, 3001, 777]];
    for shape in [[4096; 3], [8192; 3]].into_iter().chain(uneven) {
        for threads in [2, 32, 128] {
            assert!(balance(shape, threads) > 0.9, "{shape:?} on {threads} threads");
        }
    }
}
