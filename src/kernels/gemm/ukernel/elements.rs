//! A vector of real or complex elements that lie any stride apart in memory.

use crate::kernels::simd::{MAX_LANES, Simd, add_up_lanes};
use crate::tensor::Real;

/// The real parts, and if `PARTS` is 2, the imaginary ones.
#[derive(Clone, Copy)]
pub struct Elements<T: Real, S: Simd<T>, const PARTS: usize> {
    pub simd: S,
    pub parts: [S::Vector; PARTS],
}

impl<T: Real, S: Simd<T>, const PARTS: usize> Elements<T, S, PARTS> {
    const IM: usize = PARTS - 1;

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self { simd, parts: [simd.splat(T::ZERO); PARTS] }
    }

    /// Elements past `len` are zero, unless the stride is.
    ///
    /// # Safety
    /// `len` elements must be readable, at least one and at most a vector of them.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: *const T, stride: isize, len: usize) -> Self {
        let mut loaded = Self::zero(simd);
        for (part, vector) in loaded.parts.iter_mut().enumerate() {
            // SAFETY: the caller promises both parts of `len` elements.
            *vector = unsafe { Self::load_part(simd, from.wrapping_add(part), stride, len) };
        }
        loaded
    }

    /// # Safety
    /// `len` numbers must be readable, at least one and at most a vector of them.
    #[inline(always)]
    pub unsafe fn load_part(simd: S, from: *const T, stride: isize, len: usize) -> S::Vector {
        // Constant sizes let the compiler use shuffles.
        // SAFETY: each arm reads only the `len` numbers that the caller promises.
        unsafe {
            match stride {
                0 => simd.splat(from.read()),
                1 if PARTS == 1 => simd.load_first(from, len),
                2 if PARTS == 2 && len == S::LANES => gather(simd, from, 2, S::LANES),
                _ if len == S::LANES => gather(simd, from, stride, S::LANES),
                _ => gather(simd, from, stride, len),
            }
        }
    }

    /// # Safety
    /// `len` elements must be writable, at most a vector of them.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut T, stride: isize, len: usize) {
        let mut values = [[T::ZERO; MAX_LANES]; PARTS];
        // SAFETY: the caller promises `len` writable elements, and `values` holds any vector.
        unsafe {
            if PARTS == 1 && stride == 1 {
                return self.simd.store_first(to, len, self.parts[0]);
            }
            for (values, vector) in values.iter_mut().zip(self.parts) {
                self.simd.store(values.as_mut_ptr(), vector);
            }
            for lane in 0..len {
                for (part, values) in values.iter().enumerate() {
                    to.offset(lane as isize * stride).add(part).write(values[lane]);
                }
            }
        }
    }

    #[inline(always)]
    fn negated(self, part: usize) -> S::Vector {
        self.simd.mul(self.parts[part], self.simd.splat(-T::ONE))
    }

    #[inline(always)]
    pub fn conjugate_if(mut self, wanted: bool) -> Self {
        if PARTS == 2 && wanted {
            self.parts[Self::IM] = self.negated(Self::IM);
        }
        self
    }

    /// `self · other + sum`.
    #[inline(always)]
    pub fn mul_add(self, other: Self, mut sum: Self) -> Self {
        let (simd, im) = (self.simd, Self::IM);
        for (sum, other) in sum.parts.iter_mut().zip(other.parts) {
            *sum = simd.mul_add(self.parts[0], other, *sum);
        }
        if PARTS == 2 {
            sum.parts[0] = simd.mul_add(self.negated(im), other.parts[im], sum.parts[0]);
            sum.parts[im] = simd.mul_add(self.parts[im], other.parts[0], sum.parts[im]);
        }
        sum
    }

    /// A real factor scales each part alone, so that an infinity in one leaves the other as it is.
    #[inline(always)]
    pub fn scale(mut self, factor: [T; 2]) -> Self {
        let simd = self.simd;
        if PARTS == 2 && factor[1] != T::ZERO {
            let mut other = self;
            (other.parts[0], other.parts[Self::IM]) =
                (simd.splat(factor[0]), simd.splat(factor[1]));
            return self.mul_add(other, Self::zero(simd));
        }
        for part in &mut self.parts {
            *part = simd.mul(*part, simd.splat(factor[0]));
        }
        self
    }

    /// Lane `i` is the sum of the lanes of `each[i]`.
    #[inline(always)]
    pub fn totals(each: &[Self; MAX_LANES]) -> Self {
        let mut totals = each[0];
        for (part, total) in totals.parts.iter_mut().enumerate() {
            let mut vectors = [*total; MAX_LANES];
            for (vector, each) in vectors.iter_mut().zip(each) {
                *vector = each.parts[part];
            }
            // SAFETY: the array holds any vector.
            *total = unsafe { each[0].simd.load(add_up_lanes(each[0].simd, vectors).as_ptr()) };
        }
        totals
    }
}

/// # Safety
/// As for [`Elements::load_part`].
#[inline(always)]
unsafe fn gather<T: Real, S: Simd<T>>(
    simd: S,
    from: *const T,
    stride: isize,
    len: usize,
) -> S::Vector {
    let mut values = [T::ZERO; MAX_LANES];
    // SAFETY: the caller promises `len` readable numbers, and `values` holds any vector.
    unsafe {
        for (lane, value) in values[..len].iter_mut().enumerate() {
            *value = from.offset(lane as isize * stride).read();
        }
        simd.load(values.as_ptr())
    }
}
