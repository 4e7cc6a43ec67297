//! `src/pool/sync/`, with a chance of a fault before every atomic, deque operation and wake-up.

use std::ops::Deref;
use std::sync::{Arc, atomic};
use std::task::{Wake, Waker};

use crate::fault::{LOSES_WAKES, Step, step};
use crate::shipped::sync as real_sync;
pub use crate::shipped::sync::*;

/// Takes a step each time that it is used.
#[derive(Debug, Default)]
pub struct Stepping<T, const IS_DEQUE: bool = false>(T);

impl<T, const IS_DEQUE: bool> Deref for Stepping<T, IS_DEQUE> {
    type Target = T;

    fn deref(&self) -> &T {
        step(if IS_DEQUE { Step::Deque } else { Step::Other });
        &self.0
    }
}

macro_rules! atomics {
    ($($name:ident: $value:ty),*) => {$(
        pub type $name = Stepping<atomic::$name>;

        impl $name {
            pub fn new(value: $value) -> Self {
                Stepping(atomic::$name::new(value))
            }
        }
    )*};
}
atomics!(AtomicBool: bool, AtomicU64: u64, AtomicUsize: usize);

pub type AtomicPtr<T> = Stepping<atomic::AtomicPtr<T>>;
pub type Worker<T> = Stepping<real_sync::Worker<T>, true>;
pub type Stealer<T> = Stepping<real_sync::Stealer<T>, true>;

impl<T> Worker<T> {
    pub fn new_lifo() -> Self {
        Self(real_sync::Worker::new_lifo())
    }

    pub fn stealer(&self) -> Stealer<T> {
        Stepping(self.0.stealer())
    }
}

/// One poll, so that a worker reaches its sleep in a few steps.
pub fn spin_until(_: std::time::Duration, mut ready: impl FnMut() -> bool) -> bool {
    ready()
}

pub fn spawn(
    name: String,
    stack: usize,
    main: impl FnOnce(Thread) + Send + 'static,
) -> std::io::Result<()> {
    step(Step::Wake);
    let loses_wakes = LOSES_WAKES.get();
    real_sync::spawn(name, stack, move |thread| {
        LOSES_WAKES.set(loses_wakes);
        main(thread);
    })
}

pub fn current_waker() -> Waker {
    struct Faulty(Waker);
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            step(Step::Wake);
            if !LOSES_WAKES.get() {
                self.0.wake_by_ref();
            }
        }
    }
    Arc::new(Faulty(real_sync::current_waker())).into()
}
