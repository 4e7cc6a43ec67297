//! A list that only grows, so that it can be walked and extended without a lock.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::sync::AtomicPtr;

pub struct List<T> {
    head: AtomicPtr<Node<T>>,
    owns: PhantomData<T>,
}

pub struct Node<T> {
    value: T,
    pub index: usize,
    rest: List<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { head: AtomicPtr::default(), owns: PhantomData }
    }
}

impl<T> List<T> {
    fn first(&self) -> Option<&Node<T>> {
        // SAFETY: a linked node is freed only when the list is dropped. The load pairs with the
        // exchange in `push_from`.
        unsafe { self.head.load(Acquire).as_ref() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node<T>> {
        let mut rest = self;
        std::iter::from_fn(move || {
            let node = rest.first()?;
            rest = &node.rest;
            Some(node)
        })
    }

    /// Every node once, beginning at `start` and wrapping round.
    pub fn cycle<'a>(&'a self, start: Option<&'a Node<T>>) -> impl Iterator<Item = &'a Node<T>> {
        let (mut next, mut end) = (start, None);
        std::iter::from_fn(move || {
            if next.is_none() && end.is_none() {
                (next, end) = (self.first(), Some(start.map_or(usize::MAX, |node| node.index)));
            }
            let node = next.filter(|node| Some(node.index) != end)?;
            next = node.next();
            Some(node)
        })
    }

    /// Unlinks the first node, and with it the rest.
    fn take(&mut self) -> Option<Box<Node<T>>> {
        // Pairs with the exchange in `push_from`.
        let head = self.head.swap(ptr::null_mut(), Acquire);
        // SAFETY: the node came from `Box::into_raw`, and `&mut self` shows that none is borrowed.
        (!head.is_null()).then(|| unsafe { Box::from_raw(head) })
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        let mut next = self.take();
        std::iter::from_fn(move || {
            let mut node = next.take()?;
            next = node.rest.take();
            Some(node.value)
        })
    }
}

impl<T: Send + Sync> List<T> {
    pub fn push(&self, value: T) {
        self.push_from(0, value);
    }

    /// The first node past `after` that `try_claim` wins, or else a new last node.
    pub fn claim_or_push<'a>(
        &'a self,
        after: Option<&'a Node<T>>,
        try_claim: impl Fn(&T) -> bool,
        new: impl FnOnce() -> T,
    ) -> &'a Node<T> {
        let (rest, index) = after.map_or((self, 0), |node| (&node.rest, node.index + 1));
        rest.iter().find(|node| try_claim(node)).unwrap_or_else(|| rest.push_from(index, new()))
    }

    fn push_from(&self, index: usize, value: T) -> &Node<T> {
        let node = Box::into_raw(Box::new(Node { value, index, rest: Self::default() }));
        let mut rest = self;
        loop {
            let next = rest.first().or_else(|| {
                // Pairs with the loads in `first` and `take`, and with a push that got here first.
                let taken = rest.head.compare_exchange(ptr::null_mut(), node, AcqRel, Acquire);
                // SAFETY: the exchange failed on a linked node, which lives as long as the list.
                taken.err().map(|other| unsafe { &*other })
            });
            match next {
                // SAFETY: the node is now linked, and lives as long as the list.
                None => return unsafe { &*node },
                Some(other) => {
                    // SAFETY: the node is not linked yet, so it is still ours alone.
                    unsafe { (*node).index = other.index + 1 };
                    rest = &other.rest;
                }
            }
        }
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        // One at a time, or a long list would overflow the stack.
        self.drain().for_each(drop);
    }
}

impl<T> Node<T> {
    pub fn next(&self) -> Option<&Self> {
        self.rest.first()
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
