//! Shapes and strides, and the arithmetic that turns one view into another.

use std::array::from_fn;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Error, refuse};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 64;

const INLINE: usize = 4;
type Dims<T> = SmallVec<[T; INLINE]>;

/// `from_slice` and `clone` are calls, which show in the time of a tiny product.
#[inline]
fn dims<T: Copy + Default>(values: &[T]) -> Dims<T> {
    if values.len() > INLINE {
        return Dims::from_slice(values);
    }
    Dims::from_buf_and_len(from_fn(|i| values.get(i).copied().unwrap_or_default()), values.len())
}

/// The extent of each axis, and the distance in elements between neighbours along it.
///
/// It has at most 64 axes and `isize::MAX` elements.
///
/// ```
/// use unsnag::Layout;
///
/// let channels_last = Layout::row_major(&[8, 32, 32, 3])?.permute(&[0, 3, 1, 2])?;
/// assert_eq!(channels_last, Layout::strided(&[8, 3, 32, 32], &[3072, 1, 96, 3])?);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    // The product of the non-zero extents fits an `isize`, and so does the distance between any two
    // elements. The stride of an axis with fewer than two elements, or of an empty layout, is
    // never used.
    shape: Dims<usize>,
    strides: Dims<isize>,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: dims(&self.shape), strides: dims(&self.strides) }
    }
}

