//! rayon's pools as executors.

use rayon_core::{Scope, ThreadPool};

use super::Executor;

/// The rayon pool that the calling code runs in, or else rayon's global one, as an [`Executor`].
///
/// Kernels give the same bits on it, and start no thread of ours. A call waits as `rayon::scope`
/// does, so it is rayon's promises that hold, and not those of [`Pool`](crate::Pool).
///
/// ```
/// use unsnag::{CurrentRayonPool, Matmul, Tensor};
///
/// let ones = Tensor::from_fn(&[200, 200], |_| 1.0f32)?;
/// let mut square = Tensor::zeros(&[200, 200])?;
/// Matmul::new(&ones, &ones).run(&CurrentRayonPool, &mut square)?;
/// assert_eq!(square.as_slice()[0], 200.0);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct CurrentRayonPool;

fn share<'a>(scope: &Scope<'a>, helpers: usize, work: &'a (dyn Fn() + Sync)) {
    for _ in 0..helpers {
        scope.spawn(|_| work());
    }
    work();
}

impl Executor for CurrentRayonPool {
    fn parallelism(&self) -> usize {
        rayon_core::current_num_threads()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        rayon_core::in_place_scope(|scope| share(scope, helpers.min(self.parallelism() - 1), work));
    }
}

/// As [`CurrentRayonPool`], on this pool.
impl Executor for ThreadPool {
    fn parallelism(&self) -> usize {
        self.current_num_threads()
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.in_place_scope(|scope| share(scope, helpers.min(self.parallelism() - 1), work));
    }
}
