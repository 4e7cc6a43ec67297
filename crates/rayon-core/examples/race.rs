//! Times rayon's iterators on two cores. `scripts/race-rayon` builds this with each, and has one build run
//! `race OURS THEIRS [FILTER]`. That starts a process for each turn, as `race CASE`.

use std::collections::HashMap;
use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use rayon::prelude::*;

const ROUNDS: usize = 21;
const TURN: Duration = Duration::from_millis(40);

/// It gets a million random numbers, and gives a checksum.
type Case = (&'static str, fn(&[u64]) -> u64);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("Sum of a million", |data| data.par_iter().map(|it| it >> 24).sum()),
    ("Sum of 20,000", |data| data[..20_000].par_iter().map(|it| it >> 24).sum()),
    ("Fold into hash maps", |data| histogram(&data[..200_000])),
    ("Stable sort of 200,000", |data| sorted(&data[..200_000], <[u64]>::par_sort)),
    ("Unstable sort of 200,000", |data| sorted(&data[..200_000], <[u64]>::par_sort_unstable)),
    ("Filter and collect a million", filtered),
    ("Filter and collect 20,000", |data| filtered(&data[..20_000])),
    ("Map and collect a million", |data| data.par_iter().map(|&it| mix(it, 1)).collect::<Vec<_>>()[999]),
    ("Uneven items", |data| data[..300].par_iter().map(|&it| mix(it, 1 << (it % 15))).sum()),
    ("Nested loops, 100 by 1,000", |data| nested(&data[..100_000], 1000)),
    ("Nested loops, 1,000 by 16", |data| nested(&data[..16_000], 16)),
    ("`par_bridge`", |data| data[..5000].iter().par_bridge().map(|&it| mix(it, 200)).sum()),
    ("A loop of 8, from outside", |data| data[..8].par_iter().map(|it| it >> 24).sum()),
    ("1,000 loops of 8, on a worker", |data| rayon::scope(|_| data[..8000].chunks(8).map(mixed).sum())),
    ("100 loops of 40 µs, on a worker", |data| rayon::scope(|_| data[..100_000].chunks(1000).map(mixed).sum())),
    ("A tree of 65,535 joins", |_| tree(16)),
    ("Fibonacci of 24 by `join`", |_| fibonacci(24)),
    ("10,000 tasks of a scope", |data| spawned(&data[..10_000])),
    ("A broadcast", |_| rayon::broadcast(|it| it.index() as u64).iter().sum()),
];

/// A chain of multiplications, with a result below 2⁴⁰.
fn mix(seed: u64, steps: u64) -> u64 {
    (0..steps).fold(seed, |it, _| (it ^ it >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15)) >> 24
}

fn mixed(data: &[u64]) -> u64 {
    data.par_iter().map(|&it| mix(it, 32)).sum()
}

fn nested(data: &[u64], row: usize) -> u64 {
    data.par_chunks(row).map(mixed).sum()
}

fn histogram(data: &[u64]) -> u64 {
    let add = |mut counts: HashMap<u64, u64>, (key, count)| {
        *counts.entry(key).or_default() += count;
        counts
    };
    let parts = data.par_iter().map(|it| (it % 256, 1)).fold(HashMap::new, add);
    parts.reduce(HashMap::new, |one, other| other.into_iter().fold(one, add))[&7]
}

fn sorted(data: &[u64], sort: fn(&mut [u64])) -> u64 {
    let mut copy = data.to_vec();
    sort(&mut copy);
    copy[1000]
}

fn filtered(data: &[u64]) -> u64 {
    let kept: Vec<u64> = data.par_iter().copied().filter(|it| it % 3 == 0).collect();
    kept[kept.len() / 2]
}

fn tree(depth: u32) -> u64 {
    if black_box(depth) == 0 {
        return 1;
    }
    let (left, right) = rayon::join(|| tree(depth - 1), || tree(depth - 1));
    left + right
}

fn fibonacci(index: u64) -> u64 {
    if index < 2 {
        return index;
    }
    let (one, other) = rayon::join(|| fibonacci(index - 1), || fibonacci(index - 2));
    one + other
}

fn spawned(data: &[u64]) -> u64 {
    let mut copy = data.to_vec();
    rayon::scope(|scope| copy.iter_mut().for_each(|it| scope.spawn(|_| *it = mix(*it, 32))));
    copy.iter().sum()
}

/// Prints the checksum, and the seconds of one run.
fn take_turn((_, run): Case) {
    let data = Vec::from_iter((0..1_000_000).map(|it| mix(it, 3) << 20 ^ mix(it, 4)));
    let time = |least: Duration| {
        let (start, mut runs) = (Instant::now(), 0);
        while start.elapsed() < least {
            black_box(run(black_box(&data)));
            runs += 1;
        }
        start.elapsed().as_secs_f64() / f64::from(runs)
    };
    time(TURN / 2);
    println!("{} {}", run(&data), time(TURN));
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn race(programs: [&String; 2], filter: &str) {
    println!("| | Ours, µs | rayon's, µs | Ratio |\n|---|---|---|---|");
    let mut ratios = Vec::new();
    for (name, _) in CASES.iter().filter(|(name, _)| name.contains(filter)) {
        let turn = |program| {
            let printed = Command::new(program).arg(name).output().unwrap().stdout;
            let (checksum, seconds) = str::from_utf8(&printed).unwrap().split_once(' ').unwrap();
            (checksum.to_owned(), seconds.trim().parse::<f64>().unwrap())
        };
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| programs.map(turn)));
        assert!(rounds.iter().all(|[ours, theirs]| ours.0 == theirs.0), "{name} differs");
        let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|it| it[side].1 * 1e6)));
        let ratio = median(rounds.iter().map(|[ours, theirs]| theirs.1 / ours.1));
        println!("| {name} | {ours:.1} | {theirs:.1} | {ratio:.2} |");
        ratios.push(ratio);
    }
    let mean = (ratios.iter().map(|it| it.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let lowest = ratios.into_iter().fold(f64::INFINITY, f64::min);
    println!("\nGeometric mean of the ratios: {mean:.2}. Lowest: {lowest:.2}.");
}

fn main() {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [name] => take_turn(*CASES.iter().find(|case| case.0 == name).expect("no such case")),
        [ours, theirs, filter @ ..] => race([ours, theirs], &filter.concat()),
        [] => eprintln!("run scripts/race-rayon"),
    }
}
