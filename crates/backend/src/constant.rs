//! Tensors that never change, and the packed forms that their plans share.

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use unsnag::{Executor, Layout, PackedFilter, PackedMatrix, bf16, f16};

use crate::kernels::WinogradFilter;
use crate::process::Inherited;
use crate::{Array, ArrayView, Dtype, Error};

/// A tensor of any type that never changes. Clones share it, and so do the graphs that
/// [use it](crate::Graph::shared_constant). It is packed once for all their plans.
///
/// One of `bf16` or `f16` stands for its values as `f32`. Products and gathers read it as it is, in half the memory.
///
/// ```
/// use unsnag::{Tensor, View, bf16};
/// use unsnag_backend::{Constant, Device, Graph};
///
/// let weights = Constant::from(Tensor::from_fn(&[100, 50], |_| bf16::ONE)?);
/// let device = Device::builder().build()?;
/// for batch in [1, 8] {
///     let mut graph = Graph::new();
///     let (x, weights) = (graph.input("x", &[batch, 100])?, graph.shared_constant(&weights));
///     let y = graph.matmul(x, weights)?;
///     let ones = View::new(&[1.0], &[])?.broadcast(&[batch, 100])?;
///     assert_eq!(device.compile(&graph, &[y])?.run(&[(x, ones)])?[0].get(&[0, 0]), Some(100.0));
/// }
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
#[derive(Clone)]
pub struct Constant(Arc<Shared>);

struct Shared {
    id: usize,
    array: Array,
    /// Most constants are never packed, and so never make the list.
    forms: OnceBox<Inherited<Vec<Form>>>,
    keeps_forms: bool,
}

/// What weights are packed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    Matrix,
    Filter { groups: usize },
    Winograd,
}

/// The offset and the layout of the elements that were packed, and how.
pub type FormKey = (usize, Layout, Packing);

struct Form {
    key: FormKey,
    packed: Weak<dyn Any + Send + Sync>,
    _kept: Option<Arc<dyn Any + Send + Sync>>,
}

impl<T: Into<Array>> From<T> for Constant {
    fn from(elements: T) -> Self {
        Self::new(elements.into(), false)
    }
}

impl Constant {
    /// Of its own record, and of the entry for one packed form.
    pub(crate) const RECORD_BYTES: [usize; 2] =
        [size_of::<Shared>(), size_of::<Form>() + size_of::<Inherited<Vec<Form>>>()];

