//! Kernels take their caller's cancel tokens to every thread, and leave its floating-point modes behind.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use unsnag::{
    CancelToken, Conv, Einsum, EinsumSpec, Error, Executor, Layout, Matmul, Serial, Tensor,
};

/// Does all the work on a new thread, after `prepare` has run there.
struct Elsewhere<F>(F);

impl<F: Fn() + Sync> Executor for Elsewhere<F> {
    fn parallelism(&self) -> usize {
        2
    }

    fn run(&self, _helpers: usize, work: &(dyn Fn() + Sync)) {
        assert!(!unsnag::is_cancelled(), "an unrelated job could run here");
        std::thread::scope(|scope| _ = scope.spawn(|| (self.0(), work())));
    }
}

/// A product, a convolution and an einsum of numbers so small that their products are subnormal.
fn kernels(executor: &dyn Executor, inputs: &[Tensor<f32>; 2]) -> [Result<Tensor<f32>, Error>; 3] {
    let [matrix, image] = inputs;
    let into = |shape: &[usize], run: &dyn Fn(&mut Tensor<f32>) -> Result<(), Error>| {
        let mut out = Tensor::zeros(shape)?;
        run(&mut out).map(|()| out)
    };
    let filter = image.view().slice(2, 0..3).and_then(|it| it.slice(3, 0..3)).unwrap();
    let operands = [matrix.view(), matrix.view().t()];
    [
        into(&[300, 300], &|out| Matmul::new(matrix, matrix).run(executor, out)),
        into(&[16, 16, 38, 38], &|out| Conv::new(image, &filter).run(executor, out)),
        into(&[300, 300], &|out| Einsum::plan("ij,jk", &operands)?.run(executor, &operands, out)),
    ]
}

fn inputs(size: f32) -> [Tensor<f32>; 2] {
    let wave = |i| if i % 50 == 0 { size * (i as f32).sin() } else { 0.0 };
    [&[300, 300][..], &[16, 16, 40, 40]].map(|shape| Tensor::from_fn(shape, wave).unwrap())
}

#[test]
fn token_stops_kernels_on_a_hosts_threads() {
    let (inputs, helped) = (inputs(1.0), AtomicUsize::new(0));
    for kernel in 0..3 {
        let token = CancelToken::new();
        helped.store(0, Relaxed);
        // Only a helper can see this cancel in time.
        let host =
            Elsewhere(|| _ = (helped.fetch_add(1, Relaxed) == kernel).then(|| token.cancel()));
        let outcomes = unsnag::with_cancel(&token, || kernels(&host, &inputs));
        assert!(outcomes[..kernel].iter().all(Result::is_ok));
        assert!(outcomes[kernel..].iter().all(|outcome| *outcome == Err(Error::Cancelled)));
        assert!(
            unsnag::with_cancel(&token, || kernels(&Serial, &inputs)).iter().all(Result::is_err)
        );
    }
}

#[test]
fn token_stops_the_search_for_an_order() {
    // A ring with chords, whose best order takes the search its full time.
    let edges = |node: usize| [node, (node + 1) % 300, 300 + node % 150];
    let letter = |label: usize| char::from_u32(0x4e00 + label as u32).unwrap();
    let terms: Vec<String> =
        (0..300).map(|node| edges(node).map(letter).iter().collect()).collect();
    let spec: EinsumSpec = format!("{}->", terms.join(",")).parse().unwrap();
    let layouts = vec![Layout::row_major(&[40; 3]).unwrap(); 300];
    let token = CancelToken::new();
    let outcome = std::thread::scope(|scope| {
        unsnag::with_cancel(&token, || {
            scope.spawn(|| token.cancel());
            loop {
                if let Err(error) = Einsum::<f32>::builder(spec.clone()).plan(&layouts) {
                    break error;
                }
            }
        })
    });
    assert_eq!(outcome, Error::Cancelled);
}

/// Sets MXCSR, and gives the modes that it had.
#[cfg(target_arch = "x86_64")]
fn swap_modes(new: u32) -> u32 {
    let mut old = 0_u32;
    // SAFETY: nothing but the kernels computes until the old modes are back, or the thread ends.
    unsafe {
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new)
    };
    old & 0xffc0
}

#[cfg(target_arch = "x86_64")]
#[test]
fn subnormal_alpha_and_beta_count_although_the_caller_flushes_them() {
    use unsnag::{Complex, Contract};

    let tiny = f32::from_bits(1 << 20);
    let filled = |shape: &[usize], value: f32| Tensor::from_fn(shape, |_| value).unwrap();
    let (left, right) = (filled(&[64, 8], 1e18), filled(&[8, 32, 32], 1e18));
    let staged = Contract::new(&left, "ik".chars(), &right, "kjl".chars(), "ilj".chars()).unwrap();
    let ones = Tensor::from_fn(&[8, 8192], |_| Complex::new(1.0, 0.0)).unwrap();
    let split = Matmul::new(&ones, ones.view().t()).alpha(Complex::new(3.0, tiny));
    let [plain, flushing] = [0x1f80, 0x9fc0].map(|modes| {
        let (mut real, mut complex) =
            (filled(&[64, 32, 32], 1e38), Tensor::zeros(&[8, 8]).unwrap());
        let own = swap_modes(modes);
        staged.clone().alpha(tiny).beta(tiny).run(&Serial, &mut real).unwrap();
        split.run(&Serial, &mut complex).unwrap();
        swap_modes(own);
        (real, complex)
    });
    assert!((plain.0.as_slice()[0] - tiny * 1.08e38).abs() < 1e-6);
    assert_eq!(plain.1.as_slice()[0].re, 24576.0);
    assert_eq!(plain, flushing);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn modes_of_the_caller_and_its_helpers_change_no_bit_and_are_given_back() {
    const DEFAULT: u32 = 0x1f80;
    let (flushing, upward) = (DEFAULT | 0x8040, DEFAULT | 0x4000);

    let inputs = inputs(1e-20);
    let wanted = kernels(&Serial, &inputs);
    assert!(wanted.iter().flatten().all(|out| out.as_slice().iter().any(|it| it.is_subnormal())));
    for modes in [flushing, upward] {
        for executor in [&Serial as &dyn Executor, &Elsewhere(|| _ = swap_modes(modes))] {
            swap_modes(modes);
            let got = kernels(executor, &inputs);
            assert_eq!(swap_modes(DEFAULT), modes);
            assert!(got == wanted, "with modes {modes:#x}");
        }
    }
}
