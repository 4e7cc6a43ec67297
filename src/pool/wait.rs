//! The two ways to wait: helping with one's own call, and giving one's place away.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::bell::{self, Bell, Bells, Enlisted, Patience};
use super::context::{Context, Finally, Post};
use super::errand::{Call, Errand, Site};
use super::error::WaitError;
use super::frame::Frame;
use super::outbox::Outbox;
use super::places::Use;
use super::shared::Shared;
use super::{cancel, claims};
use crate::sync;

/// Changes the use of every place that this thread holds, until the result is dropped. If the wait
/// stalls, that is for the pool `home` to report.
fn pause(post: Post<'_>, errand: Errand, home: Option<&Shared>, to: Use) -> impl Drop {
    for visit in post.visits() {
        let is_home = home.is_some_and(|home| ptr::eq(home, &**visit.pool));
        visit.seat.status.away.store(!is_home, Relaxed);
        visit.seat.status.waits.set(Some(errand));
        visit.pool.places.change(Use::Running, to);
        visit.pool.start_watch();
        // The hand-over.
        visit.pool.offer(0);
    }
    Finally(move || {
        for visit in post.visits() {
            visit.pool.places.change(to, Use::Running);
            visit.seat.status.waits.set(None);
            visit.seat.status.advance();
        }
    })
}

/// Waits for `done`, running unclaimed parts of `frame` and nothing else. Whoever makes `done`
/// true rings the bell of the frame's seat.
pub fn help_until(
    context: &Context<'_>,
    frame: &Frame<'_>,
    own: Option<&Outbox>,
    done: impl Fn() -> bool,
) {
    let Post { pool, seat, .. } = context.post;
    let near = context.near();
    let ready = || done() || pool.lanes.has_part_of(frame.id(), near);
    while !done() {
        let part = own.and_then(Outbox::steal);
        if let Some((job, near)) = part.or_else(|| pool.lanes.steal_part_of(frame.id(), near)) {
            job.run(Post { near, ..context.post });
        } else if !sync::spin_until(sync::SPIN, ready) {
            seat.awaits.store(frame.id(), Relaxed);
            // The fence in its offer is ours too: a publisher sees us wait, or we see its job.
            let paused = pause(context.post, frame.errand(), Some(pool), Use::Waiting);
            let ready = || ready() || watch_again(context.post);
            pool.counters.note(bell::sleep(&[&seat.bell], Patience::WAITER, None, ready));
            drop(paused);
            seat.awaits.store(0, Relaxed);
        }
    }
}

/// Starts any monitor that the system refused earlier. Always false, to fit in a condition.
fn watch_again(post: Post<'_>) -> bool {
    post.visits().for_each(|visit| visit.pool.start_watch());
    false
}

/// Waits for `done` or `limit` with no place in any pool. Whoever makes `done` true rings one of
/// `bells`. If that will be a task, `home` is its pool.
pub fn block_until(
    errand: Errand,
    home: Option<&Shared>,
    bells: &[&Bell],
    limit: Option<Duration>,
    done: impl Fn() -> bool,
) {
    Context::with_current(|context| {
        let post = context.map(|context| context.post);
        // Queued work may be what we wait for, and it may need our place.
        let place_is_wanted = || post.is_some_and(|post| post.pool.lanes.has_work());
        sync::spin_until(sync::SPIN, || done() || place_is_wanted());
        if done() {
            return;
        }
        claims::stand_aside(|| {
            let _paused = post.map(|post| pause(post, errand, home.or(Some(post.pool)), Use::None));
            loop {
                let ready = || done() || post.is_some_and(watch_again);
                let parked = bell::sleep(bells, Patience::WAITER, limit, ready);
                post.inspect(|post| post.pool.counters.note(parked));
                if parked == sync::Parked::TimedOut || done() {
                    return;
                }
            }
        });
    });
}

/// Why the calls around this thread should give up, if they should.
pub fn interruption() -> Option<WaitError> {
    match Context::with_current(|context| context?.top().map(Frame::is_doomed)) {
        Some(true) => Some(WaitError::Panicked),
        _ => cancel::is_cancelled().then_some(WaitError::Cancelled),
    }
}

/// Like [`block_until`], but it also ends on an [`interruption`].
pub fn block_until_interrupted(
    errand: Errand,
    bells: &Bells,
    limit: Option<Duration>,
    done: impl Fn() -> bool,
) {
    Context::with_current(|context| {
        cancel::with_watched(|watched| {
            let mut enlisted = vec![bells.enlist()];
            enlisted.extend(context.map(|context| context.heritage.alarm.enlist()));
            enlisted.extend(cancel::tokens(watched).map(|token| token.bells().enlist()));
            let bells: Vec<_> = enlisted.iter().map(Enlisted::bell).collect();
            block_until(errand, None, &bells, limit, || done() || interruption().is_some());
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
/// let pool = unsnag::Pool::builder().threads(1).build()?;
/// let (got, _) = pool.join(move || unsnag::blocking(|| receiver.recv()), || sender.send(7));
/// assert_eq!(got, Ok(7));
/// # Ok::<(), unsnag::BuildError>(())
/// ```
#[track_caller]
pub fn blocking<R>(body: impl FnOnce() -> R) -> R {
    let errand = Errand { site: Site::here(Call::Blocking), id: 0 };
    Context::with_current(|context| {
        let Some(context) = context else { return body() };
        claims::stand_aside(|| {
            let _paused = pause(context.post, errand, None, Use::None);
            // A parallel call inside takes a new place, as any caller does.
            let post = Post { visits: None, ..context.post };
            Context::install(post, context.heritage, context.top(), |_| body())
        })
    })
}
