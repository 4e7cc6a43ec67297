//! A task as a future, with no runtime.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use unsnag::{Latch, Pool, Task};

use crate::{on, on_pools};

struct Notify(mpsc::Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

fn poll<T>(task: &mut Task<T>) -> (Poll<T>, mpsc::Receiver<()>) {
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Notify(sender)));
    (Pin::new(task).poll(&mut Context::from_waker(&waker)), woken)
}

#[test]
fn polling_never_blocks_and_the_latest_waker_is_woken() {
    on_pools(|pool| {
        let gate = Arc::new(Latch::new(1));
        let theirs = Arc::clone(&gate);
        let mut task = pool.spawn(move || theirs.wait().map(|()| 7));
        let [(first, replaced), (second, woken)] = [poll(&mut task), poll(&mut task)];
        assert_eq!([first, second], [Poll::Pending; 2]);
        gate.count_down();
        assert_eq!(woken.recv(), Ok(()));
        assert!(replaced.recv().is_err());
        assert_eq!(poll(&mut task).0, Poll::Ready(Ok(7)));
    });
}

#[test]
fn dropped_task_still_runs_and_its_result_or_panic_is_dropped() {
    on_pools(|pool| {
        for panics in [false, true] {
            let (gate, (sender, received)) = (Arc::new(Latch::new(1)), mpsc::channel());
            let theirs = Arc::clone(&gate);
            let mut task = pool.spawn(move || {
                theirs.wait().unwrap();
                sender.send("ran").unwrap();
                if panics { std::panic::resume_unwind(Box::new(sender)) } else { sender }
            });
            assert!(poll(&mut task).0.is_pending());
            drop(task);
            gate.count_down();
            assert_eq!(Vec::from_iter(received), ["ran"]);
        }
        assert_eq!(pool.spawn(|| 1).join(), 1);
    });
}

#[test]
fn waker_that_panics_costs_neither_the_result_nor_the_process() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    on(Pool::builder().threads(2), |pool| {
        let (go, waker) = (Arc::new(Latch::new(1)), Waker::from(Arc::new(Panics)));
        let [first, second] = [Arc::clone(&go), Arc::clone(&go)];
        let (mut kept, mut dropped) =
            (pool.spawn(move || first.wait()), pool.spawn(move || (second.wait(), Bomb)));
        let context = &mut Context::from_waker(&waker);
        assert!(Pin::new(&mut kept).poll(context).is_pending());
        assert!(Pin::new(&mut dropped).poll(context).is_pending());
        drop(dropped);
        go.count_down();
        assert_eq!(kept.join(), Ok(()));
    });
}
