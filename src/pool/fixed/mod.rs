//! Pools with rayon's rules, on the same scheduler. This is what our `rayon-core` is made of.
//!
//! A [`FixedPool`] has the same workers for life and no spares, and only they run its jobs. Programs
//! should use rayon's API, or [`Pool`](crate::Pool). `docs/rayon.md` in the repository gives the rules.
//!
//! ```
//! use unsnag_pool::fixed::{self, Config, FixedPool, On};
//!
//! let (pool, workers) = FixedPool::new(Config::new(2));
//! workers.into_iter().try_for_each(|worker| worker.spawn(None))?;
//! let (index, sum) = On::Pool(&pool).install(|| fixed::join(|_| On::Current.index(), |_| 1 + 2));
//! assert!(index.is_some_and(|index| index < 2) && sum == 3);
//! # Ok::<(), std::io::Error>(())
//! ```

mod calls;
mod global;
mod pool;
mod spawn;
mod worker;

pub use calls::{On, join};
pub use pool::{Config, FixedPool, MAX_THREADS};
pub use spawn::Scope;
pub use worker::Worker;

pub use crate::sched::Order;
