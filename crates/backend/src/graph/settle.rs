//! Computing values while the graph is still being built, for shapes that depend on them.

use unsnag::{Layout, Serial};

use crate::op::{Alias, Kernel, Op};
use crate::step::Step;
use crate::{Array, Dtype, Error, Graph, Value};

impl Graph {
    /// Whether a value follows from constants alone, and not from an input, a parameter or a cache.
    pub fn is_fixed(&self, value: Value) -> Result<bool, Error> {
        self.layout(value).map(|_| self.nodes[value.id].is_fixed)
    }

    /// Computes `wanted` now, for a graph whose later shapes depend on data. The values in `kept` become constants, so
    /// that later ops do not compute them again. `run` must compile and run the graph for the outputs that it is given.
    ///
    /// # Errors
    /// Also those of `run`, and if it gives other outputs.
    pub fn settle(
        &mut self,
        wanted: Value,
        kept: &[Value],
        run: impl FnOnce(&Self, &[Value]) -> Result<Vec<Array>, Error>,
    ) -> Result<Array, Error> {
        kept.iter().chain([&wanted]).try_for_each(|&value| self.layout(value).map(drop))?;
        let mut roots = Vec::from_iter(kept.iter().map(|value| self.nodes[value.id].root));
        roots.retain(|&root| matches!(self.nodes[root].op, Op::Kernel(_)));
        roots.sort_unstable();
        roots.dedup();
        // Each is taken as it lies in memory, so that the views of it stay right.
        let mut outputs = Vec::new();
        for &root in &roots {
            let flat = Layout::row_major(&[self.nodes[root].layout.len()])?;
            outputs.push(self.push(Op::Alias(Alias::Reshape), &[self.value(root)], flat)?);
        }
        outputs.push(wanted);
        let mut arrays = run(self, &outputs)?;
        let fits = |(array, value): (&Array, &Value)| {
            let node = &self.nodes[value.id];
            (array.dtype(), array.shape()) == (node.dtype, node.layout.shape())
        };
        if arrays.len() != outputs.len() || !arrays.iter().zip(&outputs).all(fits) {
            crate::error::misuse!(
                "the arrays that settle a graph are not the outputs that it asked for"
            );
        }
        for (root, array) in roots.iter().zip(arrays.drain(..roots.len())) {
            let node = &mut self.nodes[*root];
            (node.op, node.inputs) = (Op::Constant(array.into()), Vec::new());
        }
        Ok(arrays.remove(0))
    }

    /// A simplifying graph computes a map of single constants at once, so that its patterns can see the number.
    pub(super) fn computed_now(
        &mut self,
        op: &Op,
        inputs: &[Value],
        (dtype, layout): (Dtype, &Layout),
    ) -> Result<Option<Value>, Error> {
        let Op::Kernel(kernel @ (Kernel::Map(..) | Kernel::Typed(_))) = op else { return Ok(None) };
        if !self.simplifies || layout.len() != 1 {
            return Ok(None);
        }
        let slot = |input: &Value| {
            let node = &self.nodes[input.id];
            let Op::Constant(constant) = &self.nodes[node.root].op else { return None };
            let array = Some(constant.array()).filter(|array| !array.dtype().is_narrow())?;
            Some(array.slot(node.offset, node.layout.clone()))
        };
        let Some(slots) = inputs.iter().map(slot).collect() else { return Ok(None) };
        let array = std::sync::OnceLock::new();
        // This gives it the floating-point modes of a run.
        unsnag::for_each_on(&Serial, 1, 1, |_| {
            let slots = Vec::clone(&slots);
            // SAFETY: the graph keeps the constants alive, and has checked them for this kernel.
            _ = array.set(unsafe {
                Step::evaluate(kernel.clone(), slots, (dtype, layout.clone()), &Serial)
            });
            Ok(())
        })?;
        let flat =
            self.shared_constant(&array.into_inner().expect("the loop has one index")?.into());
        self.reshape(flat, layout.shape()).map(Some)
    }
}
