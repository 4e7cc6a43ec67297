//! Executors, some of which break their contract, and what kernels do on them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use unsnag::{CancelToken, Error, Executor, Matmul, Pool, Serial, Tensor};
use unsnag_testkit::Pretender;

fn square() -> Tensor<f32> {
    Tensor::from_fn(&[300, 300], |i| (i % 13) as f32).unwrap()
}

/// β = 1, so that a tile which ran twice or never would show.
fn accumulate(executor: &dyn Executor) -> Result<Tensor<f32>, Error> {
    let (factor, mut out) = (square(), square());
    Matmul::new(&factor, &factor).beta(1.0).run(executor, &mut out).map(|()| out)
}

#[test]
fn executor_cannot_drop_or_repeat_a_tile() {
    let wanted = accumulate(&Serial);
    for (threads, calls) in [(0, 1), (4, 0), (2, 9), (usize::MAX, 2)] {
        assert_eq!(accumulate(&Pretender { threads, calls }), wanted);
    }
}

#[test]
fn small_work_stays_on_the_caller() {
    struct Unused;
    impl Executor for Unused {
        fn parallelism(&self) -> usize {
            64
        }
        fn run(&self, _: usize, _: &(dyn Fn() + Sync)) {
            panic!("it asked for helpers");
        }
    }
    let factor = Tensor::<f32>::zeros(&[32, 32]).unwrap();
    Matmul::new(&factor, &factor).run(&Unused, &mut factor.clone()).unwrap();
}

#[test]
fn cancelled_kernel_returns_an_error() {
    let (pool, token) = (Pool::builder().threads(3).build().unwrap(), CancelToken::new());
    token.cancel();
    assert_eq!(pool.with_cancel(&token, || accumulate(&pool)), Err(Error::Cancelled));
    assert_eq!(accumulate(&pool), accumulate(&Serial));
}

/// The first thread to claim a block is held up until the other has run out of work.
#[test]
fn slow_thread_holds_up_only_what_it_has_claimed() {
    struct OneSlow {
        polls: AtomicUsize,
        ended: AtomicUsize,
    }
    impl Executor for OneSlow {
        fn parallelism(&self) -> usize {
            2
        }
        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            let helper = || (work(), self.ended.fetch_add(1, Relaxed));
            std::thread::scope(|scope| drop([scope.spawn(helper), scope.spawn(helper)]));
        }
        fn is_cancelled(&self) -> bool {
            if self.polls.fetch_add(1, Relaxed) == 0 {
                while self.ended.load(Relaxed) == 0 {
                    std::thread::yield_now();
                }
                let before = self.polls.load(Relaxed);
                assert!(before > 2, "the other thread took the rest, in several claims");
            }
            false
        }
    }
    let executor = OneSlow { polls: 0.into(), ended: 0.into() };
    assert_eq!(accumulate(&executor), accumulate(&Serial));
}

#[test]
fn swallowed_panic_does_not_pass_for_a_result() {
    struct Swallower(AtomicUsize);
    impl Executor for Swallower {
        fn parallelism(&self) -> usize {
            2
        }
        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
        }
        fn is_cancelled(&self) -> bool {
            assert!(self.0.fetch_add(1, Relaxed) > 0, "the first block is lost");
            false
        }
    }
    assert_eq!(accumulate(&Swallower(0.into())), Err(Error::Cancelled));
}

#[test]
fn loop_on_any_executor_visits_each_index_once_and_stops_at_an_error() {
    for (threads, calls) in [(0, 1), (4, 0), (2, 9), (usize::MAX, 2)] {
        let (executor, visits) =
            (Pretender { threads, calls }, [const { AtomicUsize::new(0) }; 50]);
        let visit = |index: usize| Ok(_ = visits[index].fetch_add(1, Relaxed));
        assert_eq!(unsnag::for_each_on(&executor, 4, visits.len(), visit), Ok(()));
        assert_eq!(visits.map(AtomicUsize::into_inner), [1; 50]);

        let refusal = Err(Error::Shape("the tenth".into()));
        let fail = |index| if index == 9 { refusal.clone() } else { Ok(()) };
        assert_eq!(unsnag::for_each_on(&executor, 4, usize::MAX, fail), refusal);
    }
}
