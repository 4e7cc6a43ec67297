//! Matmul on two threads, beside `matrixmultiply` and the FMA peak.
//!
//! `cargo bench --bench matmul -- ratios` prints only the interleaved table. `benches/peers` races
//! the other libraries.

#[path = "support/interleave.rs"]
mod interleave;
#[path = "support/probe.rs"]
mod probe;

use criterion::{Criterion, Throughput};
use interleave::{Timed, median, median_ratio, take_turns, timed};
use unsnag::{Executor, Matmul, Pool, Tensor};

const THREADS: usize = 2;
const SHAPES: [[usize; 3]; 4] =
    [[64, 64, 64], [256, 500, 500], [1024, 1024, 1024], [2048, 2048, 2048]];

fn matrix(rows: usize, columns: usize) -> Tensor<f32> {
    Tensor::from_fn(&[rows, columns], |i| (i as f32).sin()).unwrap()
}

/// Each does the flops of one product in each run.
fn contestants(pool: &Pool, [m, n, k]: [usize; 3]) -> [(&'static str, Timed<'_>); 3] {
    let operands = || (matrix(m, k), matrix(k, n), matrix(m, n));
    let (a, b, mut c) = operands();
    let ours = timed(move || Matmul::new(&a, &b).run(pool, &mut c).unwrap());

    let (a, b, mut c) = operands();
    let theirs = timed(move || {
        let rows = m.div_ceil(THREADS);
        pool.for_each_chunk_mut(c.as_mut_slice(), rows * n, |part, c| {
            let (a, b) = (a.as_slice()[part * rows * k..].as_ptr(), b.as_slice().as_ptr());
            let (rows, lda, ldb) = (c.len() / n, k as isize, n as isize);
            // SAFETY: these are whole rows of A and C, and all of B.
            unsafe {
                matrixmultiply::sgemm(
                    rows,
                    k,
                    n,
                    1.0,
                    a,
                    lda,
                    1,
                    b,
                    ldb,
                    1,
                    0.0,
                    c.as_mut_ptr(),
                    ldb,
                    1,
                )
            }
        });
    });

    let calls_per_run = (2 * m * n * k) as f64 / probe::flops(pool.parallelism());
    let peak: Timed<'_> = Box::new(move |runs| {
        let wanted = calls_per_run * runs as f64;
        timed(|| probe::run(pool, wanted.ceil() as usize))(1).mul_f64(wanted / wanted.ceil())
    });
    [("unsnag", ours), ("matrixmultiply", theirs), ("peak", peak)]
}

fn main() {
    let pool = Pool::builder().threads(THREADS).build().unwrap();
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for [m, n, k] in SHAPES {
        let mut group = criterion.benchmark_group(format!("{m}x{n}x{k}"));
        group.throughput(Throughput::Elements((2 * m * n * k) as u64));
        for (name, mut timed) in contestants(&pool, [m, n, k]) {
            group.bench_function(name, |bencher| bencher.iter_custom(&mut timed));
        }
    }

    if interleave::is_wanted() {
        println!(
            "| f32 GFLOP/s | unsnag | matrixmultiply | Peak | Of peak | Best, of best peak |\n|---|---|---|---|---|---|"
        );
        for [m, n, k] in SHAPES {
            let flops = 2 * m * n * k;
            let seconds =
                take_turns(&mut contestants(&pool, [m, n, k]), 41, (2 << 30) / flops as u64 + 1);
            let [ours, theirs, peak] =
                [0, 1, 2].map(|i| flops as f64 / median(seconds[i].clone()) / 1e9);
            let share = 100.0 * median_ratio(&seconds[2], &seconds[0]);
            let best = |i: usize| seconds[i].iter().copied().fold(f64::MAX, f64::min);
            println!(
                "| {m}×{n}×{k} | {ours:.0} | {theirs:.0} | {peak:.0} | {share:.0}% | {:.0}% |",
                100.0 * best(2) / best(0)
            );
        }
    }
}
