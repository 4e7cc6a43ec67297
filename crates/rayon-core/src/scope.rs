//! Tasks that borrow, in either order.

use std::ptr;

use unsnag_pool::fixed::{self, On, Order};

use crate::BroadcastContext;

macro_rules! scope_type {
    ($(#[$doc:meta])* $Scope:ident, $order:ident, $spawn:ident, $scope:ident, $in_place:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        #[repr(transparent)]
        pub struct $Scope<'scope>(fixed::Scope<'scope>);

        // SAFETY: no program can own one, since it is only ever lent. rayon's has this impl.
        unsafe impl Send for $Scope<'_> {}

        impl<'scope> $Scope<'scope> {
            pub(crate) fn wrap<'a>(scope: &'a fixed::Scope<'scope>) -> &'a Self {
                // SAFETY: `Self` is a transparent wrapper of that type.
                unsafe { &*ptr::from_ref(scope).cast() }
            }

            /// Queues `body`, which gets the scope so that it can spawn more.
            #[track_caller]
            pub fn $spawn<BODY>(&self, body: BODY)
            where
                BODY: FnOnce(&$Scope<'scope>) + Send + 'scope,
            {
                self.0.spawn(Order::$order, move |scope| body(Self::wrap(scope)));
            }

            /// Queues `body` once for every worker.
            #[track_caller]
            pub fn spawn_broadcast<BODY>(&self, body: BODY)
            where
                BODY: Fn(&$Scope<'scope>, BroadcastContext<'_>) + Send + Sync + 'scope,
            {
                let threads = self.0.threads();
                self.0.spawn_broadcast(move |scope, index| {
                    body(Self::wrap(scope), BroadcastContext::new(index, threads))
                });
            }
        }

        #[doc = concat!("Runs `op` on a worker with a [`", stringify!($Scope), "`], and returns when all its tasks have ended.")]
        ///
        /// # Panics
        /// If `op` or a task does, once all have ended.
        #[track_caller]
        pub fn $scope<'scope, OP, R>(op: OP) -> R
        where
            OP: FnOnce(&$Scope<'scope>) -> R + Send,
            R: Send,
        {
            On::Current.scope(|scope| op($Scope::wrap(scope)))
        }

        #[doc = concat!("[`", stringify!($scope), "()`], but `op` runs on this thread. Only workers run the tasks.")]
        #[track_caller]
        pub fn $in_place<'scope, OP, R>(op: OP) -> R
        where
            OP: FnOnce(&$Scope<'scope>) -> R,
        {
            On::Current.scope_in_place(|scope| op($Scope::wrap(scope)))
        }
    };
}

scope_type! {
    /// Spawns tasks that may borrow whatever outlives `'scope`. A worker runs those that it has spawned
    /// from the newest to the oldest, and others steal the oldest.
    Scope, Lifo, spawn, scope, in_place_scope
}

scope_type! {
    /// A [`Scope`] in which a worker runs the tasks that it has spawned from the oldest to the newest.
    ScopeFifo, Fifo, spawn_fifo, scope_fifo, in_place_scope_fifo
}
