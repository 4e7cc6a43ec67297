//! Each library, called in its best way on the same memory.

use std::any::TypeId;
use std::ffi::{c_int, c_void};

use anyhow::Context;
use libloading::Library;
use num_complex::{Complex32, Complex64};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::Matrix;
use unsnag::{CurrentPool, Element, Matmul, View, ViewMut};

use crate::race::Contestant;
use crate::shapes::{Shape, Type};

pub trait Number: Element + faer::traits::ComplexField + bytemuck::Pod {
    fn new(re: f64, im: f64) -> Self;
    fn widen(self) -> Complex64;
}

macro_rules! numbers {
    ($($real:ty, $complex:ty;)*) => {$(
        impl Number for $real {
            fn new(re: f64, _: f64) -> Self {
                re as $real
            }
            fn widen(self) -> Complex64 {
                Complex64::new(self.into(), 0.0)
            }
        }
        impl Number for $complex {
            fn new(re: f64, im: f64) -> Self {
                Self::new(re as $real, im as $real)
            }
            fn widen(self) -> Complex64 {
                Complex64::new(self.re.into(), self.im.into())
            }
        }
    )*};
}
numbers!(f32, Complex32; f64, Complex64;);

/// The factors and the output of one shape. Contestants take turns, so one writes at a time.
#[derive(Clone, Copy)]
pub struct Operands<'a, T> {
    pub shape: Shape,
    pub a: &'a [T],
    pub b: &'a [T],
    pub c: *mut T,
}

// SAFETY: one contestant runs at a time.
unsafe impl<T: Sync> Send for Operands<'_, T> {}

pub struct Blas {
    name: String,
    library: Library,
}

impl Blas {
    pub fn load(spec: &str) -> anyhow::Result<Self> {
        let (name, path) = spec.split_once('=').context("--blas takes NAME=PATH")?;
        // SAFETY: the user named a BLAS library.
        Ok(Self { name: name.to_owned(), library: unsafe { Library::new(path) }? })
    }
}

impl<'a, T: Number> Operands<'a, T> {
    /// Ours comes first.
    pub fn contestants(self, libraries: &'a [Blas], threads: usize) -> Vec<Contestant<'a>> {
        let repeat = |name: &str, mut call: Box<dyn FnMut() + 'a>| Contestant {
            name: name.to_owned(),
            run: Box::new(move |calls| (0..calls).for_each(|_| call())),
        };
        // From inside their pool, rayon's users pay for no hand-over.
        let in_rayon = |name: &str, call: fn(Self, usize)| Contestant {
            name: name.to_owned(),
            run: Box::new(move |calls| {
                rayon::scope(move |_| (0..calls).for_each(move |_| call(self, threads)))
            }),
        };
        let mut all = vec![repeat("unsnag", Box::new(move || self.unsnag()))];
        all.extend(libraries.iter().map(|blas| repeat(&blas.name, self.blas(blas))));
        all.extend([in_rayon("faer", Self::faer), in_rayon("gemm", Self::gemm)]);
        if self.shape.element == Type::F32 {
            all.push(in_rayon("rten-gemm", Self::rten));
        }
        all.push(repeat("matrixmultiply", Box::new(move || self.matrixmultiply())));
        all
    }

