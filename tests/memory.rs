//! What kernels allocate. Each test counts on its own thread, which starts with no scratch.

use std::alloc::{GlobalAlloc, Layout as Request, System};
use std::cell::Cell;

use unsnag::{Conv, Einsum, Matmul, PackedFilter, Padding, Serial, Tensor, View};

#[derive(Clone, Copy, Default)]
struct Usage {
    held: isize,
    peak: isize,
    largest: usize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { held: 0, peak: 0, largest: 0 }) };
    static LARGEST_GRANTED: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// A tensor of 2 MiB or more asks for that much again, to start on a huge page. Those addresses are never touched.
fn usable(request: Request) -> isize {
    const HUGE_PAGE: usize = 2 << 20;
    (request.size() - if request.size() >= 2 * HUGE_PAGE { HUGE_PAGE } else { 0 }) as isize
}

struct Counting;

// SAFETY: every block comes from `System` and goes back to it. A refusal is null, as the trait allows.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, request: Request) -> *mut u8 {
        if request.size() > LARGEST_GRANTED.get() {
            return std::ptr::null_mut();
        }
        let Usage { held, peak, largest } = USAGE.get();
        let held = held + usable(request);
        USAGE.set(Usage { held, peak: peak.max(held), largest: largest.max(request.size()) });
        // SAFETY: the caller of `alloc` promises a size above 0.
        unsafe { System.alloc(request) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, request: Request) {
        USAGE.set(Usage { held: USAGE.get().held - usable(request), ..USAGE.get() });
        // SAFETY: the caller promises a block from our `alloc`, and so from `System`, with this layout.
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

/// A new thread has kept no scratch from earlier calls.
fn on_new_thread<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| scope.spawn(body).join().unwrap())
}

