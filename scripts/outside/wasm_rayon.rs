//! A rayon program for WebAssembly, where no thread can start, for `test-targets`.

use std::sync::mpsc;

use rayon::prelude::*;

/// Traps unless every result is right.
#[unsafe(no_mangle)]
pub extern "C" fn check(threads: usize) {
    assert_eq!((0..101).into_par_iter().sum::<u32>(), 5050);
    assert_eq!(rayon::broadcast(|worker| worker.index()), [0]);
    assert!(rayon::ThreadPoolBuilder::new().num_threads(threads).build().is_err());

    let (sender, receiver) = mpsc::channel();
    rayon::spawn(move || sender.send(7).unwrap());
    assert_eq!(rayon::yield_now(), Some(rayon::Yield::Executed));
    assert_eq!(receiver.try_recv(), Ok(7));
}
