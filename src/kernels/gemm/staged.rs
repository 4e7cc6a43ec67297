//! A product whose output lies in another order than its factors, a box at a time. Each box is
//! summed into a dense stage, in the order that suits the factors, and then copied to its place.

use super::arena::{Arena, Purpose};
use super::axes::{A, Axes, B, BIAS, C};
use super::boxes::Boxes;
use super::crew::Crew;
use super::orient::{Placement, orient};
use super::permute::{Permute, is_uncached};
use super::product::{Product, Source};
use super::routines::Routines;
use super::schedule::useful_threads;
use super::scratch::Scratch;
use crate::executor::Limited;
use crate::kernels::simd::{Isa, MAX_LANES, is_skylake_server};
use crate::tensor::{Error, Real};

/// A box shares the second-level cache with the packed factors. Smaller outputs have smaller
/// boxes, to have enough for several threads.
const MAX_BOX_BYTES: usize = 256 << 10;
const MIN_BOX_BYTES: usize = 32 << 10;
const FEWEST_BOXES: usize = 16;
/// A longer sum hides even a scattered write, and gains from blocks larger than a box.
const MAX_TERMS: usize = 1024;
/// A shorter sum cannot hide fetching C from memory, which a copy from the stage avoids.
const FEW_TERMS: usize = 32;
const BOXES_PER_CLAIM: usize = 16;

/// The product must be oriented.
pub fn suits<T: Real>(product: &Product<T>, routines: &Routines<T>) -> bool {
    let (Product { batch, m, n, k, .. }, unit) = (product, product.unit());
    if product.source != Source::Strided
        || k.len() > MAX_TERMS
        || product.outputs().saturating_mul(product.element_bytes()) < MIN_BOX_BYTES
    {
        return false;
    }
    let is_batch_fastest = [A, B, C].iter().any(|&operand| batch.unit_extent(operand, unit) > 1);
    let run = n.iter().next().filter(|axis| axis.strides[C] == unit).map_or(0, |axis| axis.len);
    let fits_vectors =
        run == n.len() || run > 0 && (run * unit as usize).is_multiple_of(routines.lanes);
    let is_matrix = m.iter().count() <= 1 && n.iter().count() <= 1;
    let is_bound_by_writes = k.len() <= FEW_TERMS
        && overwrites_memory(product)
        && !(is_skylake_server() && is_alike_either_way(product, routines));
    is_batch_fastest || n.crosses(B, C, unit) || !fits_vectors && !is_matrix || is_bound_by_writes
}

fn overwrites_memory<T: Real>(product: &Product<T>) -> bool {
    is_uncached(product) && product.beta == [T::ZERO; 2]
}

/// Whether tiles sum each element in one pass, with a stage or without. Only then may the model of
/// the CPU decide between the two.
fn is_alike_either_way<T: Real>(product: &Product<T>, routines: &Routines<T>) -> bool {
    let Product { batch, m, n, k, complex, .. } = product;
    k.len() <= FEW_TERMS
        && k.iter().count() <= 1
        && m.len().min(n.len()) >= MAX_LANES
        && batch.len() == 1
        && complex.is_none()
        && routines.isa != Isa::Portable
}

pub struct Staged<'a, T: 'static> {
    product: &'a Product<T>,
    routines: &'a Routines<T>,
    boxes: Boxes,
    bytes: usize,
}

impl<'a, T: Real> Staged<'a, T> {
    pub fn new(product: &'a Product<T>, routines: &'a Routines<T>) -> Self {
        let element = product.element_bytes();
        let share = (product.outputs() / FEWEST_BOXES).saturating_mul(element);
        let bytes = share.clamp(MIN_BOX_BYTES, MAX_BOX_BYTES);
        Self { product, routines, boxes: Boxes::new(product, bytes / element), bytes }
    }