    fn output(&self) -> &'a mut [T] {
        // SAFETY: it is the whole output, and no other contestant runs.
        unsafe { std::slice::from_raw_parts_mut(self.c, self.shape.m * self.shape.n) }
    }

    fn signed_strides(&self) -> [[isize; 2]; 2] {
        self.shape.strides().map(|strides| strides.map(|stride| stride as isize))
    }

    fn unsnag(self) {
        let (Shape { m, n, k, .. }, [a, b]) = (self.shape, self.signed_strides());
        let a = View::strided(self.a, 0, &[m, k], &a).unwrap();
        let b = View::strided(self.b, 0, &[k, n], &b).unwrap();
        Matmul::new(a, b).run(&CurrentPool, ViewMut::new(self.output(), &[m, n]).unwrap()).unwrap();
    }

    fn blas(self, blas: &'a Blas) -> Box<dyn FnMut() + 'a> {
        match self.shape.element {
            Type::F32 => self.cblas(blas, "cblas_sgemm", 1f32, 0f32),
            Type::F64 => self.cblas(blas, "cblas_dgemm", 1f64, 0f64),
            Type::C32 => self.cblas(blas, "cblas_cgemm", &Complex32::ONE, &Complex32::ZERO),
            Type::C64 => self.cblas(blas, "cblas_zgemm", &Complex64::ONE, &Complex64::ZERO),
        }
    }

    fn cblas<S: Copy + 'a>(
        self,
        blas: &'a Blas,
        symbol: &str,
        one: S,
        zero: S,
    ) -> Box<dyn FnMut() + 'a> {
        const ROW_MAJOR: c_int = 101;
        const NO_TRANSPOSE: c_int = 111;
        #[rustfmt::skip]
        type Gemm<S> = unsafe extern "C" fn(
            c_int, c_int, c_int, c_int, c_int, c_int,
            S, *const c_void, c_int, *const c_void, c_int, S, *mut c_void, c_int,
        );
        // SAFETY: this is the symbol's signature.
        let gemm = unsafe { *blas.library.get::<Gemm<S>>(symbol.as_bytes()).unwrap() };
        let [m, n, k] = [self.shape.m, self.shape.n, self.shape.k].map(|len| len as c_int);
        let [ta, tb] =
            self.shape.transposed.map(|transposed| NO_TRANSPOSE + c_int::from(transposed));
        let [lda, ldb] = self.shape.strides().map(|[row, column]| row.max(column) as c_int);
        let (a, b, c) = (self.a.as_ptr().cast(), self.b.as_ptr().cast(), self.c.cast());
        // SAFETY: the operands have this shape.
        Box::new(move || unsafe {
            gemm(ROW_MAJOR, ta, tb, m, n, k, one, a, lda, b, ldb, zero, c, n)
        })
    }

    fn faer(self, threads: usize) {
        let (Shape { m, n, k, .. }, [a, b]) = (self.shape, self.signed_strides());
        // SAFETY: the operands have this shape.
        let (a, b) = unsafe {
            (
                faer::MatRef::from_raw_parts(self.a.as_ptr(), m, k, a[0], a[1]),
                faer::MatRef::from_raw_parts(self.b.as_ptr(), k, n, b[0], b[1]),
            )
        };
        let c = faer::MatMut::from_row_major_slice_mut(self.output(), m, n);
        let parallel = if threads > 1 { faer::Par::rayon(threads) } else { faer::Par::Seq };
        faer::linalg::matmul::matmul(c, faer::Accum::Replace, a, b, T::ONE, parallel);
    }

    fn gemm(self, threads: usize) {
        let (Shape { m, n, k, .. }, [a, b]) = (self.shape, self.signed_strides());
        let parallel =
            if threads > 1 { gemm::Parallelism::Rayon(threads) } else { gemm::Parallelism::None };
        // SAFETY: the operands have this shape.
        unsafe {
            #[rustfmt::skip]
            gemm::gemm(
                m, n, k, self.c, 1, n as isize, false, self.a.as_ptr(), a[1], a[0],
                self.b.as_ptr(), b[1], b[0], T::ZERO, T::ONE, false, false, false, parallel,
            );
        }
    }

    fn rten(self, _threads: usize) {
        thread_local!(static EXECUTOR: GemmExecutor = GemmExecutor::new());
        assert_eq!(TypeId::of::<T>(), TypeId::of::<f32>());
        let (Shape { m, n, k, .. }, [a, b]) = (self.shape, self.shape.strides());
        let matrix = |data, shape, strides| {
            Matrix::from_slice_with_strides(shape, bytemuck::cast_slice(data), strides).unwrap()
        };
        let (a, b) = (
            GemmInputA::Unpacked(matrix(self.a, [m, k], a)),
            GemmInputB::Unpacked(matrix(self.b, [k, n], b)),
        );
        let c = bytemuck::cast_slice_mut(self.output());
        EXECUTOR.with(|executor| executor.gemm(c, a, b, GemmOptions::default())).unwrap();
    }

    fn matrixmultiply(self) {
        use matrixmultiply::{CGemmOption::Standard, cgemm, dgemm, sgemm, zgemm};
        let (Shape { m, n, k, .. }, [sa, sb]) = (self.shape, self.signed_strides());
        macro_rules! call {
            ($gemm:ident $(, $option:expr)*; $one:expr, $zero:expr) => {
                $gemm(
                    $($option,)* m, k, n, $one, self.a.as_ptr().cast(), sa[0], sa[1],
                    self.b.as_ptr().cast(), sb[0], sb[1], $zero, self.c.cast(), n as isize, 1,
                )
            };
        }
        // SAFETY: the operands have this shape and element type.
        unsafe {
            match self.shape.element {
                Type::F32 => call!(sgemm; 1.0, 0.0),
                Type::F64 => call!(dgemm; 1.0, 0.0),
                Type::C32 => call!(cgemm, Standard, Standard; [1.0, 0.0], [0.0; 2]),
                Type::C64 => call!(zgemm, Standard, Standard; [1.0, 0.0], [0.0; 2]),
            }
        }
    }
}
