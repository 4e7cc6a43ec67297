//! The column-major routine that all eight symbols come to.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use unsnag::{CurrentPool, Element, Error, Layout, Matmul, View, ViewMut};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Plain,
    Transpose,
    ConjugateTranspose,
}

impl Op {
    pub fn from_letter(letter: u8) -> Option<Self> {
        match letter.to_ascii_uppercase() {
            b'N' => Some(Self::Plain),
            b'T' => Some(Self::Transpose),
            b'C' => Some(Self::ConjugateTranspose),
            _ => None,
        }
    }

    pub fn from_cblas(code: c_int) -> Option<Self> {
        match code {
            111 => Some(Self::Plain),
            112 => Some(Self::Transpose),
            113 => Some(Self::ConjugateTranspose),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Matrix<T> {
    /// None if the argument was not one.
    pub op: Option<Op>,
    pub first: *const T,
    /// Between the stored columns.
    pub step: c_int,
}

impl<T: Element> Matrix<T> {
    /// Whether the stored columns are far enough apart, if `op` of it has this shape.
    fn fits(&self, rows: c_int, columns: c_int) -> bool {
        self.step >= 1.max(if self.op == Some(Op::Plain) { rows } else { columns })
    }

    /// # Safety
    /// `op` of the matrix must have this shape, and its elements be readable and unchanged during `'a`.
    unsafe fn view<'a>(&self, shape: [usize; 2]) -> Result<View<'a, T>, Error> {
        let step = self.step as isize;
        let strides = if self.op == Some(Op::Plain) { [1, step] } else { [step, 1] };
        // SAFETY: the caller promises readable elements of this shape, which nothing changes.
        Ok(unsafe { View::from_raw_parts(self.first, Layout::strided(&shape, &strides)?) })
    }
}

#[derive(Clone, Copy)]
pub struct Gemm<T> {
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    pub alpha: T,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub beta: T,
    pub c: *mut T,
    pub ldc: c_int,
}

impl<T: Element> Gemm<T> {
    /// The product that has, in column-major order, the memory of this one in row-major order.
    pub fn transposed(self) -> Self {
        Self { m: self.n, n: self.m, a: self.b, b: self.a, ..self }
    }

    /// Fails with the position of the first bad argument, as the reference counts them.
    ///
    /// # Safety
    /// The matrices must be as large as the arguments say, and C apart from the others.
    pub unsafe fn run(self) -> Result<(), c_int> {
        let Self { m, n, k, alpha, a, b, beta, ldc, .. } = self;
        let checks = [
            (1, a.op.is_some()),
            (2, b.op.is_some()),
            (3, m >= 0),
            (4, n >= 0),
            (5, k >= 0),
            (8, a.fits(m, k)),
            (10, b.fits(k, n)),
            (13, ldc >= m.max(1)),
        ];
        if let Some(&(position, _)) = checks.iter().find(|(_, holds)| !holds) {
            return Err(position);
        }
        if m == 0 || n == 0 || (alpha == T::ZERO || k == 0) && beta == T::ONE {
            return Ok(());
        }
        // SAFETY: the caller promises the matrices, and the checks above have passed.
        let cause = match catch_unwind(AssertUnwindSafe(|| unsafe { self.compute() })) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "an internal error".into(),
        };
        // BLAS has no way to return an error.
        crate::warn(format_args!("gemm failed, and C is not valid: {cause}"));
        Ok(())
    }

    /// # Safety
    /// As for `run`, whose checks must have passed.
    unsafe fn compute(self) -> Result<(), Error> {
        // With α = 0 the factors need not exist, so they are viewed as empty.
        let k = if self.alpha == T::ZERO { 0 } else { self.k };
        let [m, n, k] = [self.m, self.n, k].map(|len| len as usize);
        let layout = Layout::strided(&[m, n], &[1, self.ldc as isize])?;
        // SAFETY: the caller promises matrices of these sizes, and that C overlaps neither factor.
        // With β = 0, C is not read.
        let (a, b, c) = unsafe {
            (self.a.view([m, k])?, self.b.view([k, n])?, ViewMut::from_raw_parts(self.c, layout)?)
        };
        self.multiply(a, b, self.beta, c)
    }

    /// BLAS cannot refuse. So where memory for scratch runs out, it halves the product, down to
    /// pieces whose scratch is on the stack.
    fn multiply(
        &self,
        a: View<'_, T>,
        b: View<'_, T>,
        beta: T,
        mut c: ViewMut<'_, T>,
    ) -> Result<(), Error> {
        let mut product = Matmul::new(&a, &b).alpha(self.alpha).beta(beta);
        if self.a.op == Some(Op::ConjugateTranspose) {
            product = product.conjugate_a();
        }
        if self.b.op == Some(Op::ConjugateTranspose) {
            product = product.conjugate_b();
        }
        let ([m, n], k) = ([c.shape()[0], c.shape()[1]], a.shape()[1]);
        match product.run(&CurrentPool, &mut c) {
            Err(Error::OutOfMemory { .. }) if m.max(n).max(k) > 1 => {}
            outcome => return outcome,
        }
        if k > m.max(n) {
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
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use unsnag::{Complex, Isa};

    use super::*;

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
        assert!(REFUSALS.load(Relaxed) > 0 || Isa::current() == Isa::Portable);
    }
}
