//! Made-up input that is the same on every target.

use alloc::string::String;

const SYLLABLES: [&str; 24] = [
    "an", "bel", "cor", "da", "en", "fir", "gu", "hol", "is", "jo", "ka", "lum", "mi", "nor", "o",
    "pra", "qui", "ro", "sten", "tu", "ul", "ve", "wyn", "zo",
];

/// A linear congruential generator with Knuth's MMIX constants, seeded by its field.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    /// A number in `0..bound`.
    pub(crate) fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005);
        self.0 = self.0.wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * u64::from(bound)) >> 32) as u32
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    /// A lower-case word. As in a language, a few are common and most are rare.
    pub(crate) fn word(&mut self) -> String {
        let mut word = String::new();
        self.push_word(&mut word);
        word
    }

    /// One to `most` words, with spaces between them.
    pub(crate) fn words(&mut self, most: u32) -> String {
        let mut text = self.word();
        for _ in 0..self.below(most) {
            text.push(' ');
            self.push_word(&mut text);
        }
        text
    }

    fn push_word(&mut self, text: &mut String) {
        for _ in 0..=self.below(4) {
            text.push_str(self.pick(&SYLLABLES));
        }
    }
}
