//! What the pool costs while it mostly waits: between sparse calls, beside blocked tasks, and behind
//! a slow consumer. All on two threads.

#[allow(dead_code)]
#[path = "support/interleave.rs"]
mod interleave;

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, RwLock, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use interleave::{Timed, median, median_ratio, take_turns};
use rayon::prelude::*;
use unsnag::Pool;

const CROWD: usize = 500;

fn pool() -> Pool {
    Pool::builder().threads(2).stall_time(Duration::MAX).build().unwrap()
}

fn item(micros: u128) {
    let start = Instant::now();
    while black_box(start.elapsed()).as_micros() < micros {}
}

/// The whole process's CPU time, for calls with a pause after each.
fn sparse<'a>(pause: Duration, mut call: impl FnMut() + 'a) -> Timed<'a> {
    Box::new(move |calls| {
        let start = ProcessTime::now();
        (0..calls).for_each(|_| (call(), sleep(pause)).1);
        start.elapsed()
    })
}

fn sparse_calls() {
    let (ours, theirs) = (pool(), rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    println!("| CPU time of a call | unsnag, µs | rayon, µs | Ratio |\n|---|---|---|---|");
    for (millis, items, micros) in [(1, 2, 0), (5, 2, 0), (5, 8, 5), (20, 8, 5)] {
        let pause = Duration::from_millis(millis);
        let their_loop = || (0..items).into_par_iter().for_each(|_| item(micros));
        let mut contestants = [
            ("unsnag", sparse(pause, || ours.for_each(0..items, |_| item(micros)))),
            ("rayon", sparse(pause, || theirs.install(their_loop))),
        ];
        // Each turn outlasts the monitor's linger, so little of its cost is charged to rayon.
        let seconds = take_turns(&mut contestants, 5, 1500 / millis);
        let [ours, theirs] = [0, 1].map(|i| median(seconds[i].clone()) * 1e6);
        let ratio = median_ratio(&seconds[0], &seconds[1]);
        println!(
            "| {items} items of {micros} µs, every {millis} ms | {ours:.0} | {theirs:.0} | {ratio:.2} |"
        );
    }
}

/// With more tasks than can have a thread, so that work stays queued.
fn blocked_tasks(name: &str, wait: impl Fn(&RwLock<()>, &unsnag::Latch) + Sync) {
    let (pool, lock, latch, waiting) =
        (pool(), RwLock::new(()), unsnag::Latch::new(1), AtomicUsize::new(0));
    let task = || (waiting.fetch_add(1, SeqCst), wait(&lock, &latch)).1;
    std::thread::scope(|outside| {
        let _held = lock.write();
        outside.spawn(|| pool.scope(|scope| (0..2 * CROWD).for_each(|_| scope.spawn(|_| task()))));
        while waiting.load(SeqCst) < CROWD {
            sleep(Duration::from_millis(10));
        }
        sleep(Duration::from_secs(2));
        let (start, window) = (ProcessTime::now(), Duration::from_secs(4));
        sleep(window);
        let share = 100.0 * start.elapsed().div_duration_f64(window);
        println!("{} tasks in {name}: {share:.2}% of a core", waiting.load(SeqCst));
        latch.count_down();
    });
}

fn healing(parties: usize) {
    let (pool, barrier, start) = (pool(), Barrier::new(parties), Instant::now());
    pool.scope(|scope| (0..parties).for_each(|_| scope.spawn(|_| _ = barrier.wait())));
    println!("{parties} tasks meet at std's barrier after {:.2?}", start.elapsed());
}

fn slow_consumer(name: &str, millis: u64, run: impl Fn(&Pool, usize, &(dyn Fn() + Sync))) {
    let (count, (sender, receiver)) = (20 + 2000 / millis as usize, mpsc::sync_channel(2));
    let (in_flight, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let consume = move |_| (sleep(Duration::from_millis(millis)), receiver.recv().unwrap()).1;
    std::thread::scope(|outside| {
        outside.spawn(move || (0..count).for_each(consume));
        run(&pool(), count, &|| {
            most.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            sender.send(()).unwrap();
            in_flight.fetch_sub(1, SeqCst);
        });
    });
    println!("{name} of {count} that is read every {millis} ms: {most:?} in flight");
}

fn main() {
    if !interleave::is_wanted() {
        return;
    }
    sparse_calls();
    blocked_tasks("std's lock", |lock, _| drop(lock.read()));
    blocked_tasks("blocking", |lock, _| drop(unsnag::blocking(|| lock.read())));
    blocked_tasks("a Latch", |_, latch| latch.wait().unwrap());
    [3, 20, CROWD].into_iter().for_each(healing);
    for millis in [10, 100, 500] {
        slow_consumer("a loop", millis, |pool, count, item| pool.for_each(0..count, |_| item()));
        slow_consumer("a scope", millis, |pool, count, item| {
            pool.scope(|scope| (0..count).for_each(|_| scope.spawn(|_| item())));
        });
    }
}
