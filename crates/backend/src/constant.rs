//! Tensors that never change, and the packed forms that their plans share.

use std::fmt;
use std::sync::{Arc, Weak};

use unsnag::{Layout, PackedFilter, PackedMatrix, Stored, Tensor, View, bf16, f16};

use crate::Error;
use crate::process::Inherited;
use crate::step::{Dtype, Slot};

/// A tensor of `f32`, `bf16` or `f16` that never changes. Clones share it, and so do the graphs that
/// [use it](crate::Graph::shared_constant). It is packed once for all their plans.
///
/// A narrow one stands for its values as `f32`. Products read it as it is, in half the memory.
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
    elements: Elements,
    matrices: Forms<PackedMatrix<f32>>,
    filters: Forms<PackedFilter<f32>>,
}

enum Elements {
    F32(Tensor<f32>),
    Bf16(Tensor<bf16>),
    F16(Tensor<f16>),
}

/// The offset and the layout of the elements that were packed, and the groups of a filter.
type Key = (usize, Layout, usize);

/// Each lives as long as a plan has it.
struct Forms<P>(Inherited<Vec<(Key, Weak<P>)>>);

impl<P> Forms<P> {
    /// It packs with the lock free, since that takes long. If two threads race, the first to finish wins.
    fn get_or_pack(
        &self,
        key: Key,
        pack: impl FnOnce() -> Result<P, unsnag::Error>,
    ) -> Result<Arc<P>, Error> {
        let find = |all: &[(Key, Weak<P>)]| {
            all.iter().filter(|it| it.0 == key).find_map(|it| it.1.upgrade())
        };
        if let Some(known) = self.0.with(|all| find(all))? {
            return Ok(known);
        }
        let own = Arc::new(pack()?);
        self.0.with(|all| {
            find(all).unwrap_or_else(|| {
                all.retain(|it| it.1.strong_count() > 0);
                all.reserve_exact(1);
                all.push((key.clone(), Arc::downgrade(&own)));
                Arc::clone(&own)
            })
        })
    }
}

macro_rules! from_tensors {
    ($($variant:ident: $type:ty),*) => {$(
        impl From<Tensor<$type>> for Constant {
            fn from(tensor: Tensor<$type>) -> Self {
                let (matrices, filters) = (Forms(Inherited::default()), Forms(Inherited::default()));
                Self(Arc::new(Shared { elements: Elements::$variant(tensor), matrices, filters }))
            }
        }
    )*};
}
from_tensors!(F32: f32, Bf16: bf16, F16: f16);

impl Constant {
    /// Of its own record, and of the entry for one packed form.
    pub(crate) const RECORD_BYTES: [usize; 2] = [size_of::<Shared>(), size_of::<(Key, Weak<()>)>()];

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// The memory of its elements.
    pub fn bytes(&self) -> usize {
        self.layout().len() * self.dtype().bytes()
    }

    fn parts(&self) -> (*const u8, Dtype, &Layout) {
        match &self.0.elements {
            Elements::F32(it) => (it.as_slice().as_ptr().cast(), Dtype::F32, it.layout()),
            Elements::Bf16(it) => (it.as_slice().as_ptr().cast(), Dtype::Bf16, it.layout()),
            Elements::F16(it) => (it.as_slice().as_ptr().cast(), Dtype::F16, it.layout()),
        }
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.parts().2
    }

    pub(crate) fn dtype(&self) -> Dtype {
        self.parts().1
    }

    pub(crate) fn floats(&self) -> Option<&[f32]> {
        if let Elements::F32(tensor) = &self.0.elements { Some(tensor.as_slice()) } else { None }
    }

    /// Some of its elements.
    pub(crate) fn slot(&self, offset: usize, layout: Layout) -> Slot {
        let (first, dtype, _) = self.parts();
        Slot { first: first.wrapping_add(offset * dtype.bytes()).cast_mut().cast(), dtype, layout }
    }

    /// Those elements as a packed matrix.
    pub(crate) fn matrix(
        &self,
        offset: usize,
        layout: &Layout,
    ) -> Result<Arc<PackedMatrix<f32>>, Error> {
        self.0.matrices.get_or_pack((offset, layout.clone(), 1), || match &self.0.elements {
            Elements::F32(all) => PackedMatrix::new(part(all, offset, layout)?),
            Elements::Bf16(all) => PackedMatrix::from_halves(part(all, offset, layout)?),
            Elements::F16(all) => PackedMatrix::from_halves(part(all, offset, layout)?),
        })
    }

    /// Those elements as a packed filter.
    pub(crate) fn filter(
        &self,
        offset: usize,
        layout: &Layout,
        groups: usize,
    ) -> Result<Arc<PackedFilter<f32>>, Error> {
        self.0.filters.get_or_pack((offset, layout.clone(), groups), || match &self.0.elements {
            Elements::F32(all) => PackedFilter::new(part(all, offset, layout)?, groups),
            Elements::Bf16(all) => PackedFilter::from_halves(part(all, offset, layout)?, groups),
            Elements::F16(all) => PackedFilter::from_halves(part(all, offset, layout)?, groups),
        })
    }
}

fn part<'a, T: Stored>(
    all: &'a Tensor<T>,
    offset: usize,
    layout: &Layout,
) -> Result<View<'a, T>, unsnag::Error> {
    View::strided(
        all.as_slice(),
        if layout.is_empty() { 0 } else { offset },
        layout.shape(),
        layout.strides(),
    )
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Constant");
        fields.field("shape", &self.shape()).field("dtype", &self.dtype()).finish_non_exhaustive()
    }
}

#[test]
fn packed_form_is_shared_while_it_is_used_and_then_freed() {
    let constant = Constant::from(Tensor::<bf16>::zeros(&[8, 8]).unwrap());
    let [plain, turned] = [[0, 1], [1, 0]].map(|order| constant.layout().permute(&order).unwrap());
    let [first, again, other] =
        [&plain, &plain, &turned].map(|it| constant.clone().matrix(0, it).unwrap());
    assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
    let watched = Arc::downgrade(&first);
    drop((first, again));
    assert!(watched.upgrade().is_none());
}
