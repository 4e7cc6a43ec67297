//! The choices that go into a plan.

use std::marker::PhantomData;

use super::network::Network;
use super::order::{Tree, search};
use super::plan::Einsum;
use super::spec::{EinsumSpec, MAX_OPERANDS};
use crate::kernels::float_modes;
use crate::tensor::{Element, Error, Layout};

/// Plans an [`Einsum`] with a memory limit, a seed or your own order.
///
/// ```
/// use unsnag::{Einsum, Layout};
///
/// let layouts = [[8, 900], [900, 900], [900, 8]].map(|shape| Layout::row_major(&shape).unwrap());
/// let plan = Einsum::<f64>::builder("ij,jk,kl".parse()?)
///     .order([(1, 2), (0, 1)])
///     .memory_limit(4 << 20)
///     .plan(&layouts)?;
/// assert!(plan.peak_bytes(64) <= 4 << 20);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct EinsumBuilder<T> {
    spec: EinsumSpec,
    order: Option<Vec<(usize, usize)>>,
    memory_limit: Option<usize>,
    seed: u64,
    element: PhantomData<T>,
}

impl<T: Element> EinsumBuilder<T> {
    pub(super) fn new(spec: EinsumSpec) -> Self {
        Self { spec, order: None, memory_limit: None, seed: 0, element: PhantomData }
    }

    /// Follows this order and searches for none. It is written as [`Einsum::order`] gives it.
    pub fn order(self, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self { order: Some(pairs.into_iter().take(MAX_OPERANDS).collect()), ..self }
    }

    /// Keeps [`Einsum::peak_bytes`] within `bytes`: by a costlier order if need be, and by using
    /// only as many threads as there is scratch for.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Seeds the search, which is exact and needs none for up to 12 operands. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes the plan for operands with these layouts.
    ///
    /// # Errors
    /// If the spec, the shapes and the order do not fit each other, a size or a cost is past a
    /// limit, no order was found that keeps to the memory limit, or the search is
    /// [cancelled](crate::with_cancel).
    pub fn plan(&self, layouts: &[impl AsRef<Layout>]) -> Result<Einsum<T>, Error> {
        let layouts = layouts.iter().map(|layout| layout.as_ref().clone()).collect();
        // Costs are floats, and the order that they choose decides the bits.
        float_modes::with_default(|| self.plan_for(layouts))
    }

    fn plan_for(&self, layouts: Vec<Layout>) -> Result<Einsum<T>, Error> {
        let network = Network::new(&self.spec, layouts)?;
        let plan_within = |bytes: f64| {
            let mut tree = Tree::new(&network);
            match &self.order {
                Some(order) => tree.follow(order)?,
                None => tree = search(&tree, bytes / size_of::<T>() as f64, self.seed)?,
            }
            Einsum::new(network.clone(), tree)
        };
        let Some(limit) = self.memory_limit else { return plan_within(f64::INFINITY) };

        // The search counts only intermediates, so each try leaves room for the last one's scratch.
        let (mut room, mut needed) = (limit, usize::MAX);
        for _ in 0..if self.order.is_some() { 1 } else { 3 } {
            let plan = plan_within(room as f64)?;
            let (intermediates, peak) = (plan.peak_bytes(0), plan.peak_bytes(1));
            if peak <= limit {
                return Ok(plan.within(limit));
            }
            needed = needed.min(peak);
            if intermediates > room.saturating_mul(2) || intermediates == 0 {
                break;
            }
            room = limit.saturating_sub(peak - intermediates).min(room.min(intermediates) / 8 * 7);
        }
        Err(Error::MemoryLimit { needed, limit })
    }
}
