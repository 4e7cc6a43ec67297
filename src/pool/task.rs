//! `spawn`: detached tasks, and the handle that joins or awaits one.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Poll;
use std::{fmt, ptr};

use super::bell::Bell;
use super::context::{self, Context, Post};
use super::errand::{Call, Errand, Site};
use super::frame::Frame;
use super::lane::Job;
use super::panic::{self, Payload};
use super::seat::Root;
use super::shared::Shared;
use super::{stack, wait};
use crate::sync::{self, AtomicUsize, UnsafeCell};

const QUEUED: usize = 0;
const RUNNING: usize = 1;
const DONE: usize = 2;

/// A queue longer than this may be mostly tasks that their joiners ran, and is worth sweeping.
const SWEEP_ABOVE: usize = 1024;

/// A task started by [`Pool::spawn`](super::Pool::spawn). [`join`](Self::join) it or `.await` it.
///
/// Dropping the handle detaches the task, as when a time-out gives up on it: it still runs, and its
/// result or its panic is dropped. To stop it early, run its body under a
/// [`CancelToken`](super::CancelToken).
///
/// ```
/// let task = unsnag::spawn(|| 6 * 7);
/// assert_eq!(task.join(), 42);
///
/// async fn answer() -> u32 {
///     unsnag::spawn(|| 6 * 7).await
/// }
/// ```
///
/// The task may outlive its spawner, so it cannot borrow:
///
/// ```compile_fail,E0373
/// let local = 1;
/// unsnag::spawn(|| println!("{local}"));
/// ```
///
/// Its result must be `Send`:
///
/// ```compile_fail,E0277
/// unsnag::spawn(|| std::rc::Rc::new(1));
/// ```
pub struct Task<T> {
    cell: Arc<Cell<dyn Body<T>>>,
    pool: Arc<Shared>,
    /// Chosen by `spawn`, which knows that `T` can be sent.
    run_on_new_stack: fn(&Self, Site) -> bool,
}

// The header comes first, so that a job can be asked about without knowing its type.
#[repr(C)]
struct Cell<B: ?Sized> {
    header: Header,
    body: B,
}

struct Header {
    state: AtomicUsize,
    finished: Bell,
    site: Site,
    /// The address of the context that spawned it, or 0.
    spawner: usize,
}

enum Stage<F, T> {
    Queued(F),
    Finished(Result<T, Payload>),
    Empty,
}

trait Body<T>: Send + Sync {
    /// # Safety
    /// The caller must have moved the state from `QUEUED` to `RUNNING`.
    unsafe fn run(&self);

    /// # Safety
    /// The caller must own the handle, and have seen the state `DONE`.
    unsafe fn take(&self) -> Option<Result<T, Payload>>;
}

struct Staged<F, T>(UnsafeCell<Stage<F, T>>);

// SAFETY: the state gives the stage to one thread at a time, as the contracts of `Body` say.
unsafe impl<F: Send, T: Send> Sync for Staged<F, T> {}

impl<F, T> Staged<F, T> {
    /// # Safety
    /// The stage must be the caller's.
    unsafe fn replace(&self, new: Stage<F, T>) -> Stage<F, T> {
        // SAFETY: the caller's promise.
        self.0.with_mut(|stage| unsafe { ptr::replace(stage, new) })
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Body<T> for Staged<F, T> {
    unsafe fn run(&self) {
        // SAFETY: the stage is ours until the state is `DONE`.
        unsafe {
            if let Stage::Queued(body) = self.replace(Stage::Empty) {
                self.replace(Stage::Finished(panic::catch(body)));
            }
        }
    }

    unsafe fn take(&self) -> Option<Result<T, Payload>> {
        // SAFETY: the runner is done, and there is one handle.
        match unsafe { self.replace(Stage::Empty) } {
            Stage::Finished(result) => Some(result),
            _ => None,
        }
    }
}

impl Header {
    fn errand(&self, site: Site) -> Errand {
        Errand { site, id: ptr::from_ref(self).addr() }
    }

    fn is_queued(&self) -> bool {
        self.state.load(Relaxed) == QUEUED
    }

    fn is_done(&self) -> bool {
        // Pairs with the store in `run_if_queued`.
        self.state.load(Acquire) == DONE
    }
}

/// Must be called in a detached context: the task is no part of whatever its runner was doing.
fn run_if_queued<T>(cell: &Cell<dyn Body<T>>, post: Post<'_>) {
    let header = &cell.header;
    // Whoever has the job or the handle has already acquired the body.
    if header.state.compare_exchange(QUEUED, RUNNING, Relaxed, Relaxed).is_ok() {
        let _shown = context::show(post.seat, header.errand(header.site));
        // SAFETY: we moved the state to `RUNNING`.
        unsafe { cell.body.run() };
        // Pairs with the load in `is_done`.
        header.state.store(DONE, Release);
        // An async runtime's waker is user code too.
        panic::contain(|| _ = header.finished.ring());
    }
}

/// # Safety
/// It must be run as the job that `spawn` made.
unsafe fn run_job<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(
    cell: *const (),
    post: Post<'_>,
) {
    // SAFETY: `spawn` gave the job a reference.
    let cell = unsafe { Arc::from_raw(cell.cast::<Cell<Staged<F, T>>>()) };
    post.seat.status.set_root(Root::of_task(post.seat));
    // Without a handle, this drops the result, whose destructor may panic.
    Context::detached(post, || panic::contain(move || run_if_queued(&*cell, post)));
}

pub fn spawn<F, T>(pool: &Arc<Shared>, site: Site, body: F) -> Task<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let (state, spawner) = (AtomicUsize::new(QUEUED), current_context());
    let header = Header { state, finished: Bell::new(), site, spawner };
    let cell = Arc::new(Cell { header, body: Staged(UnsafeCell::new(Stage::Queued(body))) });
    // SAFETY: the job owns a reference to the cell, which is `Send`, `Sync` and `'static`, and
    // `run_job` contains panics.
    queue(pool, unsafe { Job::new(Arc::into_raw(Arc::clone(&cell)), run_job::<F, T>) });
    Task { cell, pool: Arc::clone(pool), run_on_new_stack }
}

/// Starts a thread that goes on in a joiner's place, and says whether it could. It is no worker, so
/// the join needs none to be free.
fn run_on_new_stack<T: Send + 'static>(task: &Task<T>, site: Site) -> bool {
    let twin = Task { cell: Arc::clone(&task.cell), pool: Arc::clone(&task.pool), ..*task };
    let (name, size) =
        (format!("{}-joiner", task.pool.settings.name), task.pool.settings.stack_size);
    let main = move |_| {
        stack::set_size(size);
        twin.run_here(site);
    };
    sync::spawn(name, size, main).is_ok()
}

