//! `spawn`: detached tasks, and the handle that joins or awaits one.

use std::fmt;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Poll;

use super::handoff::Handoff;
use super::wait;
use crate::sched::{
    AtomicWaker, Call, CallKind, CallSite, Caller, Context, Frame, Job, Payload, Registry, Root,
    Runner, erase, panic, show_running, stack,
};
use crate::sync::{self, AtomicUsize};

const QUEUED: usize = 0;
const RUNNING: usize = 1;
const DONE: usize = 2;

/// A queue longer than this may be mostly tasks that their joiners ran, and is worth sweeping.
const SWEEP_ABOVE: usize = 1024;

/// A task started by [`Pool::spawn`](crate::Pool::spawn). [`join`](Self::join) it or `.await` it.
///
/// Dropping the handle detaches the task, as when a time-out gives up on it: it still runs, and its
/// result or its panic is dropped. To stop it early, run its body under a
/// [`CancelToken`](crate::CancelToken).
///
/// ```
/// let task = unsnag_pool::spawn(|| 6 * 7);
/// assert_eq!(task.join(), 42);
///
/// async fn answer() -> u32 {
///     unsnag_pool::spawn(|| 6 * 7).await
/// }
/// ```
///
/// The task may outlive its spawner, so it cannot borrow:
///
/// ```compile_fail,E0373
/// let local = 1;
/// unsnag_pool::spawn(|| println!("{local}"));
/// ```
///
/// Its result must be `Send`:
///
/// ```compile_fail,E0277
/// unsnag_pool::spawn(|| std::rc::Rc::new(1));
/// ```
pub struct Task<T> {
    cell: Arc<TaskCell<dyn Body<T>>>,
    pool: Arc<Registry>,
    /// Chosen by `spawn`, which knows that `T` can be sent.
    run_on_new_stack: fn(&Self, CallSite) -> bool,
}

// The header comes first, so that a job can be asked about without knowing its type.
#[repr(C)]
struct TaskCell<B: ?Sized> {
    header: Header,
    body: B,
}

struct Header {
    state: AtomicUsize,
    finished: AtomicWaker,
    site: CallSite,
    /// The address of the context that spawned it, or 0.
    spawner: usize,
}

/// A `Closure`, with the type of its body hidden.
trait Body<T>: Send + Sync {
    /// # Safety
    /// The caller must have moved the state from `QUEUED` to `RUNNING`.
    unsafe fn run(&self);

    fn result(&self) -> &Handoff<Result<T, Payload>>;
}

struct Closure<F, T> {
    body: Handoff<F>,
    result: Handoff<Result<T, Payload>>,
}

impl<F: FnOnce() -> T + Send, T: Send> Body<T> for Closure<F, T> {
    unsafe fn run(&self) {
        // SAFETY: the caller promises that it set `RUNNING`, so both are its own until `DONE`.
        unsafe { self.result.replace(self.body.replace(None).map(panic::catch)) };
    }

    fn result(&self) -> &Handoff<Result<T, Payload>> {
        &self.result
    }
}

impl Header {
    fn is_queued(&self) -> bool {
        self.state.load(Relaxed) == QUEUED
    }

    fn is_done(&self) -> bool {
        // Pairs with the store in `run_if_queued`.
        self.state.load(Acquire) == DONE
    }
}

/// Must be called in a detached context: the task is no part of whatever its runner was doing.
fn run_if_queued<T>(cell: &TaskCell<dyn Body<T>>, runner: Runner<'_>) {
    let header = &cell.header;
    // Whoever has the job or the handle has already acquired the body.
    if header.state.compare_exchange(QUEUED, RUNNING, Relaxed, Relaxed).is_ok() {
        let _shown = show_running(runner.record, Call::on(header, header.site));
        // SAFETY: the exchange above moved the state from `QUEUED` to `RUNNING`.
        unsafe { cell.body.run() };
        // Pairs with the load in `is_done`.
        header.state.store(DONE, Release);
        // An async runtime's waker is user code too.
        panic::contain(|| _ = header.finished.wake());
    }
}

/// # Safety
/// It must be run as the job that `spawn` made.
unsafe fn run_job<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(
    cell: *const (),
    runner: Runner<'_>,
) {
    // SAFETY: the caller promises that this is the job to which `spawn` gave a reference.
    let cell = unsafe { Arc::from_raw(cell.cast::<TaskCell<Closure<F, T>>>()) };
    runner.record.status.set_root(Root::of_task(runner.record));
    // Without a handle, this drops the result, whose destructor may panic.
    Context::detached(runner, || panic::contain(move || run_if_queued(&*cell, runner)));
}

