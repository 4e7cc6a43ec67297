//! Tensors and checked views of them. Every bounds check that the kernels rely on is made here.

mod element;
mod error;
mod layout;
mod owned;
mod view;
mod view_mut;

pub use element::Element;
pub(crate) use element::{Family, Real};
pub use error::Error;
pub(crate) use error::refuse;
pub use layout::{Layout, MAX_RANK};
pub use owned::Tensor;
pub use view::View;
pub use view_mut::ViewMut;
