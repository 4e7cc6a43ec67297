//! Tensors and checked views of them. Every bounds check that the kernels rely on is made here.

mod element;
mod error;
mod layout;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;
mod owned;
mod view;
mod view_mut;

pub use element::{Element, Stored};
pub(crate) use element::{Family, Real, compiled_here};
pub use error::Error;
pub(crate) use error::refuse;
pub use layout::Layout;
pub(crate) use layout::MAX_RANK;
pub(crate) use owned::CACHE_LINE;
pub use owned::Tensor;
pub use view::View;
pub use view_mut::ViewMut;

impl AsRef<Layout> for Layout {
    fn as_ref(&self) -> &Layout {
        self
    }
}

macro_rules! has_layout {
    ($($tensor:ty),*) => {$(
        impl<T: Stored> AsRef<Layout> for $tensor {
            fn as_ref(&self) -> &Layout {
                self.layout()
            }
        }
    )*};
}

has_layout!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);
