//! Where the windows of a max pool lie.

/// It always has three spatial axes. An image with fewer gets leading axes of extent 1.
#[derive(Debug)]
pub struct Pooling {
    pub channels: usize,
    pub dims: [Dimension; 3],
}

#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    pub len: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

impl Dimension {
    pub const POINT: Self = Self { len: 1, outputs: 1, taps: 1, stride: 1, dilation: 1, before: 0 };

    /// The positions of the input that a window has.
    #[inline(always)]
    fn window(&self, output: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let Self { len, stride, dilation, before, .. } = *self;
        let first = output * stride;
        let skipped = if first < before { (before - first).div_ceil(dilation) } else { 0 };
        let start = first + skipped * dilation - before;
        (0..self.taps.saturating_sub(skipped))
            .map(move |tap| start + tap * dilation)
            .take_while(move |&position| position < len)
    }
}

impl Pooling {
    /// The elements of one image of the input, and of the output.
    pub fn image_lens(&self) -> [usize; 2] {
        [self.dims.map(|dim| dim.len), self.dims.map(|dim| dim.outputs)]
            .map(|lens| lens.iter().product::<usize>() * self.channels)
    }

    pub fn taps(&self) -> usize {
        self.dims.iter().map(|dim| dim.taps).fold(1, usize::saturating_mul)
    }

    /// Calls `visit` with where each position of a window starts in its image. `output` counts positions.
    #[inline(always)]
    pub fn for_each_tap(&self, output: usize, mut visit: impl FnMut(usize)) {
        let [depth, height, width] = &self.dims;
        let (row, columns) = (output / width.outputs, width.window(output % width.outputs));
        for z in depth.window(row / height.outputs) {
            for y in height.window(row % height.outputs) {
                for x in columns.clone() {
                    visit(((z * height.len + y) * width.len + x) * self.channels);
                }
            }
        }
    }
}
