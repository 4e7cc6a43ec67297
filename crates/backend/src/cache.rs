//! The keys and values of earlier tokens.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use unsnag::{Executor, Layout, Tensor, View};

use crate::error::bad_shape;
use crate::memory::Reservation;
use crate::process::try_lock;
use crate::{Device, Error};

/// The keys and values of one layer of attention, which [grow in place](crate::Graph::cached_attention).
/// Clones share them.
///
/// Its whole capacity counts against the device's limit, but the system lends pages only as it fills.
#[derive(Clone)]
pub struct KeyValueCache(Arc<Shared>);

struct Shared {
    shape: Vec<usize>,
    tensors: Mutex<[Tensor<f32>; 2]>,
    /// It changes only under that lock, and guards no data.
    len: AtomicUsize,
    _reservation: Reservation,
}

/// The tokens so far, which nothing else can change meanwhile.
pub struct Filled<'a> {
    tensors: MutexGuard<'a, [Tensor<f32>; 2]>,
    len: usize,
}

impl Device {
    /// An empty cache whose keys and values each have this shape: any batch and heads, the capacity in tokens,
    /// and the width of a head.
    ///
    /// # Errors
    /// If the shape lacks the last two, or the memory cannot be had.
    pub fn key_value_cache(&self, shape: &[usize]) -> Result<KeyValueCache, Error> {
        if shape.len() < 2 {
            bad_shape!("a cache needs a capacity and a width, not shape {shape:?}");
        }
        let bytes = Layout::row_major(shape)?.len().saturating_mul(2 * size_of::<f32>());
        let _reservation = Reservation::of_tensors(self, bytes, 0)?;
        let tensors = Mutex::new([Tensor::zeros(shape)?, Tensor::zeros(shape)?]);
        Ok(KeyValueCache(Arc::new(Shared {
            shape: shape.to_vec(),
            tensors,
            len: 0.into(),
            _reservation,
        })))
    }
}

impl KeyValueCache {
    /// That of its keys, when it is full.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The most tokens that it can hold.
    pub fn capacity(&self) -> usize {
        self.0.shape[self.0.shape.len() - 2]
    }

    /// How many tokens it holds.
    pub fn tokens(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    /// Puts these keys and values in place of all from `position` on.
    pub(crate) fn write(
        &self,
        position: i64,
        new: [View<'_, f32>; 2],
        executor: &dyn Executor,
    ) -> Result<Filled<'_>, unsnag::Error> {
        let refuse = |cause: String| Err(unsnag::Error::Shape(cause));
        let Some(mut tensors) = try_lock(&self.0.tensors) else {
            return refuse("the key-value cache is in use by another op".into());
        };
        let (axis, tokens, capacity) = (self.0.shape.len() - 2, self.tokens(), self.capacity());
        let Some(start) = usize::try_from(position).ok().filter(|&start| start <= tokens) else {
            return refuse(format!(
                "position {position} is not among the cache's {tokens} tokens, or next"
            ));
        };
        let len = start + new[0].shape()[axis];
        if len > capacity {
            return refuse(format!("{len} tokens do not fit a key-value cache of {capacity}"));
        }
        // If the copy is cancelled, those before it are still whole.
        self.0.len.store(start, Relaxed);
        for (all, new) in tensors.iter_mut().zip(new) {
            unsnag::copy_into(executor, new, all.view_mut().slice(axis, start..len)?)?;
        }
        self.0.len.store(len, Relaxed);
        Ok(Filled { tensors, len })
    }
}

impl Filled<'_> {
    pub fn views(&self) -> Result<[View<'_, f32>; 2], unsnag::Error> {
        let [keys, values] = &*self.tensors;
        let axis = keys.shape().len() - 2;
        Ok([keys.view().slice(axis, 0..self.len)?, values.view().slice(axis, 0..self.len)?])
    }
}

impl fmt::Debug for KeyValueCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("KeyValueCache");
        fields.field("shape", &self.shape()).field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
