//! One interface to the three pools under test.

use std::ops::Range;

use clap::ValueEnum;

use crate::classic::Classic;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Classic,
    Rayon,
    Unsnag,
}

pub enum AnyPool {
    Classic(Classic),
    Rayon(rayon_core::ThreadPool),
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
            Kind::Unsnag => Self::Unsnag(unsnag::Pool::builder().threads(threads).build()?),
        })
    }

    /// The pool's own parallel loop.
    pub fn for_each(&self, len: usize, body: Body<'_>) {
        fn halve(range: Range<usize>, body: Body<'_>) {
            if range.len() <= 1 {
                return range.for_each(body);
            }
            let (Range { start, end }, middle) = (range.clone(), range.start.midpoint(range.end));
            rayon_core::join(|| halve(start..middle, body), || halve(middle..end, body));
        }
        match self {
            Self::Classic(pool) => pool.for_each(len, body),
            Self::Rayon(pool) => pool.install(|| halve(0..len, body)),
            Self::Unsnag(pool) => pool.for_each(0..len, body),
        }
    }

    /// Runs a separate task for each index, and waits for all.
    pub fn tasks(&self, len: usize, body: Body<'_>) {
        match self {
            Self::Classic(pool) => pool.for_each(len, body),
            Self::Rayon(pool) => {
                pool.scope(|scope| (0..len).for_each(|i| scope.spawn(move |_| body(i))))
            }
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
