//! The one blocked engine behind every product. `docs/engine.md` explains the design.
//!
//! A [`Product`] is cut into blocks that threads claim. For each block, a thread packs a piece of
//! B into its own cache and sweeps tiles over it, reading A where it lies if it can.

mod arena;
mod axes;
mod block;
mod boxes;
mod claims;
mod complex;
mod crew;
mod direct;
mod dots;
mod finish;
mod lanes;
mod lanewise;
mod left;
mod orient;
mod permute;
mod pieces;
mod plan;
mod portable;
mod product;
mod regions;
mod right;
mod routines;
mod schedule;
mod scratch;
mod small;
mod split;
mod spool;
mod staged;
mod stream;
mod strips;
mod sweep;
mod target;
mod terms;
mod tile;
mod transfer;
mod upcoming;

pub use arena::{Arena, Buffers, Purpose};
pub use axes::{A, Axes, Axis, B, BIAS, C, Offsets};
pub use crew::Crew;
pub use finish::Affine;
pub use pieces::even_piece;
pub use product::{Conjugate, MAX_MULTIPLICATIONS, Product, Source, is_countable};
pub use regions::{Columns, Region, Regions};
pub use schedule::useful_threads;
pub use scratch::Scratch;
pub use tile::Run;

use crate::executor::Executor;
use crate::kernels::{Isa, float_modes};
use crate::tensor::{Error, Family, Real};
use block::{Job, Workspace};
use claims::Claims;
use direct::Direct;
use orient::{Placement, orient};
use plan::Plan;
use routines::Routines;
use schedule::Tiling;
use small::Small;
use staged::Staged;

type RegionsEntry<T> = unsafe fn(&Regions<'_, T>, &Routines<T>, &Crew<'_>) -> Result<(), Error>;
type Entry<T> = unsafe fn(&mut Product<T>, &Routines<T>, &Crew<'_>) -> Result<(), Error>;

/// What a user's crate calls. None of it is generic, so that the engine is compiled once, here.
struct Entries<T: 'static> {
    routines: fn(Isa) -> &'static Routines<T>,
    run: Entry<T>,
    copy: Entry<T>,
    regions: RegionsEntry<T>,
    scratch: fn(&mut Product<T>, &Routines<T>) -> Scratch,
}

#[inline]
fn entries<T: Real>() -> &'static Entries<T> {
    struct Table;
    impl Family for Table {
        type Of<T: Real> = &'static Entries<T>;
    }
    static SINGLE: Entries<f32> = Entries {
        routines: Routines::<f32>::of,
        run: run_with,
        copy: permute::run,
        regions: Regions::run,
        scratch: scratch_with,
    };
    static DOUBLE: Entries<f64> = Entries {
        routines: Routines::<f64>::of,
        run: run_with,
        copy: permute::run,
        regions: Regions::run,
        scratch: scratch_with,
    };
    T::select::<Table>(&SINGLE, &DOUBLE)
}

impl<T: Real> Entries<T> {
    #[inline]
    fn routines(&self, isa: Isa) -> &'static Routines<T> {
        assert!(isa.is_supported());
        (self.routines)(isa)
    }
}

/// How many columns each panel has in a [`Source::Panels`] of this many.
pub fn panel_width<T: Real>(isa: Isa, columns: usize) -> usize {
    let routines = entries::<T>().routines(isa);
    plan::tile_size(routines, columns.div_ceil(routines.lanes)).0 * routines.lanes
}

/// Computes `product`.
///
/// # Safety
/// The product's pointers must be valid as [`Product`] says.
#[inline]
pub unsafe fn run<T: Real>(
    product: &mut Product<T>,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let entries @ Entries { run, .. } = entries();
    // SAFETY: the caller's promise.
    float_modes::with_default(|| unsafe {
        run(product, entries.routines(isa), &Crew::new(executor))
    })
}

/// Computes a product by regions, and takes no scratch.
///
/// # Safety
/// They must be valid, and `isa` may be portable only for single columns.
pub unsafe fn run_regions<T: Real>(
    regions: &Regions<'_, T>,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let entries = entries();
    // SAFETY: the caller's promise.
    unsafe { (entries.regions)(regions, entries.routines(isa), &Crew::new(executor)) }
}

/// Copies A to C, and takes no scratch.
///
/// # Safety
/// As for [`run`], but B is not read.
pub unsafe fn copy<T: Real>(
    product: &mut Product<T>,
    isa: Isa,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let entries @ Entries { copy, .. } = entries();
    // SAFETY: the caller's promise.
    unsafe { copy(product, entries.routines(isa), &Crew::new(executor)) }
}

