//! A convolution as the engine's operands. `docs/convolution.md` explains the design.

mod fill;
mod geometry;
mod gradient;
mod packed;
mod passes;
mod patch;
mod regions;
mod transposed;
mod windows;

pub use geometry::Padding;
use geometry::{Geometry, Span};
pub use packed::PackedFilter;
use windows::{Part, Slide, Take, Windows};

use super::float_modes;
use super::gemm::{self, Axis, Scratch, Source};
use super::options::Options;
use super::{Activation, Isa};
use crate::executor::Executor;
use crate::tensor::{Element, Error, Layout, MAX_RANK, View, ViewMut, refuse};

/// `out = activation(α · convolution + β · out + bias)`, written into the caller's memory.
///
/// Images have the axes batch, channel, and then one to three of space. Filters have out channel,
/// in channel of the group, and space. As in every ML library, the filter is not flipped. Any
/// strides will do: channels-last data is a [permuted](View::permute) view, and is the fastest.
///
/// ```
/// use unsnag::{Conv, Padding, Serial, Tensor, View};
///
/// let signal = View::new(&[1.0f32, 2.0, 4.0, 8.0], &[1, 1, 4])?;
/// let difference = View::new(&[-1.0, 1.0], &[1, 1, 2])?;
/// let mut out = Tensor::zeros(&[1, 1, 4])?;
/// Conv::new(signal, difference).dilation(&[2]).padding(Padding::Causal).run(&Serial, &mut out)?;
/// assert_eq!(out.as_slice(), [1.0, 2.0, 3.0, 6.0]);
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv<'a, T: Element> {
    image: View<'a, T>,
    /// The filter, or the gradient of the output.
    other: View<'a, T>,
    kind: Kind<'a, T>,
    geometry: Geometry,
    options: Options<'a, T>,
}

#[derive(Clone, Debug)]
enum Kind<'a, T: Element> {
    Forward(Option<&'a PackedFilter<T>>),
    Transposed,
    /// With the filter's extents in space.
    FilterGradient(geometry::PerAxis<usize>),
}

impl<'a, T: Element> Conv<'a, T> {
    /// The plain convolution: strides and dilations of 1, one group, and no padding.
    pub fn new(input: impl Into<View<'a, T>>, filter: impl Into<View<'a, T>>) -> Self {
        let (geometry, options) = (Geometry::default(), Options::new());
        Self {
            image: input.into(),
            other: filter.into(),
            kind: Kind::Forward(None),
            geometry,
            options,
        }
    }

    /// The same, with a filter that was packed earlier, and its number of groups.
    pub fn with_packed(input: impl Into<View<'a, T>>, filter: &'a PackedFilter<T>) -> Self {
        Self { kind: Kind::Forward(Some(filter)), ..Self::new(input, filter.view()) }
            .groups(filter.groups())
    }

    /// The transposed convolution. It takes the gradient of a convolution's output to that of its
    /// input, given the same filter and settings.
    ///
    /// The output may have any extents that the convolution would take to those of `input`. So a
    /// larger one gives what others call output padding.
    ///
    /// ```
    /// use unsnag::{Conv, Serial, Tensor, View};
    ///
    /// let (signal, filter) = (View::new(&[1.0f32, 2.0], &[1, 1, 2])?, View::new(&[1.0, 10.0], &[1, 1, 2])?);
    /// let mut longer = Tensor::zeros(&[1, 1, 4])?;
    /// Conv::transposed(signal, filter).stride(&[2]).run(&Serial, &mut longer)?;
    /// assert_eq!(longer.as_slice(), [1.0, 10.0, 2.0, 20.0]);
    /// # Ok::<(), unsnag::Error>(())
    /// ```
    pub fn transposed(input: impl Into<View<'a, T>>, filter: impl Into<View<'a, T>>) -> Self {
        Self { kind: Kind::Transposed, ..Self::new(input, filter) }
    }

