//! One interface to the pools under test.

use std::ops::Range;

use clap::ValueEnum;
use unsnag_pool::fixed::{self, Config, FixedPool, On, Order};

use crate::classic::Classic;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Classic,
    Rayon,
    /// Our rayon-core
    Patched,
    Unsnag,
}

pub enum AnyPool {
    Classic(Classic),
    Rayon(rayon_core::ThreadPool),
    /// What our `rayon-core` is a thin face of. That crate cannot be in one workspace with rayon's own.
    Patched(FixedPool),
    Unsnag(unsnag::Pool),
}

type Body<'a> = &'a (dyn Fn(usize) + Sync);

impl AnyPool {
    pub fn new(kind: Kind, threads: usize) -> anyhow::Result<Self> {
        Ok(match kind {
            Kind::Classic => Self::Classic(Classic::new(threads)?),
            Kind::Rayon => {
                Self::Rayon(rayon_core::ThreadPoolBuilder::new().num_threads(threads).build()?)
            }
            Kind::Patched => {
                let (pool, workers) = FixedPool::new(Config::new(threads));
                workers.into_iter().try_for_each(|worker| worker.spawn(None))?;
                Self::Patched(pool)
            }
            Kind::Unsnag => Self::Unsnag(unsnag::Pool::builder().threads(threads).build()?),
        })
    }

    /// The pool's own parallel loop.
    pub fn for_each(&self, len: usize, body: Body<'_>) {
        match self {
            Self::Classic(pool) => pool.for_each(len, body),
            Self::Rayon(pool) => pool.install(|| self.halve(0..len, body)),
            Self::Patched(pool) => On::Pool(pool).install(|| self.halve(0..len, body)),
            Self::Unsnag(pool) => pool.for_each(0..len, body),
        }
    }

    /// The loop that rayon's iterators make of `join`.
    fn halve(&self, range: Range<usize>, body: Body<'_>) {
        if range.len() <= 1 {
            return range.for_each(body);
        }
        let (Range { start, end }, middle) = (range.clone(), range.start.midpoint(range.end));
        let (lower, upper) = (|| self.halve(start..middle, body), || self.halve(middle..end, body));
        match self {
            Self::Patched(_) => fixed::join(|_| lower(), |_| upper()),
            _ => rayon_core::join(lower, upper),
        };
    }

    /// Runs a separate task for each index, and waits for all.
    pub fn tasks(&self, len: usize, body: Body<'_>) {
        match self {
            Self::Classic(pool) => pool.for_each(len, body),
            Self::Rayon(pool) => {
                pool.scope(|scope| (0..len).for_each(|i| scope.spawn(move |_| body(i))))
            }
            Self::Patched(pool) => On::Pool(pool)
                .scope(|scope| (0..len).for_each(|i| scope.spawn(Order::Lifo, move |_| body(i)))),
            Self::Unsnag(pool) => {
                pool.scope(|scope| (0..len).for_each(|i| scope.spawn(move |_| body(i))))
            }
        }
    }

    /// A wait at the pool's own barrier, or at std's if it has none.
    pub fn barrier(&self, parties: usize) -> Box<dyn Fn() + Sync> {
        if let Self::Unsnag(_) = self {
            let barrier = unsnag::Barrier::new(parties);
            return Box::new(move || barrier.wait().expect("no task panics"));
        }
        let barrier = std::sync::Barrier::new(parties);
        Box::new(move || _ = barrier.wait())
    }
}
