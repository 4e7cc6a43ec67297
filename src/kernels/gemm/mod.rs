//! The one blocked engine behind every product. `docs/engine.md` explains the design.
//!
//! A [`Product`] is cut into blocks that threads claim. For each block, a thread packs a piece of
//! B into its own cache and sweeps tiles over it, reading A where it lies if it can.

mod axes;
mod block;
mod complex;
mod crew;
mod dots;
mod finish;
mod left;
mod plan;
mod portable;
mod product;
mod right;
mod routines;
mod schedule;
mod scratch;
mod small;
mod split;
mod stream;
mod strips;
mod sweep;
mod target;
mod tile;
mod transfer;

pub use axes::Axis;
pub use product::{Conjugate, Product, Source};

use crate::executor::Executor;
use crate::kernels::Isa;
use crate::tensor::{Error, Family, Real};
use block::{Job, Workspace};
use crew::Crew;
use plan::Plan;
use routines::Routines;
use schedule::{Claims, Tiling};
use small::Small;

/// How many columns each panel has in a [`Source::Panels`] of this many.
pub fn panel_width<T: Real>(isa: Isa, columns: usize) -> usize {
    struct Table;
    impl Family for Table {
        type Of<T: Real> = &'static Routines<T>;
    }
    let routines = T::select::<Table>(Routines::<f32>::of(isa), Routines::<f64>::of(isa));
    plan::tile_size(routines, columns.div_ceil(routines.lanes)).0 * routines.lanes
}

/// Computes `product`.
///
/// # Safety
/// The product's pointers must be valid as [`Product`] says, and the CPU must have `isa`.
#[inline]
pub unsafe fn run<T: Real>(
    product: &mut Product<T>,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<(), Error> {
    struct Entry;
    impl Family for Entry {
        type Of<T: Real> = unsafe fn(&mut Product<T>, Isa, &dyn Executor) -> Result<(), Error>;
    }
    // Not generic, so that the engine is compiled once, here, and not in each user's crate.
    unsafe fn single(
        product: &mut Product<f32>,
        isa: Isa,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { run_with(product, Routines::<f32>::of(isa), executor) }
    }
    unsafe fn double(
        product: &mut Product<f64>,
        isa: Isa,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { run_with(product, Routines::<f64>::of(isa), executor) }
    }
    // SAFETY: the caller's promise.
    unsafe { T::select::<Entry>(single, double)(product, isa, executor) }
}

/// # Safety
/// As for [`run`].
unsafe fn run_with<T: Real>(
    product: &mut Product<T>,
    routines: &Routines<T>,
    executor: &dyn Executor,
) -> Result<(), Error> {
    if product.outputs() == 0 {
        return Ok(());
    }
    let crew = &Crew::new(executor);
    if product.is_column_major() {
        product.transpose();
    }
    if let Some(small) = Small::new(product, routines) {
        // SAFETY: the caller's promise.
        return unsafe { small.run(crew) };
    }
    plan::orient(product, routines);
    // SAFETY: the caller's promise; orienting changes which elements are called what, no more.
    unsafe {
        match split::parts(product) {
            1 => run_blocks(product, routines, crew),
            parts => split::run(product, parts, routines, crew),
        }
    }
}

/// # Safety
/// As for [`run`]. The product must be oriented.
unsafe fn run_blocks<T: Real>(
    product: &mut Product<T>,
    routines: &Routines<T>,
    crew: &Crew<'_>,
) -> Result<(), Error> {
    complex::spell_out(product);
    let job = Job { product, plan: &Plan::new(product, routines), routines };
    let tiling = Tiling::new(job.product, job.plan, || crew.executor.threads());
    let claims = Claims::new(&tiling);
    crew.share(tiling.threads, || claims.is_exhausted(), &|| {
        Workspace::with(job, &tiling, |workspace| {
            // SAFETY: the caller's promise, and each block is claimed by one thread.
            claims
                .join()
                .all(|block| unsafe { workspace.compute(&block, &|| crew.is_cancelled()) });
        })
    })
}
