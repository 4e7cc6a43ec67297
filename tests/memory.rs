//! What kernels allocate. Each test counts on its own thread, which starts with no scratch.

use std::alloc::{GlobalAlloc, Layout as Request, System};
use std::cell::Cell;

use unsnag::{Einsum, Isa, Matmul, Serial, Tensor};

#[derive(Clone, Copy, Default)]
struct Usage {
    held: isize,
    peak: isize,
    largest: usize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { held: 0, peak: 0, largest: 0 }) };
}

struct Counting;

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, request: Request) -> *mut u8 {
        let Usage { held, peak, largest } = USAGE.get();
        let held = held + request.size() as isize;
        USAGE.set(Usage { held, peak: peak.max(held), largest: largest.max(request.size()) });
        // SAFETY: the caller's promise.
        unsafe { System.alloc(request) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, request: Request) {
        USAGE.set(Usage { held: USAGE.get().held - request.size() as isize, ..USAGE.get() });
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, request) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Lists of axes are allocated when there are many.
const BOOKKEEPING: usize = 4096;

fn usage(body: impl FnOnce()) -> Usage {
    USAGE.take();
    body();
    USAGE.get()
}

/// What the plan said that it would hold, and what its first and second runs took.
fn run_twice(spec: &str, shapes: &[&[usize]]) -> (usize, [Usage; 2]) {
    let tensors: Vec<_> = shapes.iter().map(|shape| Tensor::<f32>::zeros(shape).unwrap()).collect();
    let operands: Vec<_> = tensors.iter().map(Tensor::view).collect();
    let plan = Einsum::plan(spec, &operands).unwrap();
    let mut out = Tensor::zeros(plan.output_shape()).unwrap();
    let runs = || [(); 2].map(|()| usage(|| plan.run(&Serial, &operands, &mut out).unwrap()));
    (plan.peak_bytes(1), std::thread::scope(|scope| scope.spawn(runs).join().unwrap()))
}

/// `matrixmultiply` allocates for itself.
fn is_portable() -> bool {
    Isa::current() == Isa::Portable
}

#[test]
fn plan_keeps_to_its_peak_and_allocates_nothing_when_reused() {
    let cases: [(&str, &[&[usize]]); 5] = [
        ("ij,jk,kl", &[&[300, 400], &[400, 500], &[500, 200]]),
        ("adb,cd->cba", &[&[90, 100, 110], &[24, 100]]),
        ("dac,bcd,be->ae", &[&[90, 50, 100], &[60, 100, 90], &[60, 7]]),
        ("ak,kb,ab->", &[&[20, 50_000], &[50_000, 30], &[20, 30]]),
        ("abc,cba,b->ca", &[&[60, 70, 80], &[80, 70, 60], &[70]]),
    ];
    for (spec, shapes) in cases.into_iter().filter(|_| !is_portable()) {
        let (planned, [first, second]) = run_twice(spec, shapes);
        assert!(
            first.peak as usize <= planned + BOOKKEEPING,
            "{spec}: {} for {planned}",
            first.peak
        );
        assert!(second.largest < BOOKKEEPING, "{spec}: {}", second.largest);
    }
}

#[test]
fn pairwise_contraction_takes_only_block_scratch_at_ten_times_the_size() {
    let peaks = |spec, shapes: &dyn Fn(usize) -> [Vec<usize>; 2]| {
        let peak = |scale| run_twice(spec, &shapes(scale).each_ref().map(Vec::as_slice)).1[0].peak;
        let (usual, larger) = (peak(1), peak(10));
        assert!(
            larger <= usual + BOOKKEEPING as isize && usual < 8 << 20,
            "{spec}: {usual}, then {larger}"
        );
    };
    peaks("adb,cd->cba", &|scale| [vec![192, 64, 256 * scale], vec![24, 64]]);
    peaks("dac,bcd->ba", &|scale| [vec![128 * scale, 160, 160], vec![160, 160, 128 * scale]]);
    peaks("aged,cbfg->fedcba", &|scale| [vec![24, 24, 10, 24], vec![4 * scale, 10, 10, 24]]);
}

#[test]
fn small_product_allocates_nothing() {
    let (a, mut out) =
        (Tensor::<f32>::zeros(&[24, 24]).unwrap(), Tensor::zeros(&[24, 24]).unwrap());
    if !is_portable() {
        assert_eq!(
            usage(|| Matmul::new(&a, a.view().t()).run(&Serial, &mut out).unwrap()).largest,
            0
        );
    }
}