    fn new(array: Array, keeps_forms: bool) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let id = NEXT.fetch_add(1, Relaxed);
        Self(Arc::new(Shared { id, array, forms: OnceBox::new(), keeps_forms }))
    }

    /// One whose packed forms live as long as it does, for plans that come and go. Otherwise each is freed with
    /// the last plan that uses it. A device counts a form only while a plan has it.
    pub fn keeping_packed(elements: impl Into<Array>) -> Self {
        Self::new(elements.into(), true)
    }

    /// Its elements.
    pub fn array(&self) -> &Array {
        &self.0.array
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.array().shape()
    }

    /// The memory of its elements.
    pub fn bytes(&self) -> usize {
        self.array().as_bytes().len()
    }

    /// No other constant ever has it.
    pub(crate) fn id(&self) -> usize {
        self.0.id
    }

    /// Its value, if it is one float.
    pub(crate) fn scalar(&self) -> Option<f32> {
        let array = Some(self.array()).filter(|array| array.layout().len() == 1)?;
        match array.dtype() {
            Dtype::F32 => Some(array.as_slice::<f32>().ok()?[0]),
            Dtype::Bf16 => Some(array.as_slice::<bf16>().ok()?[0].to_f32()),
            Dtype::F16 => Some(array.as_slice::<f16>().ok()?[0].to_f32()),
            _ => None,
        }
    }

    /// It packs with the lock free, since that takes long. If two threads race, the first to finish wins.
    fn get_or_pack<P: Any + Send + Sync>(
        &self,
        key: &FormKey,
        pack: impl FnOnce(ArrayView<'_>) -> Result<P, Error>,
    ) -> Result<Arc<P>, Error> {
        let forms = self.0.forms.get_or_init(Box::default);
        let find = |all: &[Form]| {
            all.iter()
                .filter(|it| it.key == *key)
                .find_map(|it| it.packed.upgrade()?.downcast().ok())
        };
        if let Some(known) = forms.with(|all| find(all))? {
            return Ok(known);
        }
        let slot = self.array().slot(if key.1.is_empty() { 0 } else { key.0 }, key.1.clone());
        let own = Arc::new(pack(ArrayView { slot, borrow: std::marker::PhantomData })?);
        forms.with(|all| {
            find(all).unwrap_or_else(|| {
                let shared: Arc<dyn Any + Send + Sync> = own.clone();
                let (packed, _kept) =
                    (Arc::downgrade(&shared), self.0.keeps_forms.then_some(shared));
                all.retain(|it| it.packed.strong_count() > 0);
                all.reserve_exact(1);
                all.push(Form { key: key.clone(), packed, _kept });
                own
            })
        })
    }

    pub(crate) fn matrix(&self, key: &FormKey) -> Result<Arc<PackedMatrix<f32>>, Error> {
        self.get_or_pack(key, |part| part.packed_matrix())
    }

    pub(crate) fn filter(
        &self,
        key: &FormKey,
        groups: usize,
    ) -> Result<Arc<PackedFilter<f32>>, Error> {
        self.get_or_pack(key, |part| part.packed_filter(groups))
    }

    pub(crate) fn winograd(
        &self,
        key: &FormKey,
        executor: &dyn Executor,
    ) -> Result<Arc<WinogradFilter>, Error> {
        self.get_or_pack(key, |part| Ok(WinogradFilter::new(part.typed()?, executor)?))
    }
}

impl ArrayView<'_> {
    /// Packs a matrix of floats for [`Graph::packed_matmul`](crate::Graph::packed_matmul). Narrow ones stay so.
    ///
    /// # Errors
    /// If it is no such matrix, or the memory cannot be had.
    pub fn packed_matrix(&self) -> Result<PackedMatrix<f32>, Error> {
        Ok(match self.dtype() {
            Dtype::Bf16 => PackedMatrix::from_halves(self.typed::<bf16>()?),
            Dtype::F16 => PackedMatrix::from_halves(self.typed::<f16>()?),
            _ => PackedMatrix::new(self.typed()?),
        }?)
    }

    /// The same for a filter of so many groups, and [`Graph::packed_conv`](crate::Graph::packed_conv).
    ///
    /// # Errors
    /// If it is no such filter, or the memory cannot be had.
    pub fn packed_filter(&self, groups: usize) -> Result<PackedFilter<f32>, Error> {
        Ok(match self.dtype() {
            Dtype::Bf16 => PackedFilter::from_halves(self.typed::<bf16>()?, groups),
            Dtype::F16 => PackedFilter::from_halves(self.typed::<f16>()?, groups),
            _ => PackedFilter::new(self.typed()?, groups),
        }?)
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Constant");
        fields
            .field("shape", &self.shape())
            .field("dtype", &self.array().dtype())
            .finish_non_exhaustive()
    }
}

#[test]
fn packed_form_is_shared_while_it_is_used_and_then_freed_unless_kept() {
    let zeros = || unsnag::Tensor::<bf16>::zeros(&[8, 8]).unwrap();
    for (constant, is_kept) in [(zeros().into(), false), (Constant::keeping_packed(zeros()), true)]
    {
        let key = |order: [usize; 2]| {
            (0, constant.array().layout().permute(&order).unwrap(), Packing::Matrix)
        };
        let [first, again, other] =
            [[0, 1], [0, 1], [1, 0]].map(|it| constant.clone().matrix(&key(it)).unwrap());
        assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
        let watched = Arc::downgrade(&first);
        drop((first, again));
        assert_eq!(watched.upgrade().is_some(), is_kept);
    }
}
