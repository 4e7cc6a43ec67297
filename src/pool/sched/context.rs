//! What the current thread is doing for a pool: one context for each job on its stack.

use std::cell::{Cell, OnceCell};
use std::iter::successors;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use scopeguard::{defer, guard};

use super::call::{Call, CallSite};
use super::deque::{Cursor, OwnedDeque};
use super::frame::{Frame, JobEnv, Tokens};
use super::panic::{self, FirstPanic, Payload};
use super::places::PlaceState;
use super::record::{Root, ThreadRecord};
use super::registry::{HeldPlace, Job, Registry, Runner};
use super::seat::Seat;
use super::stamp::Stamp;
use super::wakers::WakerSet;
use crate::sync::{self, OsThread};

sync::thread_local! {
    static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
    /// The tokens around a thread that is in no pool. In a pool, they go with its context.
    static OUTSIDE: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

pub struct Context<'a> {
    pub runner: Runner<'a>,
    pub env: JobEnv<'a>,
    /// The innermost open call: a `Frame`, or null.
    top: Cell<*const ()>,
    /// For join halves and invitations. Most jobs publish none, and never allocate it.
    deque: OnceCell<OwnedDeque<Job>>,
    /// `Seat::spawns` when the deque was last known to be the thread's newest.
    spawns: Cell<usize>,
    /// The context of the job beneath this one on the stack, or null.
    outer: *const (),
}

/// A thread that has a place in a pool, and is about to make a call there.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub context: &'a Context<'a>,
    pub site: CallSite,
}

impl<'a> Caller<'a> {
    /// The frame of the call. It must end before the call around it does.
    #[inline]
    pub fn frame(self) -> Frame<'a> {
        let Self { context, site } = self;
        let (began, panic) = (Stamp::next(), FirstPanic::default());
        Frame { parent: context.top(), env: &context.env, site, began, panic }
    }
}

