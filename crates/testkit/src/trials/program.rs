//! A random tree of the pool's calls. It must end, with each of its parts run exactly once.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, TryLockError::WouldBlock};
use std::time::Duration;

use unsnag::{Barrier, CancelToken, Error, Latch, LoopError, Pool, Tensor, WaitError};

use crate::Dice;

/// Few enough that the parts blocked at once stay below the cap on spares.
const MAX_PARTS: usize = 40;

/// The payload of the panics that programs make on purpose.
struct Planned;

type Call = fn(&Arc<Part>);

const CALLS: [Call; 16] = [
    join,
    for_each,
    scope,
    spawn,
    map_reduce,
    try_for_each,
    blocking,
    barrier,
    team,
    latch,
    lock,
    sleep,
    panic,
    cancel,
    kernel,
    other_pool,
];

struct Part {
    /// It runs each of the children once.
    call: Call,
    children: Vec<Arc<Part>>,
    /// Varies the call.
    variant: usize,
    runs: AtomicUsize,
}

/// Any program, on the current pool.
pub fn program(dice: &mut Dice<'_>) {
    let size = 1 + dice.up_to(MAX_PARTS - 1);
    let root = Part::draw(dice, size);
    root.run();
    root.check();
}

impl Part {
    fn draw(dice: &mut Dice<'_>, size: usize) -> Arc<Self> {
        let (mut children, mut left) = (Vec::new(), size - 1);
        while left > 0 {
            let own = 1 + dice.up_to(left - 1);
            children.push(Self::draw(dice, own));
            left -= own;
        }
        let calls = if dice.one_in(2) { &CALLS[..] } else { &CALLS[..4] };
        Arc::new(Self { call: dice.pick(calls), children, variant: dice.up_to(3), runs: 0.into() })
    }

    fn run(self: &Arc<Self>) {
        (self.call)(self);
        self.runs.fetch_add(1, Relaxed);
    }

    fn run_children(&self) {
        self.children.iter().for_each(Self::run);
    }

    fn check(&self) {
        assert_eq!(self.runs.load(Relaxed), 1, "the runs of a part");
        self.children.iter().for_each(|child| child.check());
    }
}

fn join(part: &Arc<Part>) {
    let (left, right) = part.children.split_at(part.children.len() / 2);
    let run = |half: &[Arc<Part>]| half.iter().map(Part::run).count();
    assert_eq!(unsnag::join(|| run(left), || run(right)), (left.len(), right.len()));
}

fn for_each(part: &Arc<Part>) {
    let len = part.children.len() << (2 * part.variant);
    unsnag::for_each(0..len, |i| part.children.get(i).into_iter().for_each(Part::run));
}

fn scope(part: &Arc<Part>) {
    unsnag::scope(|scope| {
        for child in &part.children {
            match part.variant % 2 {
                0 => scope.spawn(|_| child.run()),
                _ => scope.spawn(|scope| scope.spawn(|_| child.run())),
            }
        }
    });
}

fn spawn(part: &Arc<Part>) {
    let tasks =
        Vec::from_iter(part.children.iter().cloned().map(|it| unsnag::spawn(move || it.run())));
    tasks.into_iter().rev().for_each(unsnag::Task::join);
}

fn map_reduce(part: &Arc<Part>) {
    let (len, run) = (part.children.len(), |i: usize| (part.children[i].run(), vec![i]).1);
    let order = unsnag::map_reduce(0..len, run, |left, right| [left, right].concat());
    assert_eq!(order.unwrap_or_default(), Vec::from_iter(0..len));
}

fn try_for_each(part: &Arc<Part>) {
    let run = |i| part.children.get(i).map(Part::run).ok_or(i);
    assert_eq!(unsnag::try_for_each(0..1000, run), Err(LoopError::Item(part.children.len())));
}

fn blocking(part: &Arc<Part>) {
    unsnag::blocking(|| part.run_children());
}

fn barrier(part: &Arc<Part>) {
    let (barrier, arrived) = (Barrier::new(part.children.len()), AtomicUsize::new(0));
    unsnag::scope(|scope| {
        for child in &part.children {
            scope.spawn(|_| {
                child.run();
                arrived.fetch_add(1, Relaxed);
                barrier.wait().unwrap();
                assert_eq!(arrived.load(Relaxed), part.children.len(), "the barrier opened early");
            });
        }
    });
}

