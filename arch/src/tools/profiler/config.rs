//! The profiler's settings.

#![forbid(unsafe_code)]

use super::MOST_FRAMES;
use crate::tools::pmu::{Error, Event, Request};

/// The profiler's settings. A sample takes a word for each address, and one more.
///
/// The rings and the event buffer come from the heap: by default 1 MiB for each online CPU, and
/// 1 MiB more. With less, set-up fails with [`Error::OutOfMemory`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// What the counters sample. The default is cycles; `None` asks for the timer.
    pub event: Option<Request>,
    /// The events from one sample to the next: 1,000,003, a prime, so as to beat with no loop.
    /// One that is too short is [throttled](super::Tally::throttled_period).
    pub period: u64,
    /// The timer's rate, if it is used: 997. This crate's boot code takes 19 to 10,000.
    ///
    /// Set-up waits for three ticks, and fails with [`Error::SilentTimer`] if they have not come
    /// after a few seconds, as with QEMU's `-machine pit=off`.
    pub timer_hertz: u32,
    /// The most addresses in a sample, from 1 to the default of 128.
    pub max_frames: usize,
    /// The size of each CPU's ring: 131,072.
    pub ring_words: usize,
    /// The size of the event buffer: 131,072.
    pub buffer_words: usize,
    /// The event buffer asks to be read when no more than this is free: 32,768.
    pub watershed_words: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            event: Some(Event::Cycles.into()),
            period: 1_000_003,
            timer_hertz: 997,
            max_frames: MOST_FRAMES,
            ring_words: 128 << 10,
            buffer_words: 128 << 10,
            watershed_words: 32 << 10,
        }
    }
}

impl Config {
    pub(super) fn check(&self) -> Result<(), Error> {
        let broken = if !(1..=MOST_FRAMES).contains(&self.max_frames) {
            "max_frames must be from 1 to 128"
        } else if self.ring_words <= self.max_frames {
            "ring_words must be more than max_frames"
        } else if self.buffer_words <= self.max_frames {
            "buffer_words must be more than max_frames"
        } else if self.watershed_words >= self.buffer_words {
            "watershed_words must be less than buffer_words"
        } else {
            return Ok(());
        };
        Err(Error::Setting(broken))
    }
}
