//! The product that every routine comes to, once its arguments are checked.

use std::panic::{AssertUnwindSafe, catch_unwind};

use unsnag::{CurrentPool, Element, Error, Layout, Matmul, View, ViewMut, without_cancel};

/// A matrix in the caller's memory.
#[derive(Clone, Copy)]
pub struct Strided<T> {
    /// The element in row 0 and column 0.
    pub first: *const T,
    pub strides: [isize; 2],
    pub is_conjugate: bool,
}

impl<T> Strided<T> {
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// `C = α · A · B + β · C`.
pub struct Product<T> {
    /// m, n and k.
    pub sizes: [usize; 3],
    pub alpha: T,
    pub a: Strided<T>,
    pub b: Strided<T>,
    pub beta: T,
    pub c: Strided<T>,
}

impl<T: Element> Product<T> {
    /// # Safety
    /// The matrices must be as large as the sizes say, and C writable and apart from the others.
    pub unsafe fn run(self) {
        let [m, n, k] = self.sizes;
        if m == 0 || n == 0 || (self.alpha == T::ZERO || k == 0) && self.beta == T::ONE {
            return;
        }
        // SAFETY: the caller promises the matrices.
        let compute = || without_cancel(|| unsafe { self.compute() });
        let cause = match catch_unwind(AssertUnwindSafe(compute)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "an internal error".into(),
        };
        // BLAS has no way to return an error.
        crate::warn(format_args!("a product failed, and its result is not valid: {cause}"));
    }

    /// # Safety
    /// As for `run`.
    unsafe fn compute(&self) -> Result<(), Error> {
        let Self { sizes: [m, n, k], a, b, c, .. } = *self;
        // With α = 0 the factors need not exist, so they are viewed as empty.
        let k = if self.alpha == T::ZERO { 0 } else { k };
        // SAFETY: the caller promises matrices of these sizes, and that C overlaps neither factor.
        // With β = 0, C is not read.
        let (a, b, c) = unsafe {
            (
                View::from_raw_parts(a.first, Layout::strided(&[m, k], &a.strides)?),
                View::from_raw_parts(b.first, Layout::strided(&[k, n], &b.strides)?),
                ViewMut::from_raw_parts(c.first.cast_mut(), Layout::strided(&[m, n], &c.strides)?)?,
            )
        };
        self.multiply(a, b, self.beta, c)
    }