    /// The gradient of a convolution's filter, whose extents in space are `size`, given the same
    /// input and settings. It takes no bias and no activation.
    ///
    /// ```
    /// use unsnag::{Conv, Serial, Tensor, View};
    ///
    /// let (signal, slopes) = (View::new(&[1.0f32, 2.0, 4.0], &[1, 1, 3])?, View::new(&[1.0; 2], &[1, 1, 2])?);
    /// let mut gradient = Tensor::zeros(&[1, 1, 2])?;
    /// Conv::filter_gradient(signal, slopes, &[2]).run(&Serial, &mut gradient)?;
    /// assert_eq!(gradient.as_slice(), [3.0, 6.0]);
    /// # Ok::<(), unsnag::Error>(())
    /// ```
    pub fn filter_gradient(
        input: impl Into<View<'a, T>>,
        output_gradient: impl Into<View<'a, T>>,
        size: &[usize],
    ) -> Self {
        Self { kind: Kind::FilterGradient(size.into()), ..Self::new(input, output_gradient) }
    }

    /// How far the window moves along each axis of space.
    pub fn stride(mut self, stride: &[usize]) -> Self {
        self.geometry.stride = Some(stride.into());
        self
    }

    /// How far apart the filter's taps are along each axis of space.
    pub fn dilation(mut self, dilation: &[usize]) -> Self {
        self.geometry.dilation = Some(dilation.into());
        self
    }

    /// Surrounds the input with zeros.
    pub fn padding(mut self, padding: Padding<'_>) -> Self {
        self.geometry.set_padding(padding);
        self
    }

    /// Cuts the channels into so many groups, each with its own filters. With as many as the input
    /// has channels, the convolution is depthwise.
    pub fn groups(mut self, groups: usize) -> Self {
        self.geometry.groups = groups;
        self
    }

    /// Scales the convolution. With 0, neither operand is read.
    pub fn alpha(mut self, alpha: T) -> Self {
        self.options.alpha = alpha;
        self
    }

    /// Adds this multiple of what the output held. With 0, the output is not read.
    pub fn beta(mut self, beta: T) -> Self {
        self.options.beta = beta;
        self
    }

    /// Adds a value for each output channel, or with more axes than one, a tensor that broadcasts to
    /// the output.
    pub fn bias(mut self, bias: impl Into<View<'a, T>>) -> Self {
        self.options.bias = Some(bias.into());
        self
    }

    /// Multiplies each element by its factor and then adds its [`bias`](Self::bias), as a batch
    /// normalisation does. The two must have the same shape and strides.
    pub fn scale_and_bias(
        mut self,
        factors: impl Into<View<'a, T>>,
        bias: impl Into<View<'a, T>>,
    ) -> Self {
        self.options.factors = Some(factors.into());
        self.bias(bias)
    }

