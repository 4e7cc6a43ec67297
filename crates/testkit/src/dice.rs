//! Choices, read from bytes. Once those run out, each choice is the first.

use arbitrary::Unstructured;
use xxhash_rust::xxh3::Xxh3;

use crate::Number;
use crate::number::Wide;

/// The source of every choice that a trial makes.
pub struct Dice<'a> {
    bytes: Unstructured<'a>,
    /// The most that the product of the extents still to be drawn may be.
    budget: usize,
    has_fractions: bool,
    /// Of the results so far, if that is wanted.
    pub(crate) fingerprint: Option<Xxh3>,
    /// If present, the elements are `f32`, and some factors hold numbers that fit bf16 or f16.
    pub(crate) narrowing: Option<Narrowing>,
}

/// How such a factor is given to the kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Narrowing {
    Widened,
    Narrow,
}

impl<'a> Dice<'a> {
    /// Operands will hold small whole numbers, so every order of summation gives the exact result.
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut dice = Self {
            bytes: Unstructured::new(bytes),
            budget: 0,
            has_fractions: false,
            fingerprint: None,
            narrowing: None,
        };
        dice.budget = 1 << dice.pick(&[8, 10, 12, 12, 14, 14, 16, 16, 18, 20, 22]);
        dice
    }

    /// Operands will hold numbers from -1 to 1, whose sums round. That shows a loss of precision, and
    /// an order of summation that depends on the threads. The tolerance is for random errors, so a
    /// search among very many cases may find a false alarm: a sum of equal terms that all round up.
    pub(crate) fn use_fractions(&mut self) {
        self.has_fractions = true;
    }

    pub(crate) fn has_fractions(&self) -> bool {
        self.has_fractions
    }

    pub(crate) fn note(&mut self, result: &[u8]) {
        self.fingerprint.iter_mut().for_each(|hash| hash.update(result));
    }

    /// The hash of what `trial` computes, with the choices that come next. It does not use them up.
    pub(crate) fn rehearse(&self, narrowing: Narrowing, trial: impl Fn(&mut Dice<'_>)) -> u64 {
        let bytes = Unstructured::new(self.bytes.peek_bytes(self.bytes.len()).unwrap_or_default());
        let mut own =
            Dice { bytes, fingerprint: Some(Xxh3::new()), narrowing: Some(narrowing), ..*self };
        trial(&mut own);
        own.fingerprint.expect("no trial takes it").digest()
    }

    /// An index into some element types, of which `f32` is the first.
    pub(crate) fn element(&mut self, last: usize) -> usize {
        if self.narrowing.is_some() { 0 } else { self.up_to(last) }
    }

    /// From 0 to `most`.
    pub fn up_to(&mut self, most: usize) -> usize {
        self.bytes.int_in_range(0..=most).unwrap_or(0)
    }

    /// True once in so many times.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.up_to(odds - 1) == odds - 1
    }

    /// One of the choices.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.up_to(choices.len() - 1)]
    }

    /// The numbers below `len`, in any order.
    pub fn shuffled(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        (0..len).for_each(|place| order.swap(place, place + self.up_to(len - 1 - place)));
        order
    }

    /// Leaves less budget, for work that is drawn in another way.
    pub(crate) fn spend(&mut self, factor: usize) {
        self.budget = (self.budget / factor.max(1)).max(1);
    }

    /// Extents whose product is within the budget that is left. Any of them may be the long one.
    pub(crate) fn extents(&mut self, count: usize) -> Vec<usize> {
        let mut extents = vec![1; count];
        for (drawn, place) in self.shuffled(count).into_iter().enumerate() {
            let fair = 2 * self.budget.ilog2() / (count - drawn) as u32;
            let most = if self.one_in(8) { self.budget } else { self.budget.min(1 << fair) };
            extents[place] = match self.up_to(63) {
                63 => 0,
                48.. => 1 << self.up_to(most.ilog2() as usize),
                32.. => 1 + self.up_to(most.min(4) - 1),
                _ => 1 + self.up_to(most - 1),
            };
            self.budget /= extents[place].max(1);
        }
        extents
    }

    /// Endless elements, for a few bytes.
    pub(crate) fn numbers<T: Number>(&mut self) -> impl FnMut() -> T + use<T> {
        let mut random = fastrand::Rng::with_seed(self.up_to(u16::MAX.into()) as u64);
        let has_fractions = self.has_fractions;
        let mut part = move || match has_fractions {
            true => random.i64(..) as f64 / i64::MAX as f64,
            false => random.i32(-2..=2).into(),
        };
        move || T::narrow(Wide::new(part(), if T::HAS_TWO_PARTS { part() } else { 0.0 }))
    }
}
