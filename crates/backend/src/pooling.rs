//! Where the windows of a max pool lie.

/// Three axes of space, of which the first may be 1 long.
#[derive(Debug)]
pub struct Pooling {
    pub channels: usize,
    pub sides: [Side; 3],
}

#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub len: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
}

impl Side {
    const POINT: Self = Self { len: 1, outputs: 1, taps: 1, stride: 1, dilation: 1, before: 0 };

    /// The positions of the input that a window has.
    #[inline(always)]
    fn window(&self, output: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let first = output * self.stride;
        let skipped =
            if first < self.before { (self.before - first).div_ceil(self.dilation) } else { 0 };
        let (start, dilation, len) =
            (first + skipped * self.dilation - self.before, self.dilation, self.len);
        (0..self.taps.saturating_sub(skipped))
            .map(move |tap| start + tap * dilation)
            .take_while(move |&position| position < len)
    }
}

impl Pooling {
    /// The shapes and settings must be those of a valid convolution.
    pub fn new(
        input: &[usize],
        output: &[usize],
        size: &[usize],
        stride: &[usize],
        dilation: &[usize],
        zeros: &[(usize, usize)],
    ) -> Self {
        let side = |axis: usize| Side {
            len: input[2 + axis],
            outputs: output[2 + axis],
            taps: size[axis],
            stride: stride[axis],
            dilation: dilation[axis],
            before: zeros[axis].0,
        };
        Self {
            channels: input[1],
            sides: std::array::from_fn(|axis| {
                (axis + size.len()).checked_sub(3).map_or(Side::POINT, side)
            }),
        }
    }

    /// The elements of one image of the input, and of the output.
    pub fn image_lens(&self) -> [usize; 2] {
        [self.sides.map(|side| side.len), self.sides.map(|side| side.outputs)]
            .map(|lens| lens.iter().product::<usize>() * self.channels)
    }

    pub fn taps(&self) -> usize {
        self.sides.iter().map(|side| side.taps).fold(1, usize::saturating_mul)
    }

    /// Calls `visit` with where each position of a window starts in its image. `output` counts positions.
    #[inline(always)]
    pub fn for_each_tap(&self, output: usize, mut visit: impl FnMut(usize)) {
        let [depth, height, width] = &self.sides;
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
