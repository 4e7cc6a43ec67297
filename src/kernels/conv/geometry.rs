//! Where a convolution's windows lie, and which shapes fit each other.

use smallvec::SmallVec;

use crate::kernels::gemm::is_countable;
use crate::kernels::slide::Span;
use crate::tensor::{Error, refuse};

pub type PerAxis<T> = SmallVec<[T; 3]>;

/// Leaves room to add up a few positions.
const MAX_EXTENT: usize = 1 << (usize::BITS - 6);

/// The zeros around a convolution's input. [`Conv::resolved_padding`](super::Conv::resolved_padding)
/// shows what each rule comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding<'a> {
    /// None, so every window lies within the input.
    #[default]
    Valid,
    /// As few as give an output for every stride of the input, half at each end. An odd one goes at
    /// the end, as with TensorFlow's `SAME`.
    SameUpper,
    /// The same, with an odd one at the start.
    SameLower,
    /// All at the start, so that no output depends on a later input.
    Causal,
    /// So many before and after, for each axis of space.
    Explicit(&'a [(usize, usize)]),
}

impl<'a> Padding<'a> {
    /// For keeping one: a rule that borrows nothing, and the amounts that overrule it if it is explicit.
    pub fn into_parts(self) -> (Padding<'static>, Option<&'a [(usize, usize)]>) {
        match self {
            Self::Valid => (Padding::Valid, None),
            Self::SameUpper => (Padding::SameUpper, None),
            Self::SameLower => (Padding::SameLower, None),
            Self::Causal => (Padding::Causal, None),
            Self::Explicit(ends) => (Padding::Valid, Some(ends)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Geometry {
    pub stride: Option<PerAxis<usize>>,
    pub dilation: Option<PerAxis<usize>>,
    pub groups: usize,
    /// It counts only if there is no explicit padding.
    rule: Padding<'static>,
    explicit: Option<PerAxis<(usize, usize)>>,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { stride: None, dilation: None, groups: 1, rule: Padding::Valid, explicit: None }
    }
}

/// The settings for one axis.
struct Setting {
    stride: usize,
    dilation: usize,
    /// From a window's first tap to its last, both included.
    reach: usize,
    padding: Option<(usize, usize)>,
}

impl Geometry {
    pub fn set_padding(&mut self, padding: Padding<'_>) {
        let (rule, explicit) = padding.into_parts();
        (self.rule, self.explicit) = (rule, explicit.map(Into::into));
    }

    fn settings(&self, image: &[usize], filter: &[usize]) -> Result<PerAxis<Setting>, Error> {
        if image.len() != filter.len() || !(3..=5).contains(&image.len()) {
            refuse!(
                Shape,
                "cannot convolve shape {image:?} with {filter:?}: both need two axes and then the same one to three of space"
            );
        }
        let (axes, groups) = (image.len() - 2, self.groups);
        if groups == 0 || !filter[0].is_multiple_of(groups) {
            refuse!(
                Shape,
                "the {} output channels of filter {filter:?} do not make {groups} groups",
                filter[0]
            );
        }
        let counts = [
            ("stride", self.stride.as_ref().map(|it| it.len())),
            ("dilation", self.dilation.as_ref().map(|it| it.len())),
            ("padding", self.explicit.as_ref().map(|it| it.len())),
        ];
        for (name, count) in counts {
            if let Some(count) = count.filter(|&count| count != axes) {
                refuse!(
                    Shape,
                    "the {name} is for {count} axes of space, but shape {image:?} has {axes}"
                );
            }
        }
        let setting = |axis: usize| {
            let [stride, dilation] =
                [&self.stride, &self.dilation].map(|all| all.as_ref().map_or(1, |all| all[axis]));
            let (taps, (before, after)) =
                (filter[2 + axis], self.explicit.as_ref().map_or((0, 0), |all| all[axis]));
            if stride == 0 || dilation == 0 || taps == 0 {
                refuse!(
                    Shape,
                    "axis {axis} of space has stride {stride}, dilation {dilation} and {taps} taps, but each must be at least 1"
                );
            }
            let reach = (taps - 1).saturating_mul(dilation).saturating_add(1);
            let extents = [image[2 + axis], stride, dilation, reach, before, after];
            if extents.iter().any(|&it| it > MAX_EXTENT) {
                refuse!(
                    TooLarge,
                    "axis {axis} of space has an extent, a stride, a window or a padding past the limit of {MAX_EXTENT}"
                );
            }
            let padding = (self.rule == Padding::Valid).then_some((before, after));
            Ok(Setting { stride, dilation, reach, padding })
        };
        (0..axes).map(setting).collect()
    }

    pub fn spans(&self, input: &[usize], filter: &[usize]) -> Result<PerAxis<Span>, Error> {
        let settings = self.settings(input, filter)?;
        let (channels, each, groups) = (input[1], filter[1], self.groups);
        if each.checked_mul(groups) != Some(channels) {
            refuse!(
                Shape,
                "input {input:?} has {channels} channels, but filter {filter:?} is for {each} in each of {groups} groups"
            );
        }
        let span = |(axis, Setting { stride, dilation, reach, padding }): (usize, Setting)| {
            let len = input[2 + axis];
            let (before, outputs) = match padding {
                Some((before, after)) => match (before + len + after).checked_sub(reach) {
                    Some(room) => (before, room / stride + 1),
                    None => refuse!(
                        Shape,
                        "along axis {axis} of space, the window is {reach} long, but input {input:?} is only {} with its padding",
                        before + len + after
                    ),
                },
                None => {
                    let outputs = len.div_ceil(stride);
                    let zeros = (outputs.saturating_sub(1) * stride + reach).saturating_sub(len);
                    let before = match self.rule {
                        Padding::SameUpper => zeros / 2,
                        Padding::SameLower => zeros.div_ceil(2),
                        _ => reach - 1,
                    };
                    (before, outputs)
                }
            };
            let (taps, start) = (filter[2 + axis], -(before as isize));
            Ok(Span { len, outputs, taps, start, stride, dilation })
        };
        settings.into_iter().enumerate().map(span).collect()
    }

    pub fn output_shape(&self, input: &[usize], filter: &[usize]) -> Result<Vec<usize>, Error> {
        Ok(output_extents(&self.spans(input, filter)?, input, filter).collect())
    }

    pub fn input_shape(&self, output: &[usize], filter: &[usize]) -> Result<Vec<usize>, Error> {
        let settings = self.settings(output, filter)?;
        let len = |(setting, &outputs): (&Setting, &usize)| match setting.padding {
            Some((before, after)) => {
                let last_start = outputs.saturating_sub(1).saturating_mul(setting.stride);
                last_start.saturating_add(setting.reach).saturating_sub(before + after)
            }
            None => outputs.saturating_mul(setting.stride),
        };
        let space = settings.iter().zip(&output[2..]).map(len);
        let input: Vec<_> =
            [output[0], filter[1].saturating_mul(self.groups)].into_iter().chain(space).collect();
        check_output(&self.spans(&input, filter)?, &input, filter, output).map(|()| input)
    }

    pub fn filter_shape(
        &self,
        input: &[usize],
        output: &[usize],
        window: &[usize],
    ) -> Result<Vec<usize>, Error> {
        let channels = |shape: &[usize]| shape.get(1).copied().unwrap_or(0);
        let filter = [&[channels(output), channels(input) / self.groups.max(1)], window].concat();
        check_output(&self.spans(input, &filter)?, input, &filter, output).map(|()| filter)
    }
}

fn output_extents(
    spans: &[Span],
    input: &[usize],
    filter: &[usize],
) -> impl Iterator<Item = usize> {
    [input[0], filter[0]].into_iter().chain(spans.iter().map(|span| span.outputs))
}

pub fn check_output(
    spans: &[Span],
    input: &[usize],
    filter: &[usize],
    output: &[usize],
) -> Result<(), Error> {
    if !output_extents(spans, input, filter).eq(output.iter().copied()) {
        let wanted: Vec<_> = output_extents(spans, input, filter).collect();
        refuse!(
            Shape,
            "convolving shape {input:?} with {filter:?} gives {wanted:?}, not {output:?}"
        );
    }
    // A transposed convolution has the input as its output.
    let counts = |outputs: &[usize], channels: usize| {
        is_countable(outputs.iter().copied(), filter[2..].iter().copied().chain([channels]))
    };
    let groups = (input[1] / filter[1].max(1)).max(1);
    if !counts(output, filter[1]) || !counts(input, filter[0] / groups) {
        refuse!(
            TooLarge,
            "convolving shape {input:?} with {filter:?} takes too many multiplications to count"
        );
    }
    Ok(())
}
