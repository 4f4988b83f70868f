//! One CPU's samples, on their way from its handler to whoever drains them.
//!
//! # Invariants
//! - **Whole**: from `head` up to `tail` are whole samples, each a length and so many addresses.
//! - **One each**: only the CPU's own handler, which does not nest, moves `tail`, and only the
//!   session moves `head`.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::MOST_FRAMES;
use crate::tools::pmu::{Error, defaults};

pub(super) struct Ring<Words = Vec<AtomicUsize>> {
    words: Words,
    /// Both count words from the start, and never wrap.
    head: AtomicU64,
    tail: AtomicU64,
    pub(super) received: AtomicU64,
    pub(super) lost: AtomicU64,
    pub(super) unknown: AtomicU64,
}

impl Ring {
    pub(super) fn new(words: usize) -> Result<Self, Error> {
        defaults(words).map(Self::over)
    }

    /// Drops its samples and its counts. Sampling must have stopped.
    pub(super) fn forget(&self) {
        self.drain(|_| {});
        for count in [&self.received, &self.lost, &self.unknown] {
            count.store(0, Relaxed);
        }
    }
}

impl<Words: AsRef<[AtomicUsize]>> Ring<Words> {
    pub(super) const fn over(words: Words) -> Self {
        Self {
            words,
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            received: AtomicU64::new(0),
            lost: AtomicU64::new(0),
            unknown: AtomicU64::new(0),
        }
    }

    /// Each word once, from `position` round.
    fn from(&self, position: u64) -> impl Iterator<Item = &AtomicUsize> {
        let start = position % self.words.as_ref().len() as u64;
        let (before, after) = self.words.as_ref().split_at(start as usize);
        after.iter().chain(before)
    }

    /// Keeps a sample, or counts it as lost. `None` stands for one in no known code.
    pub(super) fn push(&self, frames: Option<&[usize]>) {
        self.received.fetch_add(1, Relaxed);
        let Some(frames) = frames else {
            self.unknown.fetch_add(1, Relaxed);
            return;
        };
        let tail = self.tail.load(Relaxed);
        let end = tail + 1 + frames.len() as u64;
        if end - self.head.load(Acquire) > self.words.as_ref().len() as u64 {
            self.lost.fetch_add(1, Relaxed);
            return;
        }
        for (word, &value) in self.from(tail).zip([frames.len()].iter().chain(frames)) {
            word.store(value, Relaxed);
        }
        self.tail.store(end, Release);
    }

    /// Passes on the samples that are there now. Later ones wait, so this ends however slow it is.
    pub(super) fn drain(&self, mut take: impl FnMut(&[usize])) {
        let (mut head, tail) = (self.head.load(Relaxed), self.tail.load(Acquire));
        let mut frames = [0; MOST_FRAMES];
        while head < tail {
            let mut words = self.from(head).map(|word| word.load(Relaxed));
            let frames = &mut frames[..words.next().unwrap_or(0)];
            (frames.iter_mut().zip(words)).for_each(|(frame, word)| *frame = word);
            head += 1 + frames.len() as u64;
            self.head.store(head, Release);
            take(frames);
        }
    }
}
