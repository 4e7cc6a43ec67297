//! Sizes at and past the limits, under a cap on memory and a deadline.

use std::alloc::{GlobalAlloc, Layout as Request, System};
use std::cell::Cell;

use unsnag::{Complex, Contract, Conv, CurrentPool, Einsum, EinsumSpec, Error, Isa};
use unsnag::{Layout, Matmul, PackedFilter, PackedMatrix, Padding, Serial, Tensor, View};
use unsnag_testkit::deadline;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Capped;

// SAFETY: every block comes from `System` and goes back to it. A refusal is null, as the trait allows.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, request: Request) -> *mut u8 {
        match request.size() <= LARGEST.get() {
            // SAFETY: the caller of `alloc` promises a size above 0.
            true => unsafe { System.alloc(request) },
            false => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, request: Request) {
        // SAFETY: the caller promises a block from our `alloc`, and so from `System`, with this layout.
        unsafe { System.dealloc(pointer, request) }
    }
}

#[global_allocator]
static ALLOCATOR: Capped = Capped;

/// Runs `body` on a thread that has no scratch yet, and gets no more than `bytes` at a time.
fn capped<R: Send>(bytes: usize, body: impl FnOnce() -> R + Send) -> R {
    let run = || (LARGEST.set(bytes), body(), LARGEST.set(usize::MAX)).1;
    deadline(|| "", || std::thread::scope(|scope| scope.spawn(run).join().unwrap()))
}

/// It may have any size, since it takes no memory.
fn ones(shape: &[usize]) -> View<'static, f32> {
    View::new(&[1.0], &[]).unwrap().broadcast(shape).unwrap()
}