/// Copies from A to C along these axes, on this thread.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn permute<T: Real>(
    from: *const T,
    to: *mut T,
    axes: impl Iterator<Item = Axis>,
    isa: Isa,
) {
    let mut axes: axes::Axes = axes.collect();
    axes.arrange(C);
    let permute = permute::Permute { from, to, axes: &axes, bypasses_cache: false };
    // SAFETY: the caller's promise.
    unsafe { (entries::<T>().routines(isa).permute)(&permute) }
}

/// The most that [`run`] takes on any one thread.
pub fn scratch<T: Real>(product: &mut Product<T>, isa: Isa) -> Scratch {
    let entries @ Entries { scratch, .. } = entries();
    scratch(product, entries.routines(isa))
}

/// The way that a product, or a piece of one, goes through the engine.
enum Route<'a, T: 'static> {
    Small(Small<'a, T>),
    Split(&'a Product<T>, usize),
    Direct(Direct<'a, T>),
    Staged(Staged<'a, T>),
    Blocks(&'a mut Product<T>),
}

/// Calls `take` with routes that add up to the product.
#[inline(always)]
fn route<T: Real>(
    product: &mut Product<T>,
    routines: &Routines<T>,
    mut take: impl FnMut(Route<'_, T>) -> Result<(), Error>,
) -> Result<(), Error> {
    if product.outputs() == 0 {
        return Ok(());
    }
    if product.is_column_major() {
        product.transpose();
    }
    if let Some(small) = Small::new(product, routines) {
        return take(Route::Small(small));
    }
    orient(product, routines, Placement::Fixed);
    terms::for_each_piece(product, &mut |piece| {
        if let parts @ 2.. = split::parts(piece) {
            return take(Route::Split(piece, parts));
        }
        if let Some(direct) = Direct::new(piece, routines) {
            return take(Route::Direct(direct));
        }
        if staged::suits(piece, routines) {
            return take(Route::Staged(Staged::new(piece, routines)));
        }
        take(Route::Blocks(piece))
    })
}

/// # Safety
/// As for [`run`], and the CPU must be able to run the routines.
unsafe fn run_with<T: Real>(
    product: &mut Product<T>,
    routines: &Routines<T>,
    crew: &Crew<'_>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise; a route changes which elements are called what, no more.
    route(
        product,
        routines,
        #[inline(always)]
        |route| unsafe {
            match route {
                Route::Small(small) => small.run(crew),
                Route::Split(product, parts) => split::run(product, parts, routines, crew),
                Route::Direct(direct) => direct.run(routines, crew),
                Route::Staged(staged) => staged.run(crew),
                Route::Blocks(product) => run_blocks(product, routines, crew),
            }
        },
    )
}

fn scratch_with<T: Real>(product: &mut Product<T>, routines: &Routines<T>) -> Scratch {
    // Not on a cache line, since factors that are may need less.
    (product.a, product.b) = (std::ptr::dangling(), std::ptr::dangling());
    let mut most = Scratch::default();
    _ = route(product, routines, |route| {
        most = most.max(match route {
            Route::Small(_) | Route::Direct(_) => Scratch::default(),
            Route::Split(product, parts) => split::scratch(product, parts, routines),
            Route::Staged(staged) => staged.scratch(),
            Route::Blocks(product) => block_scratch(product, routines),
        });
        Ok(())
    });
    most
}

/// # Safety
/// As for [`run_with`].
unsafe fn run_unstaged<T: Real>(
    product: &mut Product<T>,
    routines: &Routines<T>,
    crew: &Crew<'_>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(direct) = Direct::new(product, routines) {
            return direct.run(routines, crew);
        }
        run_blocks(product, routines, crew)
    }
}

/// # Safety
/// As for [`run_with`].
unsafe fn run_blocks<T: Real>(
    product: &mut Product<T>,
    routines: &Routines<T>,
    crew: &Crew<'_>,
) -> Result<(), Error> {
    complex::spell_out(product);
    let job = Job { product, plan: &Plan::new(product, routines), routines };
    let tiling = Tiling::new(job.product, job.plan, || crew.executor.parallelism());
    let claims = Claims::new(tiling.units);
    crew.share(tiling.threads, || claims.is_exhausted(), &|| {
        Workspace::with(job, &tiling, |workspace| {
            // SAFETY: the caller's promise, and each block is claimed by one thread.
            tiling
                .blocks(&claims)
                .all(|block| unsafe { workspace.compute(&block, &|| crew.is_cancelled()) });
        })
    })
}

/// The most that [`run_blocks`] takes on one thread.
fn block_scratch<T: Real>(product: &mut Product<T>, routines: &Routines<T>) -> Scratch {
    complex::spell_out(product);
    let job = Job { product, plan: &Plan::new(product, routines), routines };
    Scratch::of(Purpose::Blocks, Workspace::bytes(job, &Tiling::largest(job.product, job.plan)))
}
