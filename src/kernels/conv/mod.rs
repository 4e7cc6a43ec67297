//! A convolution as the engine's operands. `docs/convolution.md` explains the design.

mod depthwise;
mod fill;
mod geometry;
mod gradient;
mod kind;
mod packed;
mod parts;
mod passes;
mod patch;
mod regions;
mod slices;
mod transposed;
mod windows;

use geometry::Geometry;
pub use geometry::Padding;
use kind::Kind;
pub use packed::PackedFilter;
use packed::Packing;
use windows::Windows;

use super::activation::Activation;
use super::axes::Axis;
use super::gemm::Form;
use super::gemm::coded::Panels;
use super::options::{Options, option_setters};
use super::runtime::{Scratch, float_modes};
use super::slide::{Slide, Span};
use crate::Executor;
use crate::kernels::operand::Operand;
use crate::tensor::{Element, Error, Layout, MAX_RANK, ViewMut, compiled_here, refuse};

/// `out = activation(α · convolution + β · out + bias)`, written into the caller's memory.
///
/// Images have the axes batch, channel, and then one to three of space. Filters have out channel,
/// in channel of the group, and space. As in every ML library, the filter is not flipped. Any
/// strides will do: channels-last data is a [permuted](crate::View::permute) view, and is the fastest.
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
    kind: Kind<'a>,
    geometry: Geometry,
    /// A is the image. B is the filter, or the gradient of the output.
    options: Options<'a, T>,
}

impl<'a, T: Element> Conv<'a, T> {
    /// The plain convolution: strides and dilations of 1, one group, and no padding.
    pub fn new(input: impl Into<Operand<'a, T>>, filter: impl Into<Operand<'a, T>>) -> Self {
        let options = Options::new(input.into(), filter.into());
        Self { kind: Kind::Forward(None), geometry: Geometry::default(), options }
    }