fn team(part: &Arc<Part>) {
    let size = part.children.len() + part.variant;
    let indices = unsnag::team(size, |member| {
        member.wait().unwrap();
        part.children.get(member.index()).into_iter().for_each(Part::run);
        member.wait().map(|()| member.index())
    });
    assert_eq!(indices, Ok((0..size).map(Ok).collect()));
}

/// The tasks are never joined, so only workers can run them.
fn latch(part: &Arc<Part>) {
    let done = Arc::new(Latch::new(part.children.len()));
    let failure = Arc::new(Mutex::new(None));
    for child in &part.children {
        let (child, done, failure) = (Arc::clone(child), Arc::clone(&done), Arc::clone(&failure));
        unsnag::spawn(move || {
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| child.run())) {
                *failure.lock().unwrap() = Some(payload);
            }
            done.count_down();
        });
    }
    done.wait().unwrap();
    let failure = failure.lock().unwrap().take();
    if let Some(payload) = failure {
        resume_unwind(payload);
    }
}

/// Waits in a way that the pool is not told of. It polls, since std's waits hang if a wake-up is lost.
fn poll<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    loop {
        match ready() {
            Some(value) => return value,
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Each item holds one lock across its parallel calls.
fn lock(part: &Arc<Part>) {
    let lock = Mutex::new(());
    unsnag::for_each(0..part.children.len(), |i| {
        let _held = poll(|| Some(lock.try_lock()).filter(|it| !matches!(it, Err(WouldBlock))));
        part.children[i].run();
    });
}

/// The first half cannot end before the second has run, which may take a spare.
fn sleep(part: &Arc<Part>) {
    let has_begun = AtomicUsize::new(0);
    let wait = || poll(|| (has_begun.load(Relaxed) > 0).then_some(()));
    unsnag::join(wait, || (has_begun.store(1, Relaxed), part.run_children()));
}

fn panic(part: &Arc<Part>) {
    let wait = || assert_eq!(Latch::new(1).wait(), Err(WaitError::Panicked));
    let fail = || {
        part.run_children();
        resume_unwind(Box::new(Planned))
    };
    let payload = catch_unwind(AssertUnwindSafe(|| match part.variant {
        0 => _ = unsnag::join(wait, fail),
        1 => unsnag::scope(|scope| (scope.spawn(|_| wait()), scope.spawn(|_| fail())).0),
        2 => _ = unsnag::team(2, |member| if member.index() == 0 { wait() } else { fail() }),
        _ => unsnag::for_each(0..50, |i| (i == 49).then(fail).unwrap_or_default()),
    }));
    let payload = payload.expect_err("the panic was lost");
    if !payload.is::<Planned>() {
        resume_unwind(payload);
    }
}

fn cancel(part: &Arc<Part>) {
    let token = CancelToken::new();
    let wait = || match part.variant {
        0 => assert_eq!(Latch::new(1).wait(), Err(WaitError::Cancelled)),
        1 => assert_eq!(Barrier::new(2).wait(), Err(WaitError::Cancelled)),
        2 => {
            let slow_item = |_| {
                std::thread::sleep(Duration::from_millis(1));
                Ok::<(), ()>(())
            };
            assert_eq!(unsnag::try_for_each(0..usize::MAX, slow_item), Err(LoopError::Cancelled));
        }
        _ => assert_eq!(poll(|| square().err()), Error::Cancelled),
    };
    // The pool's promises need tasks that end, and these two would go on holding places or taking
    // spares. So they are cancelled before the children run, which may need one.
    let cancel = || {
        if part.variant >= 2 {
            std::thread::sleep(Duration::from_millis(1));
            token.cancel();
        }
        part.run_children();
        token.cancel();
    };
    let outcome = unsnag::team(2, |member| match member.index() {
        0 => unsnag::with_cancel(&token, wait),
        _ => cancel(),
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}

/// A product that is large enough to be shared out.
fn square() -> Result<(), Error> {
    const SIDE: usize = 160;
    let ones = Tensor::from_fn(&[SIDE, SIDE], |_| 1.0f32)?;
    let product = unsnag::matmul(&ones, &ones)?;
    assert!(product.as_slice().iter().all(|&sum| sum == SIDE as f32));
    Ok(())
}

fn kernel(part: &Arc<Part>) {
    unsnag::join(|| square().unwrap(), || part.run_children());
}

fn other_pool(part: &Arc<Part>) {
    let idle_time = Duration::from_millis(part.variant as u64);
    let pool = Pool::builder().threads(1 + part.variant).idle_time(idle_time).build().unwrap();
    pool.install(|| for_each(part));
}
