//! Seeded choices.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

/// Takes `&self`, so that one choice can be an argument of another.
pub struct Random(RefCell<StdRng>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(StdRng::seed_from_u64(seed)))
    }

    pub fn percent(&self, share: u32) -> bool {
        self.0.borrow_mut().random_ratio(share, 100)
    }

    pub fn below(&self, count: usize) -> usize {
        self.0.borrow_mut().random_range(0..count)
    }

    pub fn among(&self, range: RangeInclusive<i64>) -> i64 {
        self.0.borrow_mut().random_range(range)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// The results of from `least` to `most` calls of `make`.
    pub fn several<T>(&self, least: usize, most: usize, make: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(make).take(least + self.below(most - least + 1)).collect()
    }

    /// From `least` to `most` of `items`, as far as there are so many, in any order.
    pub fn some<T: Clone>(&self, least: usize, most: usize, items: &[T]) -> Vec<T> {
        let mut items = items.to_vec();
        items.shuffle(&mut *self.0.borrow_mut());
        items.truncate(least + self.below(most - least + 1));
        items
    }
}