#[track_caller]
fn assert_too_large<T>(limit: &str, attempt: impl FnOnce() -> Result<T, Error> + Send) {
    match capped(16 << 20, || attempt().err()) {
        Some(Error::TooLarge(message)) => assert!(message.contains(limit), "{message}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_limit_is_refused_by_name() {
    let plan = |spec: &str, count| Einsum::<f32>::plan(spec, &vec![ones(&[]); count]);
    let spaces = " ".repeat(9 << 20);
    assert_too_large("64", || Layout::row_major(&[1; 65]));
    assert_too_large("64", || plan(&"a".repeat(100_000), 1));
    assert_too_large("16384", || plan(&",".repeat(16_384), 16_385));
    assert_too_large("8 MiB", || plan(&spaces, 1));
    assert_too_large("16384", || {
        Einsum::<f32>::builder(EinsumSpec::new(std::iter::repeat([0]))).plan(&[ones(&[1])])
    });
    assert_too_large("64", || Contract::new(ones(&[]), 0.., ones(&[]), 0.., 0..));

    let huge = ones(&[1 << 21; 2]);
    let scratch = |product: Matmul<'_, f32>| product.scratch(huge.layout());
    assert_too_large("multiplications", || scratch(Matmul::new(&huge, &huge)));
    assert_too_large("multiplications", || Einsum::<f32>::plan("ij,jk", &[&huge; 2]));
    // Panels pad one column to a vector.
    let terms = isize::MAX as usize / 2;
    assert_too_large("memory", || PackedMatrix::<f32>::bytes_for(&[terms, 1]));
    assert_too_large("memory", || unsnag::PackedFilter::<f32>::bytes_for(&[1, terms, 1], 1));
    assert!(plan(&",".repeat(16_383), 16_384).is_ok());
}

#[test]
fn network_that_no_order_can_save_is_refused() {
    const SITES: usize = 4096;
    let bonds = |site: usize| [site, (site + 1) % SITES, SITES + site, SITES + site * 1237 % SITES];
    let builder = Einsum::<f32>::builder(EinsumSpec::new((0..SITES).map(bonds)));
    assert_too_large("", || builder.plan(&vec![ones(&[2; 4]); SITES]));
}

#[test]
fn refused_memory_is_an_error() {
    let square = &Tensor::from_fn(&[400, 400], |_| 1.0f32).unwrap();
    let image = &square.view().reshape(&[1, 16, 100, 100]).unwrap();
    let (mut out, mut features) = (square.clone(), Tensor::zeros(&[1, 16, 100, 100]).unwrap());
    let same = Conv::new(image, ones(&[16, 16, 3, 3])).padding(Padding::SameUpper);
    let chain = [square.view(), square.view(), square.view()];
    let errors = capped(16 << 10, || {
        [
            Tensor::<f32>::zeros(&[400, 400]).err(),
            ones(&[1 << 40]).to_vec().err(),
            PackedMatrix::new(square).err(),
            PackedFilter::new(image, 1).err(),
            unsnag::matmul(square, square).err(),
            Matmul::new(square, square).run(&Serial, &mut out).err(),
            same.run(&Serial, &mut features).err(),
            Einsum::plan("ij,jk,kl", &chain).unwrap().run(&Serial, &chain, &mut out).err(),
        ]
    });
    assert!(errors.iter().all(|it| matches!(it, Some(Error::OutOfMemory { .. }))), "{errors:?}");
}

/// Its products of extents once wrapped to 0, and it wrote past its scratch.
#[test]
fn transposed_convolution_counts_its_own_outputs() {
    let conv = Conv::transposed(ones(&[1, 1, 1]), ones(&[1, 1, 1 << 58]))
        .padding(Padding::Explicit(&[(0, (1 << 58) - 64)]));
    assert_too_large("multiplications", || conv.run(&Serial, &mut Tensor::zeros(&[1, 1, 64])?));
}

/// With quadratic time it would take an hour.
#[test]
fn long_filters_take_time_and_memory_in_proportion() -> Result<(), Error> {
    const TAPS: usize = 1 << 20;
    let (point, long) = (ones(&[1, 1, 1]), ones(&[1, 1, TAPS]));
    let spread = Conv::transposed(&point, &long).stride(&[TAPS]);
    let gradient = Conv::filter_gradient(&point, &long, &[TAPS])
        .padding(Padding::Explicit(&[(TAPS - 1, TAPS - 1)]));
    for conv in [spread, gradient] {
        let mut out = Tensor::zeros(long.shape())?;
        capped(2 << 20, || conv.run(&Serial, &mut out))?;
        assert!(out.as_slice().iter().all(|&sum| sum == 1.0));
    }
    Ok(())
}

#[test]
fn layouts_that_no_memory_could_hold_can_be_planned_for() -> Result<(), Error> {
    let wide = Layout::strided(&[64, 1000], &[1, isize::MAX / 1000])?;
    let plan = Einsum::<Complex<f64>>::plan(",ij->ij", &[Layout::row_major(&[])?, wide])?;
    assert!(plan.peak_bytes(1) < 8 << 20);
    let empty = |shape: &[usize]| View::<Complex<f32>>::new(&[], shape);
    let (a, b) = (empty(&[1, 0])?, empty(&[0, isize::MAX as usize])?);
    assert_too_large("multiplications", || {
        Matmul::new(a, b).scratch(&Layout::row_major(&[1, isize::MAX as usize])?)
    });
    Ok(())
}

#[test]
fn scratch_allows_for_packing_later() -> Result<(), Error> {
    let (a, b) = (Tensor::<Complex<f32>>::zeros(&[4, 1000])?, Tensor::zeros(&[1000, 1000])?);
    let (before, packed) =
        (Matmul::new(&a, b.view().t()).scratch(a.layout())?, PackedMatrix::new(&b)?);
    assert_eq!(before.max(Matmul::with_packed(&a, &packed).scratch(a.layout())?), before);
    Ok(())
}

#[test]
fn kernels_fit_the_stack_that_the_manual_asks_for() {
    let run = || {
        let (a, b) = (Tensor::<f64>::zeros(&[1600, 8])?, Tensor::zeros(&[8, 1600])?);
        Matmul::new(&a, &b).run(&Serial, Tensor::zeros(&[1600, 1600])?.view_mut().t())?;
        let conv =
            Conv::new(ones(&[1, 8, 40, 40]), ones(&[8, 8, 3, 3])).padding(Padding::SameUpper);
        conv.run(&Serial, &mut Tensor::zeros(&[1, 8, 40, 40])?)
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap().unwrap();
}

#[test]
#[ignore = "it takes 9 GB"]
fn product_with_more_than_two_to_the_31_outputs_is_right() -> Result<(), Error> {
    const SIDE: usize = 46_400;
    const { assert!(SIDE * SIDE > 1 << 31) };
    let [left, right] =
        [[251, 7], [241, 11]].map(|[period, step]| move |i: usize| (i * step % period) as f32);
    let (a, b) = (Tensor::from_fn(&[SIDE, 3], left)?, Tensor::from_fn(&[3, SIDE], right)?);
    let mut out = Tensor::zeros(&[SIDE, SIDE])?;
    for is_transposed in [false, true] {
        let view = if is_transposed { out.view_mut().t() } else { out.view_mut() };
        Matmul::new(&a, &b).run(&CurrentPool, view)?;
        let (a, b) = (a.as_slice(), b.as_slice());
        for (outer, line) in out.as_slice().chunks(SIDE).enumerate() {
            let is_right = |(inner, &sum): (usize, &f32)| {
                let (row, column) = if is_transposed { (inner, outer) } else { (outer, inner) };
                sum == (0..3).map(|term| a[3 * row + term] * b[term * SIDE + column]).sum::<f32>()
            };
            assert!(line.iter().enumerate().all(is_right), "line {outer} on {}", Isa::current());
        }
    }
    Ok(())
}