fn current_context() -> usize {
    Context::with_current(|context| context.map_or(0, |context| ptr::from_ref(context).addr()))
}

fn queue(pool: &Arc<Shared>, job: Job) {
    // SAFETY: `Shared` drops `detached` before `lanes`.
    pool.detached.push(job, || unsafe { pool.lanes.lease(Frame::label(None), None) });
    pool.announce(1, None);
}

/// A task that its joiner ran stays queued until a worker discards it. While every place is busy
/// none does, so joiners take turns.
fn sweep(post: Post<'_>) {
    if post.pool.detached.len() > SWEEP_ABOVE
        && let Some((job, _)) = post.pool.detached.steal()
    {
        // SAFETY: every detached job points to a `Cell`, and keeps it alive.
        let wanted = unsafe { &*job.data().cast::<Header>() }.is_queued();
        if wanted { queue(post.pool, job) } else { job.run(post) }
    }
}

impl<T> Task<T> {
    /// Waits for the result. If no thread has started the task, this one runs it; otherwise it
    /// gives its place to a spare while it waits. Tasks may join each other in a chain of any length.
    ///
    /// # Panics
    /// If the task panicked, with the same payload; if `.await` has already given the result; or in a
    /// child that was forked before the task ended.
    #[track_caller]
    pub fn join(mut self) -> T {
        let site = Site::here(Call::Task);
        let header = &self.cell.header;
        self.check_process();
        // Joining one's own task is nesting, which the program asked for. Any other may be a link of
        // a chain that is longer than any one stack.
        let may_nest = || header.spawner == current_context() || stack::has_room_to_nest();
        if header.is_queued() && (may_nest() || !(self.run_on_new_stack)(&self, site)) {
            self.run_here(site);
        }
        if !header.is_done() {
            let (errand, done) = (header.errand(site), || header.is_done());
            wait::block_until(errand, Some(&self.pool), &[&header.finished], None, done);
        }
        self.result().expect("the task is done")
    }

    /// Whether the result is ready, so that [`join`](Self::join) would not wait.
    pub fn is_finished(&self) -> bool {
        self.cell.header.is_done()
    }

    /// The parent's pool has jobs that borrow from threads which a child lacks.
    #[track_caller]
    fn check_process(&self) {
        let is_ours = !self.pool.is_inherited() || self.is_finished();
        assert!(is_ours, "the task was spawned before a fork, and stays with the parent");
    }

    fn run_here(&self, site: Site) {
        if self.cell.header.is_queued() {
            Context::enter(&self.pool, site, |context| {
                let post = Post { near: context.near(), ..context.post };
                stack::nest(|| Context::detached(post, || run_if_queued(&self.cell, post)));
                sweep(post);
            });
        }
    }

    fn result(&mut self) -> Option<T> {
        // SAFETY: the task is done, and no other thread has the handle.
        let result = self.is_finished().then(|| unsafe { self.cell.body.take() })?;
        let result = result.expect("the task's result has already been taken");
        Some(result.unwrap_or_else(|payload| resume_unwind(payload)))
    }
}

/// Needs no particular runtime. Polling panics where [`Task::join`] would.
impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<T> {
        self.check_process();
        if self.pool.crew.is_denied() {
            // The system gives us no thread, so nobody else may ever run it.
            self.run_here(self.cell.header.site);
        }
        self.cell.header.finished.arm(context.waker().clone());
        self.result().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("finished", &self.is_finished()).finish()
    }
}