impl Layout {
    /// Contiguous, with the last axis fastest.
    ///
    /// # Errors
    /// If there are more than 64 axes or `isize::MAX` elements.
    #[inline(always)]
    pub fn row_major(shape: &[usize]) -> Result<Self, Error> {
        check_shape(shape)?;
        let mut strides: Dims<isize> = match shape.len() {
            len @ ..=INLINE => Dims::from_buf_and_len([0; INLINE], len),
            len => smallvec![0; len],
        };
        let mut next = 1;
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = next;
            next *= len.max(1) as isize;
        }
        Ok(Self { shape: dims(shape), strides })
    }

    /// With any strides, negative and zero too.
    ///
    /// # Errors
    /// As for [`row_major`](Self::row_major), if the two lengths differ, and if the elements span
    /// more than `isize::MAX`.
    #[inline]
    pub fn strided(shape: &[usize], strides: &[isize]) -> Result<Self, Error> {
        check_shape(shape)?;
        if shape.len() != strides.len() {
            refuse!(Shape, "shape {shape:?} needs {} strides, not {strides:?}", shape.len());
        }
        let span = shape.iter().zip(strides).try_fold(0isize, |span, (&len, stride)| {
            span.checked_add_unsigned(len.saturating_sub(1).checked_mul(stride.unsigned_abs())?)
        });
        if span.is_none() {
            refuse!(TooLarge, "shape {shape:?} with strides {strides:?} spans more than memory");
        }
        Ok(Self { shape: dims(shape), strides: dims(strides) })
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The stride of each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether any extent is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements are contiguous, with the last axis fastest.
    pub fn is_row_major(&self) -> bool {
        let follows = |next, (len, stride)| (stride == next).then(|| next * len as isize);
        self.is_empty()
            || self.axes().rev().filter(|axis| axis.0 > 1).try_fold(1, follows).is_some()
    }

    #[inline]
    pub(crate) fn axes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    fn from_axes(axes: impl Iterator<Item = (usize, isize)>) -> Self {
        let (shape, strides) = axes.unzip();
        Self { shape, strides }
    }

    /// Checks that every element lies in a slice of `len`, with the first at `offset`.
    #[inline]
    pub(super) fn check_fits(&self, offset: usize, len: usize) -> Result<(), Error> {
        let (mut lowest, mut highest) = (offset as i128, offset as i128);
        for (len, stride) in self.axes() {
            let end = if stride < 0 { &mut lowest } else { &mut highest };
            *end += (len.saturating_sub(1) as isize * stride) as i128;
        }
        if !self.is_empty() && (lowest < 0 || highest >= len as i128) {
            let Self { shape, strides } = self;
            refuse!(
                Strides,
                "shape {shape:?} with strides {strides:?} at offset {offset} reaches from element \
                 {lowest} to {highest}, but the data has {len}"
            );
        }
        Ok(())
    }

    /// Checks that each stride steps over all the smaller ones, so that no element is reached twice.
    pub(super) fn check_distinct(&self) -> Result<(), Error> {
        let mut axes: Dims<_> = self.axes().filter(|axis| axis.0 > 1).collect();
        axes.sort_unstable_by_key(|axis| axis.1.unsigned_abs());
        let steps_over = |span, &(len, stride): &(usize, isize)| {
            (stride.unsigned_abs() > span).then(|| span + (len - 1) * stride.unsigned_abs())
        };
        if !self.is_empty() && axes.iter().try_fold(0, steps_over).is_none() {
            let Self { shape, strides } = self;
            refuse!(
                Strides,
                "an output of shape {shape:?} with strides {strides:?} may overlap itself"
            );
        }
        Ok(())
    }

    pub(super) fn offset_of(&self, index: &[usize]) -> Option<isize> {
        let inside =
            index.len() == self.rank() && index.iter().zip(&self.shape).all(|(i, n)| i < n);
        inside
            .then(|| index.iter().zip(&self.strides).map(|(&i, stride)| i as isize * stride).sum())
    }

    /// The offset of every element, in row-major order.
    pub(super) fn offsets(&self) -> impl ExactSizeIterator<Item = isize> + use<> {
        let mut axes: Dims<_> = self.axes().rev().map(|axis| (0, axis)).collect();
        let mut next = 0;
        (0..self.len()).map(move |_| {
            let offset = next;
            for (index, (len, stride)) in &mut axes {
                if *index + 1 < *len {
                    *index += 1;
                    next += *stride;
                    break;
                }
                next -= std::mem::take(index) as isize * *stride;
            }
            offset
        })
    }

    fn axis(&self, axis: usize) -> Result<(usize, isize), Error> {
        match self.axes().nth(axis) {
            Some(axis) => Ok(axis),
            None => refuse!(Shape, "shape {:?} has no axis {axis}", self.shape),
        }
    }

    // Each of the following gives a layout of some of the same elements. Those that move the first
    // element also give its offset.

    /// The layout that [`View::permute`](crate::View::permute) would give.
    ///
    /// # Errors
    /// As for that method.
    pub fn permute(&self, order: &[usize]) -> Result<Self, Error> {
        let rank = self.rank();
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            refuse!(Shape, "{order:?} does not name each axis of shape {:?} once", self.shape);
        }
        let mut layout = self.clone();
        let (shape, strides) = (&mut layout.shape[..], &mut layout.strides[..]);
        for ((len, stride), &axis) in shape.iter_mut().zip(strides).zip(order) {
            (*len, *stride) = (self.shape[axis], self.strides[axis]);
        }
        Ok(layout)
    }

    #[inline]
    pub(super) fn transposed(mut self) -> Self {
        if let Some(row) = self.rank().checked_sub(2) {
            self.shape.swap(row, row + 1);
            self.strides.swap(row, row + 1);
        }
        self
    }

    pub(super) fn sliced(&self, axis: usize, range: Range<usize>) -> Result<(Self, isize), Error> {
        let (len, stride) = self.axis(axis)?;
        if range.start > range.end || range.end > len {
            refuse!(Shape, "{range:?} is not a range within axis {axis} of shape {:?}", self.shape);
        }
        let mut layout = self.clone();
        layout.shape[axis] = range.len();
        Ok((layout, if range.is_empty() { 0 } else { range.start as isize * stride }))
    }

    pub(super) fn indexed(&self, axis: usize, index: usize) -> Result<(Self, isize), Error> {
        let (len, stride) = self.axis(axis)?;
        if index >= len {
            refuse!(Shape, "index {index} is not within axis {axis} of shape {:?}", self.shape);
        }
        let others = self.axes().enumerate().filter(|&(other, _)| other != axis);
        Ok((Self::from_axes(others.map(|(_, axis)| axis)), index as isize * stride))
    }

    pub(super) fn flipped(&self, axis: usize) -> Result<(Self, isize), Error> {
        let (len, stride) = self.axis(axis)?;
        let mut layout = self.clone();
        layout.strides[axis] = stride.wrapping_neg();
        Ok((layout, len.saturating_sub(1) as isize * stride))
    }

    /// The layout that [`View::broadcast`](crate::View::broadcast) would give.
    ///
    /// # Errors
    /// As for that method.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self, Error> {
        check_shape(shape)?;
        let mut ends = self.shape.iter().rev().zip(shape.iter().rev());
        if self.rank() > shape.len() || ends.any(|(&own, &new)| own != new && own != 1) {
            refuse!(Shape, "shape {:?} does not broadcast to {shape:?}", self.shape);
        }
        let added = std::iter::repeat_n(0, shape.len() - self.rank());
        let kept = self.axes().map(|(len, stride)| if len == 1 { 0 } else { stride });
        Ok(Self { shape: Dims::from_slice(shape), strides: added.chain(kept).collect() })
    }

    /// The layout that [`View::reshape`](crate::View::reshape) would give.
    ///
    /// # Errors
    /// As for that method.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        let mut layout = Self::row_major(shape)?;
        if layout.len() != self.len() {
            refuse!(Shape, "shape {:?} cannot become {shape:?}: the sizes differ", self.shape);
        }
        if self.is_empty() {
            return Ok(layout);
        }
        // From the fastest axis on, cut each new axis out of a run of evenly spaced elements.
        let mut old = self.axes().rev().filter(|axis| axis.0 > 1);
        let (mut run, mut step) = (1, 1isize);
        for (&len, stride) in shape.iter().zip(&mut layout.strides).rev() {
            while run % len != 0 {
                match old.next() {
                    Some(axis) if run == 1 => (run, step) = axis,
                    Some((more, next)) if step.checked_mul(run as isize) == Some(next) => {
                        run *= more
                    }
                    _ => {
                        let Self { shape: old, strides } = self;
                        refuse!(
                            Strides,
                            "shape {old:?} with strides {strides:?} needs a copy to become {shape:?}"
                        )
                    }
                }
            }
            *stride = step;
            (run, step) = (run / len, step.wrapping_mul(len as isize));
        }
        Ok(layout)
    }
}

#[inline]
fn check_shape(shape: &[usize]) -> Result<(), Error> {
    if shape.len() > MAX_RANK {
        refuse!(TooLarge, "{} axes are more than the limit of {MAX_RANK}", shape.len());
    }
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
    if count.is_none_or(|count| count > isize::MAX as usize) {
        refuse!(TooLarge, "shape {shape:?} has more elements than memory can hold");
    }
    Ok(())
}