    /// Applies a function to each element, last of all.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.options.activation = activation;
        self
    }

    /// The shape that the output must have. For a transposed convolution it is the usual one: the
    /// smallest, or the input's times the stride if the padding is a rule.
    ///
    /// # Errors
    /// If the operands and the settings do not fit each other.
    pub fn output_shape(&self) -> Result<Vec<usize>, Error> {
        let (image, other) = (self.image.shape(), self.other.shape());
        match &self.kind {
            Kind::Forward(_) => self.geometry.output_shape(image, other),
            Kind::Transposed => self.geometry.input_shape(image, other),
            Kind::FilterGradient(window) => self.geometry.filter_shape(image, other, window),
        }
    }

    /// The zeros before and after each axis of space of a forward convolution's input, as far as
    /// any window reaches.
    ///
    /// # Errors
    /// If the operands and the settings do not fit each other, or this is no forward convolution.
    ///
    /// ```
    /// use unsnag::{Conv, Padding, Tensor};
    ///
    /// let (signal, filter) = (Tensor::<f32>::zeros(&[1, 1, 10])?, Tensor::zeros(&[1, 1, 4])?);
    /// let zeros = |rule| Conv::new(&signal, &filter).padding(rule).resolved_padding();
    /// assert_eq!(zeros(Padding::SameUpper)?, [(1, 2)]);
    /// assert_eq!(zeros(Padding::Causal)?, [(3, 0)]);
    /// # Ok::<(), unsnag::Error>(())
    /// ```
    pub fn resolved_padding(&self) -> Result<Vec<(usize, usize)>, Error> {
        if !matches!(self.kind, Kind::Forward(_)) {
            refuse!(Unsupported, "only a forward convolution can resolve its padding");
        }
        let ends = |&Span { len, outputs, taps, start, stride, dilation }: &Span| {
            let reach = outputs.saturating_sub(1) * stride + (taps - 1) * dilation + 1;
            (start.unsigned_abs(), reach.saturating_sub(start.unsigned_abs() + len))
        };
        Ok(self.geometry.spans(self.image.shape(), self.other.shape())?.iter().map(ends).collect())
    }

    /// What each thread needs for an output with this layout, also if the filter is packed later.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn scratch(&self, out: &Layout) -> Result<Scratch, Error> {
        let (mut most, isa) = (Scratch::default(), Isa::current());
        let mut add = |part: Part<'_, T>| {
            most = most.max(match part {
                Part::Whole(product) => gemm::scratch(product, isa),
                Part::InPlace(windows) => windows.scratch(),
                Part::Patched(windows) => patch::Patches::new(windows, isa).scratch(),
            });
            Ok(())
        };
        self.for_each_part((std::ptr::dangling_mut(), out), isa, &mut add)?;
        if let Kind::Forward(None) = self.kind {
            let outline = PackedFilter::outline(self.other.shape(), self.geometry.groups, isa)?;
            let packed =
                Conv { other: outline.view(), kind: Kind::Forward(Some(&outline)), ..self.clone() };
            packed.for_each_part((std::ptr::dangling_mut(), out), isa, &mut add)?;
        }
        Ok(most)
    }

    /// Computes the convolution, with the same bits on any executor.
    ///
    /// # Errors
    /// If the shapes and the settings do not fit, or the elements are complex; the output is then
    /// untouched. Also if the executor cancels, or there is no memory for scratch.
    pub fn run<'o>(
        &self,
        executor: &(impl Executor + ?Sized),
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<(), Error> {
        self.run_on(Isa::current(), &executor, &mut out.into())
    }

    pub(super) fn run_on(
        &self,
        isa: Isa,
        executor: &dyn Executor,
        out: &mut ViewMut<'_, T>,
    ) -> Result<(), Error> {
        let memo = match self.kind {
            Kind::Forward(packed) => packed.map(|packed| &packed.memo),
            _ => None,
        };
        // SAFETY: the parts reach only elements of the views. The borrow of the output keeps it
        // apart from the rest.
        let mut run = |part: Part<'_, T>| unsafe {
            match part {
                Part::Whole(product) => gemm::run(product, isa, executor),
                Part::InPlace(windows) => windows.run(memo, isa, executor),
                Part::Patched(windows) => patch::Patches::new(windows, isa).run(executor),
            }
        };
        let out = (out.as_mut_ptr(), out.layout());
        float_modes::with_default(|| self.for_each_part(out, isa, &mut run))
    }

    /// Checks everything, and then calls `take` with parts that add up to the convolution.
    fn for_each_part(
        &self,
        out: (*mut T, &Layout),
        isa: Isa,
        take: Take<'_, T>,
    ) -> Result<(), Error> {
        if T::IS_COMPLEX {
            refuse!(Unsupported, "convolution is not implemented for complex numbers");
        }
        let (image, other) = (self.image.layout(), self.other.layout());
        let bias = self.bias_over(out.1.shape())?;
        // As the forward convolution has them.
        let [input, filter, output] = match &self.kind {
            Kind::Forward(_) => [image, other, out.1],
            Kind::Transposed => [out.1, other, image],
            Kind::FilterGradient(_) => [image, out.1, other],
        };
        let spans = self.geometry.spans(input.shape(), filter.shape())?;
        geometry::check_output(&spans, input.shape(), filter.shape(), output.shape())?;
        match &self.kind {
            Kind::Forward(Some(packed)) if packed.groups() != self.geometry.groups => {
                refuse!(
                    Shape,
                    "the filter was packed for {} groups, not {}",
                    packed.groups(),
                    self.geometry.groups
                )
            }
            Kind::FilterGradient(window) if window[..] != filter.shape()[2..] => {
                refuse!(
                    Shape,
                    "the window is {window:?}, but the output has shape {:?}",
                    filter.shape()
                )
            }
            Kind::FilterGradient(_)
                if bias.is_some() || self.options.activation != Activation::Identity =>
            {
                refuse!(Unsupported, "the gradient of a filter takes no bias and no activation")
            }
            _ if out.1.is_empty() => return Ok(()),
            _ => {}
        }

        let windows = self.windows(out, [input, filter, output], bias.as_ref(), &spans);
        match self.kind {
            Kind::Forward(_) => windows.for_each_part(isa, take),
            Kind::Transposed => transposed::for_each_phase(&windows, isa, take),
            Kind::FilterGradient(_) => gradient::for_each_region(&windows, spans.len(), take),
        }
    }

    fn bias_over(&self, shape: &[usize]) -> Result<Option<Layout>, Error> {
        self.options.check_factors()?;
        match (self.options.bias.as_ref().map(View::layout), shape) {
            (Some(bias), [_, channels, ..]) if bias.rank() == 1 => {
                if bias.len() != *channels {
                    refuse!(
                        Shape,
                        "the bias has {} values, but the output has {channels} channels",
                        bias.len()
                    );
                }
                let mut strides = [0; MAX_RANK];
                strides[1] = bias.strides()[0];
                Layout::strided(shape, &strides[..shape.len()]).map(Some)
            }
            _ => self.options.check(shape),
        }
    }

    /// The axes as the forward convolution has them, and the operands as this one does.
    fn windows(
        &self,
        out: (*mut T, &Layout),
        [input, filter, output]: [&Layout; 3],
        bias: Option<&Layout>,
        spans: &[Span],
    ) -> Windows<T> {
        let groups = self.geometry.groups;
        let (ins, outs) = (filter.shape()[1], filter.shape()[0] / groups);
        let bias_stride = |axis: usize| bias.map_or(0, |bias| bias.strides()[axis]);
        let [input, filter, output] = [input, filter, output].map(Layout::strides);
        let times = |stride: isize, len: usize| stride.wrapping_mul(len as isize);
        let (mut group_stride, mut source) = (times(filter[0], outs), Source::Strided);
        if let Kind::Forward(Some(packed)) = self.kind {
            (group_stride, source) = packed.source;
        }
        let (written, [ins_bias, outs_bias]) = match self.kind {
            Kind::Transposed => (ins, [bias_stride(1), 0]),
            _ => (outs, [0, bias_stride(1)]),
        };
        let slide = |(&span, axis): (&Span, usize)| Slide {
            span,
            strides: [input[axis], filter[axis], output[axis], bias_stride(axis)],
        };
        Windows {
            a: self.image.as_ptr(),
            b: self.other.as_ptr(),
            c: out.0,
            bias: self.options.affine(),
            batch: Axis {
                len: self.image.shape()[0],
                strides: [input[0], 0, output[0], bias_stride(0)],
            },
            groups: Axis {
                len: groups,
                strides: [
                    times(input[1], ins),
                    group_stride,
                    times(output[1], outs),
                    times(bias_stride(1), written),
                ],
            },
            ins: Axis { len: ins, strides: [input[1], filter[1], 0, ins_bias] },
            outs: Axis { len: outs, strides: [0, filter[0], output[1], outs_bias] },
            slides: spans.iter().zip(2..2 + spans.len()).rev().map(slide).collect(),
            source,
            scales: [self.options.alpha, self.options.beta],
            activation: self.options.activation,
        }
    }
}