    /// The same, with a filter that was packed earlier, and its number of groups.
    pub fn with_packed(input: impl Into<Operand<'a, T>>, filter: &'a PackedFilter<T>) -> Self {
        Self { kind: Kind::Forward(Some(&filter.packing)), ..Self::new(input, filter.operand()) }
            .groups(filter.packing.groups)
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
    pub fn transposed(input: impl Into<Operand<'a, T>>, filter: impl Into<Operand<'a, T>>) -> Self {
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
        input: impl Into<Operand<'a, T>>,
        output_gradient: impl Into<Operand<'a, T>>,
        size: &[usize],
    ) -> Self {
        Self { kind: Kind::FilterGradient(size.into()), ..Self::new(input, output_gradient) }
    }

    /// Adds a tensor with the output's shape and strides, after the bias and before the activation. Only a
    /// forward convolution of one group takes one.
    pub fn residual(mut self, residual: impl Into<Operand<'a, T>>) -> Self {
        self.options.residual = Some(residual.into());
        self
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

    option_setters!('a, real);

    /// The shape that the output must have. For a transposed convolution it is the usual one: the
    /// smallest, or the input's times the stride if the padding is a rule.
    ///
    /// # Errors
    /// If the operands and the settings do not fit each other.
    pub fn output_shape(&self) -> Result<Vec<usize>, Error> {
        let (image, other) = (self.options.a.shape(), self.options.b.shape());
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
        let spans = self.geometry.spans(self.options.a.shape(), self.options.b.shape())?;
        Ok(spans.iter().map(ends).collect())
    }

    /// What each thread needs for an output with this layout, also if the filter is packed later.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn scratch(&self, out: &Layout) -> Result<Scratch, Error> {
        type Entry<T> = fn(&Kind<'_>, &Windows<T>) -> Result<Scratch, Error>;
        let scratch = compiled_here!(T::RealPart, kind::scratch, Entry<T>);
        let of = |conv: &Conv<'_, T>| {
            let windows = conv.describe(std::ptr::null_mut(), out)?;
            let planned = |windows| float_modes::with_default(|| scratch(&conv.kind, &windows));
            windows.map_or(Ok(Scratch::default()), planned)
        };
        let own = of(self)?;
        let Kind::Forward(None) = self.kind else { return Ok(own) };
        let packing = Packing::new::<T::RealPart>(self.options.b.shape(), self.geometry.groups)?;
        let mut packed = Conv { kind: Kind::Forward(Some(&packing)), ..self.clone() };
        let halves = Panels::of_no_halves()?;
        packed.options.b = match self.options.b.form {
            Form::Narrow(_) if packing.format.is_some() => Operand::coded(&halves, &packing.layout),
            form => Operand::<T>::from(&packing.layout).in_form(form),
        };
        Ok(own.max(of(&packed)?))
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
        self.run_on(&executor, &mut out.into())
    }

    fn run_on(&self, executor: &dyn Executor, out: &mut ViewMut<'_, T>) -> Result<(), Error> {
        self.options.check_elements()?;
        let Some(windows) = self.describe(out.as_mut_ptr(), out.layout())? else { return Ok(()) };
        type Entry<T> = unsafe fn(&Kind<'_>, &Windows<T>, &dyn Executor) -> Result<(), Error>;
        let run = compiled_here!(T::RealPart, kind::run, Entry<T>);
        // SAFETY: the operands have elements, and the windows have their extents and strides. The
        // borrow of the output keeps it apart from the rest.
        float_modes::with_default(|| unsafe { run(&self.kind, &windows, executor) })
    }

    /// Checks the call, and gives its windows unless the output is empty.
    fn describe(&self, c: *mut T, out: &Layout) -> Result<Option<Windows<T::RealPart>>, Error> {
        if T::IS_COMPLEX {
            refuse!(Unsupported, "convolution is not implemented for complex numbers");
        }
        if !self.options.a.is_plain() {
            refuse!(Unsupported, "a convolution's input cannot be narrow; store it as f32");
        }
        let (image, other) = (&self.options.a.layout, &self.options.b.layout);
        let bias = self.bias_over(out.shape())?;
        self.options.check_residual(out)?;
        // As the forward convolution has them.
        let [input, filter, output] = match &self.kind {
            Kind::Forward(_) => [image, other, out],
            Kind::Transposed => [out, other, image],
            Kind::FilterGradient(_) => [image, out, other],
        };
        let spans = self.geometry.spans(input.shape(), filter.shape())?;
        geometry::check_output(&spans, input.shape(), filter.shape(), output.shape())?;
        let (groups, shape) = (self.geometry.groups, out.shape());
        let finishes = bias.is_some() || self.options.activation != Activation::Identity;
        let takes_residual = groups == 1 && matches!(self.kind, Kind::Forward(_));
        match &self.kind {
            _ if self.options.residual.is_some() && !takes_residual => {
                refuse!(Unsupported, "only a forward convolution of one group takes a residual")
            }
            Kind::Forward(Some(Packing { groups: packed, .. })) if *packed != groups => {
                refuse!(Shape, "the filter was packed for {packed} groups, not {groups}")
            }
            Kind::FilterGradient(window) if window[..] != shape[2..] => {
                refuse!(Shape, "the window is {window:?}, but the output has shape {shape:?}")
            }
            Kind::FilterGradient(_) if finishes => {
                refuse!(Unsupported, "the gradient of a filter takes no bias and no activation")
            }
            _ if out.is_empty() => Ok(None),
            _ => Ok(Some(self.windows(c, [input, filter, output], bias.as_ref(), &spans))),
        }
    }

    fn bias_over(&self, shape: &[usize]) -> Result<Option<Layout>, Error> {
        self.options.check_factors()?;
        match (self.options.bias.as_ref().map(|bias| &bias.layout), shape) {
            (Some(bias), [_, channels, ..]) if bias.rank() == 1 => {
                let len = bias.len();
                if len != *channels {
                    refuse!(
                        Shape,
                        "the bias has {len} values, but the output has {channels} channels"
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
        c: *mut T,
        [input, filter, output]: [&Layout; 3],
        bias: Option<&Layout>,
        spans: &[Span],
    ) -> Windows<T::RealPart> {
        let groups = self.geometry.groups;
        let (ins, outs) = (filter.shape()[1], filter.shape()[0] / groups);
        let bias_stride = |axis: usize| bias.map_or(0, |bias| bias.strides()[axis]);
        let [input, filter, output] = [input, filter, output].map(Layout::strides);
        let times = |stride: isize, len: usize| stride.wrapping_mul(len as isize);
        let group_stride =
            self.kind.packing().map_or(times(filter[0], outs), |it| it.group_step as isize);
        let (written, [ins_bias, outs_bias]) = match self.kind {
            Kind::Transposed => (ins, [bias_stride(1), 0]),
            _ => (outs, [0, bias_stride(1)]),
        };
        let slide = |(&span, axis): (&Span, usize)| Slide {
            span,
            strides: [input[axis], filter[axis], output[axis], bias_stride(axis)],
        };
        let (batch, group_bias) = (self.options.a.shape()[0], times(bias_stride(1), written));
        let strides = [times(input[1], ins), group_stride, times(output[1], outs), group_bias];
        Windows {
            operands: self.options.operands(c),
            batch: Axis { len: batch, strides: [input[0], 0, output[0], bias_stride(0)] },
            groups: Axis { len: groups, strides },
            ins: Axis { len: ins, strides: [input[1], filter[1], 0, ins_bias] },
            outs: Axis { len: outs, strides: [0, filter[0], output[1], outs_bias] },
            slides: spans.iter().zip(2..2 + spans.len()).rev().map(slide).collect(),
            packed_b: self.kind.packing().and_then(|packing| packing.format),
        }
    }
}
