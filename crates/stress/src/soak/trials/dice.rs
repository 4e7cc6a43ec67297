//! Choices, read from bytes. Once those run out, each choice is the first.

use arbitrary::Unstructured;

pub struct Dice<'a> {
    bytes: Unstructured<'a>,
    /// What the product of the extents that are still to be drawn may come to.
    room: usize,
}

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut dice = Self { bytes: Unstructured::new(bytes), room: 0 };
        dice.room = 1 << dice.pick(&[8, 10, 12, 12, 14, 14, 16, 16, 18, 20, 22]);
        dice
    }

    /// From 0 to `most`.
    pub fn up_to(&mut self, most: usize) -> usize {
        self.bytes.int_in_range(0..=most).unwrap_or(0)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.up_to(odds - 1) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.up_to(choices.len() - 1)]
    }

    pub fn shuffled(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        (0..len).for_each(|place| order.swap(place, place + self.up_to(len - 1 - place)));
        order
    }

    /// Leaves less room, for work that is drawn in another way.
    pub fn spend(&mut self, factor: usize) {
        self.room = (self.room / factor.max(1)).max(1);
    }

    /// Extents whose product is within the room that is left. Any of them may be the long one.
    pub fn extents(&mut self, count: usize) -> Vec<usize> {
        let mut extents = vec![1; count];
        for (drawn, place) in self.shuffled(count).into_iter().enumerate() {
            let fair = 2 * self.room.ilog2() / (count - drawn) as u32;
            let most = if self.one_in(8) { self.room } else { self.room.min(1 << fair) };
            extents[place] = match self.up_to(63) {
                63 => 0,
                48.. => 1 << self.up_to(most.ilog2() as usize),
                32.. => 1 + self.up_to(most.min(4) - 1),
                _ => 1 + self.up_to(most - 1),
            };
            self.room /= extents[place].max(1);
        }
        extents
    }

    /// Endless whole numbers from -2 to 2, for a few bytes.
    pub fn small_numbers(&mut self) -> impl FnMut() -> i32 + use<> {
        let mut random = fastrand::Rng::with_seed(self.up_to(255) as u64);
        move || random.i32(-2..=2)
    }
}
