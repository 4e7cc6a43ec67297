//! Adds some taps of one line of the input to a tile.

use super::{InputLine, Sums, WIDTH, lines_that_fit};
use crate::kernels::simd::{CACHE_LINE, Simd, opaque_anew, opaque_pointer, prefetch_near};
use crate::tensor::Real;

const MAX_POSITIONS: usize = positions(WIDTH, 5, 2);

/// How many positions so many outputs read, if each starts `stride` of them after the last.
pub const fn positions(outputs: usize, taps: usize, stride: usize) -> usize {
    (outputs - 1) * stride + taps
}

/// Evenly spaced positions of a line.
#[derive(Clone, Copy)]
pub struct Sweep {
    /// Of its first position and its first tap, within a line.
    pub a: isize,
    pub b: isize,
    /// A bit for each position that is needed, and is not padding.
    pub wanted: usize,
}

/// One vector of groups, in A and in B.
#[derive(Clone, Copy)]
pub struct Factors<T, S> {
    pub simd: S,
    pub a: *const T,
    pub b: *const T,
    pub len: usize,
    /// Between positions in A, and between taps in B.
    pub gap: isize,
    pub tap_step: isize,
    /// How far beyond each input to prefetch.
    pub ahead: isize,
}

impl<T: Real, S: Simd<T>> Factors<T, S> {
    const HAS_TWO_LINES: bool = lines_that_fit(S::REGISTERS) == 2;

    /// # Safety
    /// The vector must be readable at each wanted position of the sweep in this line, and at its `TAPS` taps
    /// for each line of outputs that reads it.
    #[inline(always)]
    pub unsafe fn add<const TAPS: usize, const STRIDE: usize>(
        self,
        [upper, lower]: &mut Sums<S::Vector>,
        line: &InputLine,
        &Sweep { a, b, wanted }: &Sweep,
    ) {
        let (a, b) = (self.a.wrapping_offset(line.a).wrapping_offset(a), self.b.wrapping_offset(b));
        let own = Self { a, b, ..self };
        // SAFETY: the caller promises all that.
        unsafe {
            match line.b {
                [Some(one), Some(other)] if const { Self::HAS_TWO_LINES } => {
                    own.add_to::<TAPS, STRIDE, 2>([upper, lower], [one, other], wanted)
                }
                [Some(taps), _] => own.add_to::<TAPS, STRIDE, 1>([upper], [taps], wanted),
                [None, Some(taps)] if const { Self::HAS_TWO_LINES } => {
                    own.add_to::<TAPS, STRIDE, 1>([lower], [taps], wanted)
                }
                [None, _] => {}
            }
        }
    }

    /// # Safety
    /// As for `add`, with the vector at the sweep's start.
    #[inline(always)]
    #[allow(unused_assignments, reason = "the last position moves on like the others")]
    unsafe fn add_to<const TAPS: usize, const STRIDE: usize, const LINES: usize>(
        self,
        sums: [&mut [S::Vector; WIDTH]; LINES],
        first_taps: [isize; LINES],
        wanted: usize,
    ) {
        const { assert!(positions(WIDTH, TAPS, STRIDE) <= MAX_POSITIONS) };
        let Self { simd, mut a, b, len, gap, tap_step, ahead } = self;
        let mut weights = [[simd.splat(T::ZERO); TAPS]; LINES];
        // The compiler would otherwise test each bit beforehand, and keep the answers on the stack.
        let wanted = opaque_anew(wanted);
        unrolled!(for POSITION in positions {
            // No sooner than they are needed, to spare registers.
            if const { POSITION < TAPS } {
                let b = b.wrapping_offset(tap_step.wrapping_mul(POSITION as isize));
                for line in 0..LINES {
                    // SAFETY: the caller promises this tap.
                    let weight =
                        unsafe { simd.load_first(b.wrapping_offset(first_taps[line]), len) };
                    weights[line][POSITION % TAPS] = weight;
                }
            }
            if const { POSITION < positions(WIDTH, TAPS, STRIDE) } {
                if wanted & 1 << POSITION != 0 {
                    // SAFETY: the caller promises this position.
                    let value = unsafe { simd.load_first(a, len) };
                    // Narrow vectors would ask for each line twice, which pays only if few inputs are shared.
                    if const { size_of::<S::Vector>() == CACHE_LINE || STRIDE > 1 } {
                        prefetch_near(a.wrapping_offset(ahead));
                    }
                    unrolled!(for OUTPUT in outputs {
                        if const { POSITION.wrapping_sub(OUTPUT * STRIDE) < TAPS } {
                            for line in 0..LINES {
                                let weight =
                                    weights[line][POSITION.wrapping_sub(OUTPUT * STRIDE) % TAPS];
                                sums[line][OUTPUT] =
                                    simd.pin(simd.mul_add(value, weight, sums[line][OUTPUT]));
                            }
                        }
                    });
                } else {
                    rarely();
                    if wanted >> POSITION == 0 {
                        return;
                    }
                }
                a = opaque_pointer(a.wrapping_offset(gap));
            }
        });
    }
}

/// Keeps the branch that calls it out of the straight path.
#[cold]
#[inline(always)]
fn rarely() {}
