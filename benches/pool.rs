//! The pool beside rayon's, on two threads, called from outside.
//!
//! `cargo bench --bench pool -- ratios` prints only the interleaved table.

#[path = "support/interleave.rs"]
mod interleave;

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use criterion::Criterion;
use interleave::{Timed, median, median_ratio, take_turns, timed};
use rayon::prelude::*;
use unsnag::Pool;

const TREE_DEPTH: u32 = 16;
const ITEMS: usize = 1_000_000;
const SPAWNS: usize = 10_000;
const ITEM: Duration = Duration::from_micros(50);

struct Case<'a> {
    name: &'static str,
    /// How many joins, items or spawns one run makes.
    units: usize,
    runs_per_turn: u64,
    contestants: [(&'static str, Timed<'a>); 2],
}

fn our_tree(depth: u32) {
    if black_box(depth) > 0 {
        unsnag::join(|| our_tree(depth - 1), || our_tree(depth - 1));
    }
}

fn rayon_tree(depth: u32) {
    if black_box(depth) > 0 {
        rayon::join(|| rayon_tree(depth - 1), || rayon_tree(depth - 1));
    }
}

fn item(_: usize) {
    let start = Instant::now();
    while start.elapsed() < ITEM {}
}

fn nothing(index: usize) {
    black_box(index);
}

/// Times each run after 5 ms of sleep.
fn cold<'a>(run: impl FnMut() + 'a) -> Timed<'a> {
    let mut hot = timed(run);
    Box::new(move |runs| {
        let after_sleep = |_| (std::thread::sleep(Duration::from_millis(5)), hot(1)).1;
        (0..runs).map(after_sleep).sum()
    })
}

/// Spawns detached tasks, and waits until all have run.
fn spawns<'a>(spawn: impl Fn(fn()) + 'a) -> Timed<'a> {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    timed(move || {
        RAN.store(0, Relaxed);
        (0..SPAWNS).for_each(|_| spawn(|| _ = RAN.fetch_add(1, Relaxed)));
        while RAN.load(Relaxed) < SPAWNS {
            std::thread::yield_now();
        }
    })
}

fn cases<'a>(ours: &'a Pool, theirs: &'a rayon::ThreadPool) -> Vec<Case<'a>> {
    let case = |name, units, runs_per_turn, ours, theirs| Case {
        name,
        units,
        runs_per_turn,
        contestants: [("unsnag", ours), ("rayon", theirs)],
    };
    let our_loop = |body: fn(usize)| move || ours.for_each(0..2, body);
    let their_loop =
        |body: fn(usize)| move || theirs.install(|| (0..2).into_par_iter().for_each(body));
    vec![
        case(
            "join",
            (1 << TREE_DEPTH) - 1,
            8,
            timed(|| ours.install(|| our_tree(TREE_DEPTH))),
            timed(|| theirs.install(|| rayon_tree(TREE_DEPTH))),
        ),
        case("empty loop", 1, 400, timed(our_loop(nothing)), timed(their_loop(nothing))),
        case("two 50 µs items, hot", 1, 40, timed(our_loop(item)), timed(their_loop(item))),
        case("two 50 µs items, cold", 1, 1, cold(our_loop(item)), cold(their_loop(item))),
        case(
            "an item of a long loop",
            ITEMS,
            2,
            timed(|| ours.for_each(0..ITEMS, nothing)),
            timed(|| theirs.install(|| (0..ITEMS).into_par_iter().for_each(nothing))),
        ),
        case(
            "an item of a sum",
            ITEMS,
            2,
            timed(|| _ = black_box(ours.map_reduce(0..ITEMS, black_box, usize::wrapping_add))),
            timed(|| {
                _ = black_box(
                    theirs.install(|| (0..ITEMS).into_par_iter().map(black_box).sum::<usize>()),
                )
            }),
        ),
        case(
            "spawn",
            SPAWNS,
            2,
            spawns(|task| drop(ours.spawn(task))),
            spawns(|task| theirs.spawn(task)),
        ),
        case(
            "spawn in a scope",
            SPAWNS,
            2,
            timed(|| {
                ours.scope(|scope| (0..SPAWNS).for_each(|i| scope.spawn(move |_| nothing(i))))
            }),
            timed(|| {
                theirs.scope(|scope| (0..SPAWNS).for_each(|i| scope.spawn(move |_| nothing(i))))
            }),
        ),
    ]
}

fn main() {
    let ours = Pool::builder().threads(2).build().unwrap();
    let theirs = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let mut cases = cases(&ours, &theirs);

    let mut criterion = Criterion::default().configure_from_args();
    for case in &mut cases {
        let mut group = criterion.benchmark_group(case.name);
        // Criterion would repeat a cold run until the timed parts alone fill its budget.
        let budget = Duration::from_millis(if case.runs_per_turn == 1 { 100 } else { 2000 });
        group.warm_up_time(budget / 4).measurement_time(budget).sample_size(20);
        for (name, timed) in &mut case.contestants {
            group.bench_function(*name, |bencher| bencher.iter_custom(&mut *timed));
        }
    }

    if interleave::is_wanted() {
        println!("| | unsnag, ns | rayon, ns | Ratio |\n|---|---|---|---|");
        for Case { name, units, runs_per_turn, contestants } in &mut cases {
            let seconds = take_turns(contestants, 151, *runs_per_turn);
            let [ours, theirs] = [0, 1].map(|i| median(seconds[i].clone()) * 1e9 / *units as f64);
            let ratio = median_ratio(&seconds[0], &seconds[1]);
            println!("| {name} | {ours:.1} | {theirs:.1} | {ratio:.2} |");
        }
    }
}
