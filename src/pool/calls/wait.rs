//! The two ways to wait: helping with one's own call, and giving one's place away.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use scopeguard::guard;

use super::{cancel, work_share};
use crate::error::WaitError;
use crate::sched::{
    AtomicWaker, Backoff, Call, CallKind, CallSite, Context, Frame, Injector, Job, PlaceState,
    Reach, Registry, Runner, Seat, Tokens, Waiter, WakerSet, wakers, with_tokens,
};
use crate::sync;

/// Changes the state of every place that this thread holds, until the result is dropped. If the wait
/// stalls, that is for the pool `home` to report.
fn pause(runner: Runner<'_>, call: Call, home: Option<&Registry>, to: PlaceState) -> impl Drop {
    for place in runner.places() {
        let is_home = home.is_some_and(|home| ptr::eq(home, &**place.pool));
        if let (Some(seat), Some(home), false) = (&place.record.seat, home, is_home) {
            seat.awaited.exchange(Some(Arc::clone(&home.monitor.pulse)));
        }
        place.record.status.away.store(!is_home, Relaxed);
        place.record.status.waits.set(Some(call));
        place.pool.change_place(place.record, PlaceState::Running, to);
        place.pool.start_monitor();
        // The hand-over: queued work may have been waiting for this place.
        place.pool.offer(0);
    }
    guard((), move |()| {
        for place in runner.places() {
            place.pool.change_place(place.record, to, PlaceState::Running);
            place.record.status.waits.set(None);
            place.record.status.advance();
        }
    })
}

/// Waits for `done`, running unclaimed parts of `frame`, and nothing else unless the monitor widens
/// its reach. Whoever makes `done` true wakes the frame's owner.
pub fn help_until(
    context: &Context<'_>,
    frame: &Frame<'_>,
    tasks: Option<&Injector<Job>>,
    done: &dyn Fn() -> bool,
) {
    Seat::with_current(|seat| {
        let waiter = Waiter::new(context, frame, tasks, seat);
        let ready = || done() || waiter.has_job();
        while !done() {
            if !waiter.help() && !sync::spin_until(sync::SPIN, ready) {
                sleep_on(context.runner, frame, &waiter, &ready);
            }
        }
    });
}

fn sleep_on(runner: Runner<'_>, frame: &Frame<'_>, waiter: &Waiter<'_>, ready: &dyn Fn() -> bool) {
    let Runner { pool, record, .. } = runner;
    let (call, reach) = (Call::on(frame, frame.site), waiter.reach.get());
    record.awaits.store(call.id, Relaxed);
    // The fence in its offer is ours too: a publisher sees us wait, or we see its job.
    let paused = pause(runner, call, Some(pool), PlaceState::Waiting);
    let ready = || ready() || restart_monitors(runner);
    let parked = if let Some(seat) = waiter.seat() {
        let grant = &seat.shared().grant;
        if waiter.may_widen() {
            grant.open(frame.serial(), reach);
        }
        sync::settle();
        // Mail and grants come by the seat's record, which is another one in a call of another pool.
        let wakers = [&record.waker, &seat.record().waker];
        let backoff = if reach == Reach::Own { Backoff::WAITER } else { Backoff::WIDENED };
        let parked = wakers::sleep(&wakers, backoff, None, || ready() || grant.reach() > reach);
        waiter.reach.set(grant.close());
        parked
    } else {
        wakers::sleep(&[&record.waker], Backoff::WAITER, None, ready)
    };
    pool.counters.note(parked);
    drop(paused);
    record.awaits.store(0, Relaxed);
}

/// Starts any monitor that the system refused earlier. Always false, to fit in a condition.
fn restart_monitors(runner: Runner<'_>) -> bool {
    runner.places().for_each(|place| place.pool.start_monitor());
    false
}

/// Waits for `done` or `limit` with no place in any pool. Whoever makes `done` true wakes one of
/// `wakers`. If that will be a task, `home` is its pool.
pub fn block_until(
    call: Call,
    home: Option<&Registry>,
    wakers: &[&AtomicWaker],
    limit: Option<Duration>,
    done: impl Fn() -> bool,
) {
    Context::with_current(|context| {
        let runner = context.map(|context| context.runner);
        // Queued work may be what we wait for, and it may need our place.
        let place_is_wanted = || runner.is_some_and(|runner| runner.pool.deques.has_work());
        sync::spin_until(sync::SPIN, || done() || place_is_wanted());
        if done() {
            return;
        }
        work_share::stand_aside(|| {
            let _paused = runner
                .map(|runner| pause(runner, call, home.or(Some(runner.pool)), PlaceState::None));
            loop {
                let ready = || done() || runner.is_some_and(restart_monitors);
                let parked = wakers::sleep(wakers, Backoff::WAITER, limit, ready);
                runner.inspect(|runner| runner.pool.counters.note(parked));
                if parked == sync::Parked::TimedOut || done() {
                    return;
                }
            }
        });
    });
}

/// Why the calls around this thread should give up, if they should.
pub fn interruption() -> Option<WaitError> {
    match Context::with_current(|context| context?.top().map(Frame::has_panicked)) {
        Some(true) => Some(WaitError::Panicked),
        _ => cancel::is_cancelled().then_some(WaitError::Cancelled),
    }
}

/// Like [`block_until`], but it also ends on an [`interruption`].
pub fn block_until_interrupted(
    call: Call,
    wakers: &WakerSet,
    limit: Option<Duration>,
    done: impl Fn() -> bool,
) {
    Context::with_current(|context| {
        with_tokens(|tokens| {
            let mut lent = vec![wakers.insert()];
            lent.extend(context.map(|context| context.env.panic_wakers.insert()));
            lent.extend(Tokens::flags(tokens).map(|flag| flag.wakers.insert()));
            let wakers: Vec<_> = lent.iter().map(|waker| **waker).collect();
            block_until(call, None, &wakers, limit, || done() || interruption().is_some());
        });
    });
}

/// Runs `body`, which may block, and lets another thread compute in this one's place meanwhile.
///
/// Use it around file and network calls, and waits on locks and channels that may be long. The pool
/// adds threads for undeclared blocking too, but only once nothing else finishes. However long `body`
/// takes, it is no stall. Outside a pool, and when no more threads can be started, it just runs `body`.
///
/// ```
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let pool = unsnag_pool::Pool::builder().threads(1).build()?;
/// let (got, _) = pool.join(move || unsnag_pool::blocking(|| receiver.recv()), || sender.send(7));
/// assert_eq!(got, Ok(7));
/// # Ok::<(), unsnag_pool::BuildError>(())
/// ```
#[track_caller]
pub fn blocking<R>(body: impl FnOnce() -> R) -> R {
    let call = Call { site: CallSite::here(CallKind::Blocking), id: 0 };
    Context::with_current(|context| {
        let Some(context) = context else { return body() };
        work_share::stand_aside(|| {
            let _paused = pause(context.runner, call, None, PlaceState::None);
            // A parallel call inside takes a new place, as any caller does.
            let runner = Runner { held: None, ..context.runner };
            Context::install(runner, context.env, context.top(), |_| body())
        })
    })
}
