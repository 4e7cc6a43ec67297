//! Einsum plans, remembered so that a call in a loop searches once.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use smallvec::SmallVec;
use unsnag::{Einsum, EinsumSpec, Error, Label, View};

use crate::arrays::Number;
use crate::{Pairs, raise};

const MAX_PLANS: usize = 64;
/// A plan keeps its intermediates, so of a larger one only the order is remembered.
const MAX_HELD_BYTES: usize = 1 << 20;
/// With more operands, the search may take long enough to hand over the GIL.
const FEW_OPERANDS: usize = 6;

/// Locked only with the GIL held, and never across a call.
static PLANS: LazyLock<Mutex<HashMap<Key, Arc<dyn Any + Send + Sync>>>> =
    LazyLock::new(Mutex::default);

/// `None` is the ellipsis.
type Term = Vec<Option<usize>>;

#[derive(FromPyObject, Hash)]
pub enum Labels {
    Text(PyBackedStr),
    Numbers(Vec<Term>, Option<Term>),
}

#[derive(Hash)]
pub struct Request<'a> {
    pub labels: &'a Labels,
    pub order: Option<Pairs>,
    /// In elements.
    pub limit: Option<usize>,
}

/// All the bytes that hashing a request and its layouts gives.
#[derive(Default, PartialEq, Eq, Hash)]
struct Key(SmallVec<[u8; 256]>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared whole")
    }
}

impl Request<'_> {
    pub fn plan<T: Number>(
        &self,
        py: Python<'_>,
        operands: &[View<'_, T>],
    ) -> PyResult<Arc<Einsum<T>>> {
        let mut key = Key::default();
        (TypeId::of::<T>(), self).hash(&mut key);
        operands.iter().for_each(|operand| operand.layout().hash(&mut key));
        let known = PLANS.lock().unwrap().get(&key).cloned();
        let order = match known.map(Arc::downcast) {
            Some(Ok(plan)) => return Ok(plan),
            Some(Err(order)) => order.downcast_ref().cloned(),
            None => self.order.clone(),
        };

        let search = || self.search(order, operands).map(Arc::new);
        let plan = if operands.len() > FEW_OPERANDS { py.detach(search) } else { search() }
            .map_err(raise)?;
        let mut plans = PLANS.lock().unwrap();
        if plans.len() >= MAX_PLANS {
            plans.clear();
        }
        plans.insert(
            key,
            match plan.peak_bytes(0) {
                ..=MAX_HELD_BYTES => plan.clone(),
                _ => Arc::new(plan.order().to_vec()),
            },
        );
        Ok(plan)
    }

    fn search<T: Number>(
        &self,
        order: Option<Pairs>,
        operands: &[View<'_, T>],
    ) -> Result<Einsum<T>, Error> {
        let labels = |term: &Term| -> Vec<_> {
            term.iter().map(|it| it.map_or(Label::Ellipsis, Label::Number)).collect()
        };
        let mut builder = Einsum::builder(match self.labels {
            Labels::Text(text) => text.parse()?,
            Labels::Numbers(inputs, None) => EinsumSpec::new(inputs.iter().map(labels)),
            Labels::Numbers(inputs, Some(output)) => {
                EinsumSpec::new(inputs.iter().map(labels)).output(labels(output))
            }
        });
        if let Some(order) = order {
            builder = builder.order(order);
        }
        let plan = builder.plan(operands)?;
        // NumPy's limit is for intermediates, so scratch alone is no reason to refuse.
        match self.limit.map(|elements| elements.saturating_mul(size_of::<T>())) {
            Some(bytes) if plan.peak_bytes(0) > bytes => builder.memory_limit(bytes).plan(operands),
            _ => Ok(plan),
        }
    }
}
