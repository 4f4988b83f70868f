//! The event buffer, where all CPUs' samples wait to be read.

#![forbid(unsafe_code)]

use alloc::vec::Vec;

use super::{Config, MOST_FRAMES};
use crate::tools::pmu::{Error, reserve};

/// A sample's first word is its CPU times this, plus its number of addresses.
const PER_CPU: usize = 2 * MOST_FRAMES;

/// Where a CPU was, at one moment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The CPU.
    pub cpu: usize,
    /// The interrupted address, and then an address within each call that led to it.
    pub frames: &'a [usize],
}

pub(super) struct Buffer {
    words: Vec<usize>,
    capacity: usize,
    watershed: usize,
}

impl Buffer {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            words: reserve(config.buffer_words)?,
            capacity: config.buffer_words,
            watershed: config.watershed_words,
        })
    }

    fn free_words(&self) -> usize {
        self.capacity - self.words.len()
    }

    pub(super) fn has_room_for(&self, frames: &[usize]) -> bool {
        frames.len() < self.free_words()
    }

    pub(super) fn is_at_watershed(&self) -> bool {
        self.free_words() <= self.watershed
    }

    /// Says whether the sample fitted.
    pub(super) fn push(&mut self, cpu: usize, frames: &[usize]) -> bool {
        let fits = self.has_room_for(frames);
        if fits {
            self.words.push(cpu * PER_CPU + frames.len());
            self.words.extend(frames);
        }
        fits
    }

    pub(super) fn empty_into(&mut self, mut reader: impl FnMut(Sample<'_>)) {
        let mut rest = &self.words[..];
        while let Some((first, words)) = rest.split_first() {
            let (frames, later) = words.split_at(first % PER_CPU);
            let cpu = first / PER_CPU;
            reader(Sample { cpu, frames });
            rest = later;
        }
        self.words.clear();
    }
}
