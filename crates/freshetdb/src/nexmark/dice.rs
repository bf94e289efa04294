//! Random values that depend on nothing but their seed. Only integer arithmetic is used, so they
//! are the same on every machine.

use std::ops::Range;

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A SplitMix64 sequence.
pub(super) struct Dice(u64);

impl Dice {
    /// Sequences that differ in any part of their seed are unrelated.
    pub(super) fn new(seed: [u64; 3]) -> Self {
        Self(seed.into_iter().fold(0, |state, part| Self(state ^ part).roll()))
    }

    fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_RATIO);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// A uniform choice from a range that is not empty.
    pub(super) fn among(&mut self, range: Range<i64>) -> i64 {
        let width = (range.end - range.start) as u128;
        range.start + ((u128::from(self.roll()) * width) >> 64) as i64
    }

    pub(super) fn percent(&mut self, share: i64) -> bool {
        self.among(0..100) < share
    }

    pub(super) fn pick<'a>(&mut self, words: &[&'a str]) -> &'a [u8] {
        words[self.among(0..words.len() as i64) as usize].as_bytes()
    }

    /// Appends lower-case letters, as many as a choice from `lengths`.
    pub(super) fn letters(&mut self, lengths: Range<i64>, text: &mut Vec<u8>) {
        // Scales four bytes to 0..26 at once, each in a 16-bit lane of its own.
        const LANES: u64 = 0x00ff_00ff_00ff_00ff;
        let scale = |bits: u64| (((bits & LANES) * 26) >> 8) & LANES;
        let end = text.len() + self.among(lengths) as usize;
        while text.len() < end {
            let bits = self.roll();
            let letters = (scale(bits) | scale(bits >> 8) << 8) + u64::from_le_bytes([b'a'; 8]);
            text.extend_from_slice(&letters.to_le_bytes());
        }
        text.truncate(end);
    }
}
