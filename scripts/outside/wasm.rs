//! A library for WebAssembly, where no thread can start and no clock read, for `test-targets`.

use unsnag::{Matmul, Pool, Tensor};

/// Traps unless every result is right.
#[unsafe(no_mangle)]
pub extern "C" fn check(threads: usize) {
    let pool = Pool::builder().threads(threads).build().unwrap();
    let ones = Tensor::from_fn(&[200, 200], |_| 1.0f32).unwrap();
    let mut square = Tensor::zeros(&[200, 200]).unwrap();
    Matmul::new(&ones, &ones).run(&pool, &mut square).unwrap();
    assert!(square.as_slice().iter().all(|&sum| sum == 200.0));

    let trace = || unsnag::einsum("ij,jk,ki", &[ones.view(), ones.view(), ones.view()]).unwrap();
    let (trace, sum) = pool.join(trace, || unsnag::map_reduce(0..101, |i| i, |a, b| a + b));
    assert_eq!((trace.as_slice(), sum), (&[8e6][..], Some(5050)));

    let image = ones.view().reshape(&[1, 4, 100, 100]).unwrap();
    let filter = Tensor::from_fn(&[2, 4, 3, 3], |_| 1.0).unwrap();
    assert!(
        unsnag::conv(image, &filter, unsnag::Padding::Valid)
            .unwrap()
            .as_slice()
            .iter()
            .all(|&sum| sum == 36.0)
    );
    // More multiplications than a word can count here.
    let (large, mut out) = (Tensor::from_fn(&[1700, 1700], |_| 1.0f32).unwrap(), Tensor::zeros(&[1700, 1700]).unwrap());
    Matmul::new(&large, &large).run(&pool, &mut out).unwrap();
    assert!(out.as_slice().iter().all(|&sum| sum == 1700.0));
    assert_eq!(pool.spawn(|| 7).join(), 7);
}