pub fn spawn<F, T>(pool: &Arc<Registry>, site: CallSite, body: F) -> Task<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let (state, spawner) = (AtomicUsize::new(QUEUED), current_context());
    let header = Header { state, finished: AtomicWaker::default(), site, spawner };
    let body = Closure { body: Handoff::new(Some(body)), result: Handoff::new(None) };
    let cell = Arc::new(TaskCell { header, body });
    // SAFETY: the job owns a reference to the cell, which is `Send`, `Sync` and `'static`, and
    // `run_job` contains panics.
    queue(pool, unsafe { Job::new(Arc::into_raw(Arc::clone(&cell)), run_job::<F, T>) });
    Task { cell, pool: Arc::clone(pool), run_on_new_stack }
}

/// Starts a thread that goes on in a joiner's place, and says whether it could. It is no worker, so
/// the join needs none to be free.
fn run_on_new_stack<T: Send + 'static>(task: &Task<T>, site: CallSite) -> bool {
    let twin = Task { cell: Arc::clone(&task.cell), pool: Arc::clone(&task.pool), ..*task };
    let size = task.pool.settings.stack_size;
    let main = move |_| {
        stack::set_size(size);
        twin.run_here(site);
    };
    sync::spawn(format!("{}-joiner", task.pool.settings.name), size, main).is_ok()
}

fn current_context() -> usize {
    Context::with_current(|context| erase(context).addr())
}

fn queue(pool: &Arc<Registry>, job: Job) {
    // SAFETY: `Registry` keeps `detached` until it is dropped, and drops it just before `deques`.
    pool.detached.push(job, || unsafe { pool.deques.allocate(Frame::label(None), None) });
    pool.announce(1, None);
}

/// A task that its joiner ran stays queued until a worker discards it. While every place is busy
/// none does, so joiners take turns.
fn sweep(runner: Runner<'_>) {
    if runner.pool.detached.len() > SWEEP_ABOVE
        && let Some((job, _)) = runner.pool.detached.steal()
    {
        // SAFETY: a `Task` is never of a fixed pool, and in any other only `spawn` makes detached
        // jobs. Each owns a `TaskCell`, whose header is first.
        let wanted = unsafe { &*job.data().cast::<Header>() }.is_queued();
        if wanted { queue(runner.pool, job) } else { job.run(runner) }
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
        let site = CallSite::here(CallKind::Task);
        let header = &self.cell.header;
        self.check_process();
        // Joining one's own task is nesting, which the program asked for. Any other may be a link of
        // a chain that is longer than any one stack.
        let may_nest = || header.spawner == current_context() || stack::has_room_to_nest();
        if header.is_queued() && (may_nest() || !(self.run_on_new_stack)(&self, site)) {
            self.run_here(site);
        }
        if !header.is_done() {
            let (call, done) = (Call::on(header, site), || header.is_done());
            wait::block_until(call, Some(&self.pool), &[&header.finished], None, done);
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

    fn run_here(&self, site: CallSite) {
        if self.cell.header.is_queued() {
            Context::enter(&self.pool, site, |Caller { context, .. }| {
                let runner = Runner { cursor: context.cursor(), ..context.runner };
                stack::nest(|| Context::detached(runner, || run_if_queued(&self.cell, runner)));
                sweep(runner);
            });
        }
    }

    fn result(&mut self) -> Option<T> {
        // SAFETY: `is_finished` acquires the runner's last access, and only this handle reads the
        // result: the twin in `run_on_new_stack` never does.
        let result =
            self.is_finished().then(|| unsafe { self.cell.body.result().replace(None) })?;
        let result = result.expect("the task's result has already been taken");
        Some(result.unwrap_or_else(|payload| resume_unwind(payload)))
    }
}

/// Needs no particular runtime. Polling panics where [`Task::join`] would.
impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<T> {
        self.check_process();
        if self.pool.workers.is_denied() {
            // The system gives us no thread, so nobody else may ever run it.
            self.run_here(self.cell.header.site);
        }
        self.cell.header.finished.register(context.waker().clone());
        self.result().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("finished", &self.is_finished()).finish()
    }
}