    /// BLAS cannot refuse. So where memory for scratch runs out, it halves the product, down to
    /// pieces whose scratch is on the stack. It cuts the sum last, since that alone changes bits.
    fn multiply(
        &self,
        a: View<'_, T>,
        b: View<'_, T>,
        beta: T,
        mut c: ViewMut<'_, T>,
    ) -> Result<(), Error> {
        let mut product = Matmul::new(&a, &b).alpha(self.alpha).beta(beta);
        if self.a.is_conjugate {
            product = product.conjugate_a();
        }
        if self.b.is_conjugate {
            product = product.conjugate_b();
        }
        let ([m, n], k) = ([c.shape()[0], c.shape()[1]], a.shape()[1]);
        match product.run(&CurrentPool, &mut c) {
            Err(Error::OutOfMemory { .. }) if m.max(n).max(k) > 1 => {}
            outcome => return outcome,
        }
        if m.max(n) == 1 {
            self.multiply(a.slice(1, 0..k / 2)?, b.slice(0, 0..k / 2)?, beta, c.view_mut())?;
            self.multiply(a.slice(1, k / 2..k)?, b.slice(0, k / 2..k)?, T::ONE, c)
        } else if m > n {
            let (upper, lower) = c.split_at(0, m / 2)?;
            self.multiply(a.slice(0, 0..m / 2)?, b.clone(), beta, upper)?;
            self.multiply(a.slice(0, m / 2..m)?, b, beta, lower)
        } else {
            let (left, right) = c.split_at(1, n / 2)?;
            self.multiply(a.clone(), b.slice(1, 0..n / 2)?, beta, left)?;
            self.multiply(a, b.slice(1, n / 2..n)?, beta, right)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout as Request, System};
    use std::ffi::c_int;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use unsnag::Complex;

    use super::*;
    use crate::arguments::{Matrix, Op};
    use crate::routines::Gemm;

    /// Scratch is zeroed, and this many more such blocks are granted.
    static GRANTS: AtomicUsize = AtomicUsize::new(usize::MAX);
    static REFUSALS: AtomicUsize = AtomicUsize::new(0);

    /// An allocator that refuses scratch once `GRANTS` runs out.
    struct Failing;

    // SAFETY: it passes each call on to `System`, or returns null.
    unsafe impl GlobalAlloc for Failing {
        unsafe fn alloc(&self, request: Request) -> *mut u8 {
            // SAFETY: the caller promises a size above zero.
            unsafe { System.alloc(request) }
        }

        unsafe fn alloc_zeroed(&self, request: Request) -> *mut u8 {
            let take = |grants: usize| grants.checked_sub(1);
            if request.size() > 16 << 10 && GRANTS.fetch_update(Relaxed, Relaxed, take).is_err() {
                REFUSALS.fetch_add(1, Relaxed);
                return std::ptr::null_mut();
            }
            // SAFETY: the caller promises a size above zero.
            unsafe { System.alloc_zeroed(request) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, request: Request) {
            // SAFETY: the caller promises a block of this allocator, and all those are `System`'s.
            unsafe { System.dealloc(pointer, request) }
        }
    }

    #[global_allocator]
    static ALLOCATOR: Failing = Failing;

    /// On new threads, which have no scratch yet.
    fn product<T: Element + From<f32>>(ops: [Op; 2], sizes: [c_int; 3], grants: usize) -> Vec<T> {
        let [m, n, k] = sizes;
        let whole = |len: c_int| Vec::from_iter((0..len).map(|i| T::from((i % 7 - 3) as f32)));
        let (a, b, mut c) = (whole(m * k), whole(k * n), whole(m * n));
        let matrix = |op, values: &[T], [rows, columns]: [c_int; 2]| Matrix {
            op: Some(op),
            first: values.as_ptr(),
            step: if op == Op::Plain { rows } else { columns },
        };
        let run = || {
            let (a, b) = (matrix(ops[0], &a, [m, k]), matrix(ops[1], &b, [k, n]));
            let [alpha, beta] = [2.0, 3.0].map(T::from);
            let gemm = Gemm { m, n, k, alpha, a, b, beta, c: c.as_mut_ptr(), ldc: m };
            GRANTS.store(grants, Relaxed);
            let pool = unsnag::Pool::builder().threads(2).build().unwrap();
            // SAFETY: `whole` made three separate matrices of these sizes.
            pool.install(|| unsafe { gemm.run() }).unwrap();
            GRANTS.store(usize::MAX, Relaxed);
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap());
        c
    }

    /// ndarray takes the output for initialised once the routine returns.
    #[test]
    fn product_is_whole_under_a_cancelled_token() {
        let (token, mut c) = (unsnag::CancelToken::new(), 0.0f32);
        let of = |first: *const f32| Strided { first, strides: [1, 1], is_conjugate: false };
        let (a, b) = (of(&2.0), of(&3.0));
        let product = Product { sizes: [1; 3], alpha: 1.0, a, b, beta: 0.0, c: of(&raw mut c) };
        // SAFETY: each matrix is a number of its own.
        _ = unsnag::with_cancel(&token, || (token.cancel(), unsafe { product.run() }));
        assert_eq!(c, 6.0);
    }

    #[test]
    fn product_is_right_however_soon_memory_runs_out() {
        fn check<T: Element + From<f32>>() {
            let (plain, turned) = (Op::Plain, Op::ConjugateTranspose);
            for ops in [[plain, plain], [plain, turned], [turned, plain], [turned, turned]] {
                for sizes in [[300, 260, 280], [500, 400, 8], [3, 5, 70_000]] {
                    let wanted = product::<T>(ops, sizes, usize::MAX);
                    let is_right = |grants| product::<T>(ops, sizes, grants) == wanted;
                    assert!((0..4).all(is_right), "{sizes:?}");
                }
            }
        }
        check::<f32>();
        check::<Complex<f32>>();
        assert!(REFUSALS.load(Relaxed) > 0);
    }
}
