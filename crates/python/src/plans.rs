//! Einsum plans, remembered so that a call in a loop searches once.

use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use smallvec::SmallVec;
use unsnag::{Einsum, EinsumSpec, Error, Label};

use crate::arrays::{Axes, Factor, Number};
use crate::order::Order;
use crate::{Pairs, lock, raise};

/// Past this, the plans that were used least recently go.
const MAX_BYTES: usize = 64 << 20;
/// A plan keeps its intermediates, so of a larger one only the order is remembered.
const MAX_HELD_BYTES: usize = 1 << 20;
/// More than a plan's own records take for each operand.
const BYTES_PER_OPERAND: usize = 4096;
/// With more operands, the search may take long enough to let other threads run Python.
const FEW_OPERANDS: usize = 6;

static PLANS: LazyLock<Mutex<Cache>> =
    LazyLock::new(|| Mutex::new(Cache { plans: LruCache::unbounded(), bytes: 0, searches: 0 }));

struct Cache {
    /// A `Plan` or its `Pairs`, and the bytes of that.
    plans: LruCache<Key, (Arc<dyn Any + Send + Sync>, usize)>,
    bytes: usize,
    searches: usize,
}

impl Cache {
    fn insert(&mut self, key: Key, plan: Arc<dyn Any + Send + Sync>, bytes: usize) {
        self.bytes += bytes;
        self.bytes -= self.plans.put(key, (plan, bytes)).map_or(0, |old| old.1);
        while self.bytes > MAX_BYTES && self.plans.len() > 1 {
            self.bytes -= self.plans.pop_lru().map_or(0, |(_, old)| old.1);
        }
    }
}

/// How many calls have found no plan, for the tests.
#[pyfunction]
pub fn searches(py: Python<'_>) -> usize {
    lock(py, &PLANS).searches
}

pub struct Plan<T> {
    /// It writes the result's axes in the order of `axes`, so that its own output is row-major.
    pub einsum: Einsum<T>,
    pub shape: Axes,
    pub axes: Axes,
}

/// `None` is the ellipsis.
pub type Term = Vec<Option<usize>>;

#[derive(Hash)]
pub enum Labels {
    Text(PyBackedStr),
    Numbers(Vec<Term>, Option<Term>),
}

impl Labels {
    pub fn new(spec: &Bound<'_, PyAny>) -> PyResult<Self> {
        match spec.is_instance_of::<pyo3::types::PyString>() {
            true => spec.extract().map(Self::Text),
            false => spec.extract().map(|(inputs, output)| Self::Numbers(inputs, output)),
        }
    }

    fn spec(&self) -> Result<EinsumSpec, Error> {
        let label = |label: &Option<usize>| label.map_or(Label::Ellipsis, Label::Number);
        let labels = |term: &Term| Vec::from_iter(term.iter().map(label));
        match self {
            Self::Text(text) => text.parse(),
            Self::Numbers(inputs, None) => Ok(EinsumSpec::new(inputs.iter().map(labels))),
            Self::Numbers(inputs, Some(output)) => {
                Ok(EinsumSpec::new(inputs.iter().map(labels)).output(labels(output)))
            }
        }
    }

    /// Those of the operands, with each letter as its code. The spec must be valid.
    fn terms(&self) -> Vec<Term> {
        let term = |text: &str| {
            let letters = text.replace("...", ".").replace(|it: char| it.is_ascii_whitespace(), "");
            letters.chars().map(|letter| (letter != '.').then_some(letter as usize)).collect()
        };
        match self {
            Self::Text(text) => {
                text.split('-').take(1).flat_map(|it| it.split(',')).map(term).collect()
            }
            Self::Numbers(inputs, _) => inputs.clone(),
        }
    }
}

#[derive(Hash)]
pub struct Request<'a> {
    pub labels: &'a Labels,
    pub order: Option<Pairs>,
    /// In elements.
    pub limit: Option<usize>,
    pub layout: Order,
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
        operands: &[Factor<'_, T>],
    ) -> PyResult<Arc<Plan<T>>> {
        let mut key = Key::default();
        (TypeId::of::<T>(), self).hash(&mut key);
        operands.iter().for_each(|operand| operand.layout().hash(&mut key));
        let known = lock(py, &PLANS).plans.get(&key).map(|it| it.0.clone());
        let (is_new, order) = match known.map(Arc::downcast) {
            Some(Ok(plan)) => return Ok(plan),
            Some(Err(order)) => (false, order.downcast_ref().cloned()),
            None => (true, self.order.clone()),
        };

        let make = || self.make(order, operands).map(Arc::new);
        let plan =
            if operands.len() > FEW_OPERANDS { py.detach(make) } else { make() }.map_err(raise)?;
        let (kept, held): (Arc<dyn Any + Send + Sync>, _) = match plan.einsum.peak_bytes(0) {
            held @ ..=MAX_HELD_BYTES => (plan.clone(), held),
            _ => (Arc::new(plan.einsum.order().to_vec()), 0),
        };
        let mut cache = lock(py, &PLANS);
        cache.searches += usize::from(is_new);
        cache.insert(key, kept, held + BYTES_PER_OPERAND * operands.len());
        Ok(plan)
    }

    fn make<T: Number>(
        &self,
        order: Option<Pairs>,
        operands: &[Factor<'_, T>],
    ) -> Result<Plan<T>, Error> {
        let mut einsum = self.search(self.labels.spec()?, order, operands)?;
        let (inputs, output) = (einsum.operand_labels(), einsum.output_labels());
        let shape = Axes::from_slice(einsum.output_shape());
        let axes = self.layout.of_einsum(&self.labels.terms(), &inputs, &output, operands);
        if !axes.is_sorted() {
            let spec = EinsumSpec::new(inputs).output(axes.iter().map(|&axis| output[axis]));
            einsum = self.search(spec, Some(einsum.order().to_vec()), operands)?;
        }
        Ok(Plan { einsum, shape, axes })
    }

    fn search<T: Number>(
        &self,
        spec: EinsumSpec,
        order: Option<Pairs>,
        operands: &[Factor<'_, T>],
    ) -> Result<Einsum<T>, Error> {
        let mut builder = Einsum::builder(spec);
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
