//! What a kernel's builder takes as an input.

use std::fmt;
use std::marker::PhantomData;

use super::gemm::{Coded, Form};
use crate::tensor::{Element, Layout, Stored, View};

/// An input of a kernel: anything that converts to a [`View`], a [widened](View::widened) view, or just a [`Layout`].
///
/// A kernel that was given a layout can say its output's shape and its scratch, but cannot run.
///
/// ```
/// use unsnag::{Layout, Matmul};
///
/// let huge = Layout::row_major(&[40_000, 40_000])?;
/// let square = Matmul::<f32>::new(&huge, &huge);
/// assert!(square.scratch(&huge)?.bytes() < 8 << 20);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone)]
pub struct Operand<'a, T> {
    /// There is none for a layout alone.
    first: Option<*const T>,
    pub(crate) layout: Layout,
    /// What `first` really points to.
    pub(crate) form: Form<'a>,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: an operand is a shared borrow of its elements, if it has any.
unsafe impl<T: Sync> Send for Operand<'_, T> {}
// SAFETY: nothing writes through an operand, so threads that share one only read.
unsafe impl<T: Sync> Sync for Operand<'_, T> {}

impl<'a, T: Stored> Operand<'a, T> {
    /// For elements that are stored in another order than the layout's, as its owner knows.
    pub(crate) fn packed(elements: &'a [T], layout: &Layout) -> Self {
        Self { first: Some(elements.as_ptr()), ..layout.into() }
    }

    /// For a matrix or a filter in coded panels.
    pub(crate) fn coded(coded: &'a dyn Coded, layout: &Layout) -> Self {
        Self { first: Some(std::ptr::null()), form: Form::Coded(coded), ..layout.into() }
    }

    /// The same elements in a product of `U`, which must read them in this form.
    pub(crate) fn in_form<U>(self, form: Form<'a>) -> Operand<'a, U> {
        Operand {
            first: self.first.map(<*const T>::cast),
            layout: self.layout,
            form,
            borrow: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.form, Form::Plain)
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Null for a layout alone.
    #[inline]
    pub(crate) fn first_real(&self) -> *const T::RealPart
    where
        T: Element,
    {
        self.first.unwrap_or(std::ptr::null()).cast()
    }

    #[inline]
    pub(crate) fn is_layout(&self) -> bool {
        self.first.is_none()
    }
}

impl<'a, T: Stored, V: Into<View<'a, T>>> From<V> for Operand<'a, T> {
    #[inline]
    fn from(view: V) -> Self {
        let View { first, layout, .. } = view.into();
        Self { first: Some(first), layout, form: Form::Plain, borrow: PhantomData }
    }
}

impl<T: Stored> From<&Layout> for Operand<'_, T> {
    fn from(layout: &Layout) -> Self {
        Self { first: None, layout: layout.clone(), form: Form::Plain, borrow: PhantomData }
    }
}

impl<T> AsRef<Layout> for Operand<'_, T> {
    fn as_ref(&self) -> &Layout {
        &self.layout
    }
}

impl<T> fmt::Debug for Operand<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layout.fmt(f)
    }
}