    /// One box as a product into `stage`, and its place in C with the axes of the copy there.
    fn part(&self, index: usize, stage: *mut T) -> (Product<T>, *mut T, Axes) {
        let (origin, axes) = self.boxes.get(index);
        let mut part = self.product.part(origin, &axes);
        part.sums_in_order = is_alike_either_way(self.product, self.routines);
        orient(&mut part, self.routines, Placement::Free);
        let c = part.c;
        let mut axes = part.redirect(stage, A);
        axes.strides_mut().for_each(|(_, strides)| strides[BIAS] = 0);
        axes.spell_out(part.unit());
        axes.arrange(C);
        (part, c, axes)
    }

    pub fn scratch(&self) -> Scratch {
        let inner = |index| {
            let (part, ..) = self.part(index, std::ptr::null_mut());
            super::block_scratch(&mut Product { b: std::ptr::dangling(), ..part }, self.routines)
        };
        self.boxes
            .corners()
            .into_iter()
            .map(inner)
            .fold(Scratch::of(Purpose::Stage, self.bytes), Scratch::max)
    }

    /// # Safety
    /// As for [`run`](super::run).
    pub unsafe fn run(&self, crew: &Crew<'_>) -> Result<(), Error> {
        let Self { product, routines, .. } = *self;
        let work = (product.outputs() / routines.lanes).saturating_mul(product.k.len() + 16);
        let bypasses_cache = overwrites_memory(product) && !is_skylake_server();
        let alone = Limited::new(crew.executor, 1);
        let threads = useful_threads(work, || crew.executor.parallelism());
        // Boxes that have been added to cannot be done again, so memory must run out before the first.
        let needed = if product.beta == [T::ZERO; 2] { Scratch::default() } else { self.scratch() };
        crew.share_indices_after(
            &|| needed.reserve(),
            threads,
            self.boxes.len(),
            BOXES_PER_CLAIM,
            &|indices| {
                Arena::with(Purpose::Stage, self.bytes, |mut arena| {
                    let stage = arena.take_elements::<T>(self.bytes / size_of::<T>());
                    for index in indices {
                        let (mut part, c, axes) = self.part(index, stage);
                        // SAFETY: the caller's promise, the box is this thread's, and it fits the stage.
                        unsafe {
                            if product.beta != [T::ZERO; 2] {
                                (routines.permute)(&Permute {
                                    from: c,
                                    to: stage,
                                    axes: &axes.reversed(),
                                    bypasses_cache: false,
                                });
                            }
                            super::run_blocks(&mut part, routines, &Crew::new(&alone))?;
                            (routines.permute)(&Permute {
                                from: stage,
                                to: c,
                                axes: &axes,
                                bypasses_cache,
                            });
                        }
                    }
                    Ok(())
                })?
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::axes::Axis;
    use super::*;
    use crate::executor::Serial;

    #[test]
    fn stage_changes_no_bit_where_the_cpu_decides() {
        // The last boxes are one row or one column, which would otherwise be summed along vectors.
        let routines = Routines::<f32>::of(Isa::current());
        for [m, n] in [[17, 4097], [4097, 17], [129, 129], [257, 1025]] {
            let factor = |len| (0..len * FEW_TERMS).map(|i| (i as f32).sin()).collect::<Vec<_>>();
            let (a, b, terms) = (factor(m), factor(n), FEW_TERMS as isize);
            let [staged, plain] = [true, false].map(|is_staged| {
                let mut c = vec![0.0; m * n];
                let mut product = Product::new(a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
                product.keep(Axis { len: n, strides: [0, terms, 1, 0] });
                product.keep(Axis { len: m, strides: [terms, 0, n as isize, 0] });
                product.sum(FEW_TERMS, [1, 1]);
                orient(&mut product, routines, Placement::Fixed);
                let crew = &Crew::new(&Serial);
                // SAFETY: the axes are those of the three vectors.
                let outcome = unsafe {
                    match is_staged && is_alike_either_way(&product, routines) {
                        true => Staged::new(&product, routines).run(crew),
                        false => super::super::run_blocks(&mut product, routines, crew),
                    }
                };
                outcome.map(|()| c).unwrap()
            });
            assert!(staged == plain, "{m} by {n}");
        }
    }
}