impl<'a> Context<'a> {
    #[inline]
    pub fn with_current<R>(body: impl FnOnce(Option<&Context<'_>>) -> R) -> R {
        // SAFETY: `install` keeps the pointer null or on a context further up this stack.
        body(unsafe { CURRENT.with(Cell::get).cast::<Context<'_>>().as_ref() })
    }

    /// Makes a context current while `body` runs.
    pub fn install<R>(
        runner: Runner<'a>,
        env: JobEnv<'a>,
        top: Option<&'a Frame<'a>>,
        body: impl FnOnce(&Context<'_>) -> R,
    ) -> R {
        let (top, outer) = (Cell::new(erase(top)), CURRENT.with(Cell::get));
        let spawns = Seat::spawns().into();
        let context = Self { runner, env, top, deque: OnceCell::new(), spawns, outer };
        CURRENT.with(|current| current.set((&raw const context).cast()));
        defer! { CURRENT.with(|current| current.set(outer)) }
        body(&context)
    }

    /// Runs `body` as part of no other call.
    pub fn detached<R>(runner: Runner<'_>, body: impl FnOnce() -> R) -> R {
        let (panic_wakers, root) = (&WakerSet::default(), runner.record.status.root());
        let env = JobEnv { record: runner.record, origin: None, root, tokens: None, panic_wakers };
        Context::install(runner, env, None, |_| body())
    }

    /// Runs `part` of `frame`, which was published at `site`, on `runner`.
    pub fn run_part(runner: Runner<'_>, frame: &Frame<'_>, site: CallSite, part: impl FnOnce()) {
        let env = JobEnv { record: runner.record, origin: Some(frame), ..*frame.env };
        runner.record.status.set_root(env.root);
        let _shown = show_running(runner.record, Call::on(frame, site));
        Context::install(runner, env, Some(frame), |_| frame.run(part));
    }

    /// Runs `body` with a place in `pool`.
    #[inline]
    pub fn enter<R>(pool: &Arc<Registry>, site: CallSite, body: impl FnOnce(Caller<'_>) -> R) -> R {
        let has_place = |it: &Runner<'_>| it.held.is_some() && Arc::ptr_eq(it.pool, pool);
        Context::with_current(|current| match current {
            Some(context) if has_place(&context.runner) => body(Caller { context, site }),
            outer => Context::enter_slowly(pool, site, outer, body),
        })
    }

    /// The thread comes from outside, from another pool, or from a wait that gave its places away.
    #[cold]
    #[inline(never)]
    fn enter_slowly<R>(
        pool: &Arc<Registry>,
        site: CallSite,
        outer: Option<&Context<'_>>,
        body: impl FnOnce(Caller<'_>) -> R,
    ) -> R {
        let own_wakers = WakerSet::default();
        let panic_wakers = outer.map_or(&own_wakers, |outer| outer.env.panic_wakers);
        let top = outer.and_then(Context::top);
        // A fixed pool may have no thread for a call back into it, but the one that waits for this call.
        let origin = outer.and_then(|outer| outer.env.origin).filter(|_| pool.settings.is_fixed);
        let start = |record: &ThreadRecord, held: Option<&HeldPlace<'_>>| {
            let (runner, root) =
                (Runner { pool, record, held, cursor: None }, record.status.root());
            with_tokens(|tokens| {
                let env = JobEnv { record, origin, root, tokens, panic_wakers };
                Context::install(runner, env, top, |context| body(Caller { context, site }))
            })
        };

        let held = outer.and_then(|outer| outer.runner.held);
        let mut places = outer.into_iter().flat_map(|outer| outer.runner.places());
        if let Some(earlier) = places.find(|place| Arc::ptr_eq(place.pool, pool)) {
            return start(earlier.record, held);
        }
        Seat::with_current_in(pool, |seat| {
            let record = seat.map_or_else(|| ThreadRecord::take(&pool.callers), Seat::record);
            // A thread that only lends itself to a fixed pool has its record while it is in a call.
            let is_caller = seat.is_none() || record.try_take();
            let _caller = is_caller.then(|| add_caller(pool, record, site));
            start(record, Some(&HeldPlace { pool, record, outer: held }))
        })
    }

    #[inline]
    pub fn top(&self) -> Option<&Frame<'_>> {
        // SAFETY: `install` and `within` keep it null or on a frame whose call is still open.
        unsafe { self.top.get().cast::<Frame<'_>>().as_ref() }
    }

    /// The first of the calls that this job has made, and that are still open.
    pub fn outermost_call(&self) -> Option<&Frame<'_>> {
        let open = successors(self.top(), |frame| frame.parent);
        let job = |env: &JobEnv<'_>| (erase(Some(env.record)), erase(env.origin));
        open.take_while(|frame| job(frame.env) == job(&self.env)).last()
    }

    /// Runs `part` of `frame` on the thread that made the call.
    #[inline]
    pub fn within<R>(&self, frame: &Frame<'_>, part: impl FnOnce() -> R) -> Option<R> {
        self.catch_within(frame, part).map_err(|payload| frame.fail(payload)).ok()
    }

    /// As [`within`](Self::within), but a panic does not make the call fail.
    #[inline]
    pub fn catch_within<R>(
        &self,
        frame: &Frame<'_>,
        part: impl FnOnce() -> R,
    ) -> Result<R, Payload> {
        let outer = self.top.replace(erase(Some(frame)));
        let result = panic::catch(part);
        self.top.set(outer);
        result
    }

    #[inline]
    pub fn deque(&self) -> &OwnedDeque<Job> {
        self.deque.get_or_init(|| {
            let Runner { pool, cursor, record, .. } = self.runner;
            // SAFETY: the runner's cursor is of its pool, which the context borrows. The context
            // drops the deque, and each call in it has by then taken its jobs back or seen them run.
            let deque = unsafe { pool.deques.allocate(Frame::label(self.env.origin), cursor) };
            record.seat.iter().for_each(|_| deque.node().rank.set_newest(record));
            deque
        })
    }

    /// Whether a half that is pushed now is sure to rank after all that the thread has spawned.
    #[inline]
    pub fn is_newest(&self) -> bool {
        self.spawns.get() == Seat::spawns()
    }

    /// Runs `body` in a context that [is the newest](Self::is_newest), which is this one if possible.
    pub fn as_newest<R>(&self, seat: &Seat, body: impl FnOnce() -> R) -> R {
        let is_behind =
            |deque: &&OwnedDeque<Job>| seat.has_spawned_since(deque.node().rank.stamp());
        if let Some(deque) = self.deque.get().filter(is_behind) {
            if !deque.is_empty_and_unread() {
                let runner = Runner { cursor: self.cursor(), ..self.runner };
                return Context::install(runner, self.env, self.top(), |_| body());
            }
            deque.node().rank.set_newest(self.runner.record);
        }
        self.spawns.set(Seat::spawns());
        body()
    }

    /// The deques with queued halves that this thread has in the pool of its seat, the newest first.
    pub fn halves(&self, seat: &Seat) -> impl Iterator<Item = &OwnedDeque<Job>> {
        // SAFETY: `install` took the pointer from `CURRENT`, so it is null or further up this stack.
        successors(Some(self), |context| unsafe { context.outer.cast::<Self>().as_ref() })
            .filter(|context| ptr::eq(context.runner.record, &**seat.record()))
            .filter_map(|context| context.deque.get().filter(|deque| deque.len() > 0))
    }

    /// The half or task that this thread has queued last. It must be run at once, on this thread.
    pub fn take_newest(&self, seat: &Seat) -> Option<Job> {
        let half_or_later = self.halves(seat).find_map(|halves| {
            let rank = halves.node().rank.stamp();
            seat.take_spawned_since(rank, rank).or_else(|| halves.pop())
        });
        half_or_later.or_else(|| seat.take_any())
    }

    /// The deque after which those of this job's parts are most likely found.
    pub fn cursor(&self) -> Cursor<'_, Job> {
        self.deque.get().map(OwnedDeque::node).or(self.runner.cursor)
    }
}

/// Gives `body` the tokens of the `with_cancel` calls around this thread.
#[inline]
pub fn with_tokens<R>(body: impl FnOnce(Option<&Tokens<'_>>) -> R) -> R {
    Context::with_current(|context| match context {
        Some(context) => body(context.env.tokens),
        // SAFETY: `under_tokens` keeps the pointer null or on a value further up this stack.
        None => body(unsafe { OUTSIDE.with(Cell::get).cast::<Tokens<'_>>().as_ref() }),
    })
}

/// Runs `body` under these tokens and no others.
pub fn under_tokens<R>(tokens: Option<&Tokens<'_>>, body: impl FnOnce() -> R) -> R {
    if with_tokens(|current| erase(current) == erase(tokens)) {
        return body();
    }
    Context::with_current(|context| match context {
        Some(context) => {
            let env = JobEnv { tokens, ..context.env };
            Context::install(context.runner, env, context.top(), |_| body())
        }
        None => {
            let outer = OUTSIDE.with(|outside| outside.replace(erase(tokens)));
            defer! { OUTSIDE.with(|outside| outside.set(outer)) }
            body()
        }
    })
}

/// Hides a lifetime, so that a cell can point at a value on the stack.
pub fn erase<T>(value: Option<&T>) -> *const () {
    value.map_or(ptr::null(), |value| ptr::from_ref(value).cast())
}

/// Shows in the report that `record` runs `call`, until the result is dropped.
pub fn show_running(record: &ThreadRecord, call: Call) -> impl Drop {
    let status = &record.status;
    let before = status.runs.get();
    status.runs.set(Some(call));
    status.advance();
    guard((), move |()| {
        status.runs.set(before);
        status.finish();
    })
}

/// Counts this thread as a caller, until the result is dropped.
fn add_caller(pool: &Arc<Registry>, record: &ThreadRecord, site: CallSite) -> impl Drop {
    record.status.set_thread(OsThread::current());
    record.status.set_root(Root::of_caller(record));
    record.status.exiting.store(pool.is_exiting(), Relaxed);
    record.status.runs.set(Some(Call { site, id: 0 }));
    record.status.advance();
    let home = Seat::with_current(|seat| erase(seat.map(|seat| &*seat.pool)));
    record.home.store(home.addr(), Relaxed);
    pool.change_place(record, PlaceState::None, PlaceState::Running);
    guard((), move |()| {
        record.status.finish();
        record.free();
        pool.change_place(record, PlaceState::Running, PlaceState::None);
        pool.offer(0);
    })
}
