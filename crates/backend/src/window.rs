//! The settings of a convolution or a pool.

use unsnag::{Conv, Padding};

/// How a filter or a pool moves over an image. Each setting is as for [`unsnag::Conv`].
///
/// ```
/// use unsnag::Padding;
/// use unsnag_backend::{Graph, Window};
///
/// let mut graph = Graph::new();
/// let (images, filter) = (graph.input("images", &[8, 3, 32, 32])?, graph.input("filter", &[16, 3, 5, 5])?);
/// let halving = Window::new().stride(&[2, 2]).padding(Padding::SameUpper);
/// let features = graph.conv(images, filter, &halving)?;
/// let pooled = graph.max_pool(features, &[3, 3], &halving)?;
/// assert_eq!(graph.shape(pooled)?, [8, 16, 8, 8]);
/// # Ok::<(), unsnag_backend::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Window {
    pub(crate) stride: Option<Vec<usize>>,
    pub(crate) dilation: Option<Vec<usize>>,
    pub(crate) groups: usize,
    /// It counts only if there is no explicit padding.
    rule: Padding<'static>,
    pub(crate) explicit: Option<Vec<(usize, usize)>>,
    pub(crate) ceil_mode: bool,
    pub(crate) count_include_pad: bool,
}

impl Window {
    /// Strides and dilations of 1, one group, and no padding.
    pub fn new() -> Self {
        Self {
            stride: None,
            dilation: None,
            groups: 1,
            rule: Padding::Valid,
            explicit: None,
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// How far it moves along each axis of space.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: Some(stride.to_vec()), ..self }
    }

    /// How far apart its taps are along each axis of space.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: Some(dilation.to_vec()), ..self }
    }

    /// Cuts the channels into groups. Pools take no notice of it.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Surrounds the image with zeros, or for a max pool, with nothing that can be the largest.
    pub fn padding(self, padding: Padding<'_>) -> Self {
        let (rule, explicit) = padding.into_parts();
        Self { rule, explicit: explicit.map(<[_]>::to_vec), ..self }
    }

    /// Whether a pool also has a last window that overhangs the padding. That must start before the padding does.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average pool counts the zeros of its padding, as it does by default. It never counts an overhang.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    /// Whether it has one group, and strides and dilations of 1.
    pub(crate) fn is_dense(&self) -> bool {
        self.groups == 1
            && self.stride.iter().chain(&self.dilation).flatten().all(|&step| step == 1)
    }

    pub(crate) fn is_valid_rule(&self) -> bool {
        matches!(self.rule, Padding::Valid)
    }

    pub(crate) fn apply<'a>(&self, conv: Conv<'a, f32>) -> Conv<'a, f32> {
        let padding = self.explicit.as_deref().map_or(self.rule, Padding::Explicit);
        let conv = conv.groups(self.groups).padding(padding);
        let conv = self.stride.iter().fold(conv, |conv, stride| conv.stride(stride));
        self.dilation.iter().fold(conv, |conv, dilation| conv.dilation(dilation))
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::new()
    }
}