/// What the plan said that it would hold, and what its first and second runs took.
fn run_twice(spec: &str, shapes: &[&[usize]]) -> (usize, [Usage; 2]) {
    let tensors: Vec<_> = shapes.iter().map(|shape| Tensor::<f32>::zeros(shape).unwrap()).collect();
    let operands: Vec<_> = tensors.iter().map(Tensor::view).collect();
    let plan = Einsum::plan(spec, &operands).unwrap();
    let mut out = Tensor::zeros(plan.output_shape()).unwrap();
    let runs = || [(); 2].map(|()| usage(|| plan.run(&Serial, &operands, &mut out).unwrap()));
    (plan.peak_bytes(1), on_new_thread(runs))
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
    for (spec, shapes) in cases {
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
fn convolution_keeps_to_its_scratch_and_a_packed_filter_to_its_bytes() {
    const CHANNELS: usize = 16;
    let windows: [&[usize]; 7] = [&[3], &[63], &[255], &[3, 3], &[7, 7], &[16, 16], &[3, 3, 3]];
    let settings = [1, CHANNELS].map(|n| [(n, Padding::SameUpper), (n, Padding::Valid)]);
    for taps in windows {
        let channels_last = Vec::from_iter([0, taps.len() + 1].into_iter().chain(1..=taps.len()));
        let zeros = |shape: &[usize]| {
            Tensor::<f32>::zeros(&[&shape[..1], &shape[2..], &shape[1..2]].concat()).unwrap()
        };
        let shape = [2, CHANNELS].into_iter().chain(taps.iter().map(|taps| taps + 2));
        let image = zeros(&Vec::from_iter(shape));
        let image = image.view().permute(&channels_last).unwrap();
        for &(groups, padding) in settings.as_flattened() {
            let filter = Tensor::zeros(&[&[CHANNELS, CHANNELS / groups], taps].concat()).unwrap();
            let case = format!("{taps:?}, {groups} groups, {padding:?}");
            let beyond_scratch = |conv: Conv<'_, f32>| {
                let conv = conv.groups(groups).padding(padding);
                let mut out = zeros(&conv.output_shape().unwrap());
                let out = out.view_mut().permute(&channels_last).unwrap();
                let scratch = conv.scratch(out.layout()).unwrap().bytes();
                let run = || usage(|| conv.run(&Serial, out).unwrap());
                let used = on_new_thread(run);
                (used.peak as usize).saturating_sub(scratch)
            };
            let forward = Conv::new(&image, &filter).groups(groups).padding(padding);
            let slopes = Tensor::zeros(&forward.output_shape().unwrap()).unwrap();
            let gradient = Conv::filter_gradient(&image, &slopes, taps);
            for conv in [forward, Conv::transposed(&image, &filter), gradient] {
                let extra = beyond_scratch(conv);
                assert!(extra <= BOOKKEEPING, "{case}: {extra}");
            }

            let packed = PackedFilter::new(&filter, groups).unwrap();
            let extra = beyond_scratch(Conv::with_packed(&image, &packed));
            let planned = PackedFilter::<f32>::bytes_for(filter.shape(), groups).unwrap();
            let unused = planned - size_of_val(filter.as_slice());
            assert!(extra <= unused + BOOKKEEPING, "{case}: {extra}");
            let held = usage(|| drop(packed)).held.unsigned_abs();
            assert!(held <= planned, "{case}: {held} for {planned}");
        }
    }
}

#[test]
fn matmul_keeps_to_one_scratch_wherever_its_factor_starts() {
    // B's rows collide in the cache, and C goes through a stage.
    let [m, n, k] = [24, 4128, 1000];
    let (a, mut out) = (Tensor::<f64>::zeros(&[m, k]).unwrap(), Tensor::zeros(&[m, n]).unwrap());
    let buffer = vec![0.0; k * n + 8];
    let product = |start: usize| {
        Matmul::new(&a, View::new(&buffer[start..][..k * n], &[k, n]).unwrap()).beta(1.0)
    };
    let planned = product(0).scratch(out.layout()).unwrap().bytes();
    for start in 0..8 {
        let run = || usage(|| product(start).run(&Serial, &mut out).unwrap());
        let used = on_new_thread(run).peak as usize;
        assert!(used <= planned + BOOKKEEPING, "from {start}: {used} for {planned}");
    }
}

#[test]
fn small_product_allocates_nothing() {
    let (a, mut out) =
        (Tensor::<f32>::zeros(&[24, 24]).unwrap(), Tensor::zeros(&[24, 24]).unwrap());
    assert_eq!(usage(|| Matmul::new(&a, a.view().t()).run(&Serial, &mut out).unwrap()).largest, 0);
}

#[test]
fn einsum_with_a_limit_leaves_no_scratch_with_the_threads_that_run_it() {
    let square = Tensor::<f32>::zeros(&[500, 500]).unwrap();
    let operands = [square.view(), square.view()];
    let builder = Einsum::builder("ij,jk".parse().unwrap()).memory_limit(64 << 20);
    let (plan, mut out) = (builder.plan(&operands).unwrap(), square.clone());
    plan.run(&Serial, &operands, &mut out).unwrap();
    let run = || usage(|| plan.run(&Serial, &operands, &mut out).unwrap());
    let used = on_new_thread(run);
    assert!(used.held < 1000, "{} bytes are kept", used.held);
}

#[test]
fn helper_that_gets_no_scratch_leaves_no_sum_half_added() {
    struct Starved;
    impl unsnag::Executor for Starved {
        fn parallelism(&self) -> usize {
            2
        }
        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            std::thread::scope(|scope| _ = scope.spawn(|| (LARGEST_GRANTED.set(16 << 10), work())));
        }
    }
    // With the batch as its fastest axis, the output goes through a stage.
    let ones = Tensor::from_fn(&[64, 64, 48], |_| 1.0f32).unwrap();
    let (batch, mut out) = (ones.view().permute(&[2, 0, 1]).unwrap(), ones.clone());
    let target = out.view_mut().permute(&[2, 0, 1]).unwrap();
    Matmul::new(&batch, &batch).beta(1.0).run(&Starved, target).unwrap();
    assert!(out.as_slice().iter().all(|&sum| sum == 65.0));
}
