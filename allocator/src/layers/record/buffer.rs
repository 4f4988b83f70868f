//! A sink in RAM.
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use super::stream::MAX_FRAME_BYTES;
use super::{Recorder, Sink};
use crate::base::*;

/// A [`Sink`] that keeps `N` bytes until [`Recorder::drain`] takes them, so that no call waits for a
/// slow line. While it is full, events are lost. It is locked by critical sections.
pub struct Buffer<const N: usize> {
    first: AtomicUsize,
    len: AtomicUsize,
    bytes: [AtomicU8; N],
}

impl<const N: usize> Buffer<N> {
    /// An empty one, which is all zeros. `N` is at least 128.
    pub const fn new() -> Self {
        const { assert!(N >= 128, "a buffer needs at least 128 bytes") };
        Self {
            first: AtomicUsize::new(0),
            len: AtomicUsize::new(0),
            bytes: [const { AtomicU8::new(0) }; N],
        }
    }

    /// Moves out as many whole frames as `room` holds, and returns their length. The caller keeps
    /// writers out.
    fn take(&self, room: &mut [u8]) -> usize {
        let (first, len) = (self.first.load(Relaxed), self.len.load(Relaxed));
        let mut whole = 0;
        for (at, place) in room.iter_mut().take(len).enumerate() {
            *place = self.bytes[(first + at) % N].load(Relaxed);
            if *place == super::wire::END {
                whole = at + 1;
            }
        }
        self.first.store((first + whole) % N, Relaxed);
        self.len.store(len - whole, Relaxed);
        whole
    }
}

impl<const N: usize> Sink for Buffer<N> {
    #[inline]
    fn lock(&self, f: impl FnOnce()) {
        critical_section::with(|_| f());
    }

    fn write(&self, frame: &[u8]) -> bool {
        let (first, len) = (self.first.load(Relaxed), self.len.load(Relaxed));
        let fits = frame.len() <= N - len;
        if fits {
            for (at, &byte) in frame.iter().enumerate() {
                self.bytes[(first + len + at) % N].store(byte, Relaxed);
            }
            self.len.store(len + frame.len(), Relaxed);
        }
        fits
    }
}

impl<H, const N: usize> Recorder<H, Buffer<N>> {
    /// Hands `out` what the buffer holds, a few whole frames at a time, with interrupts as they were.
    /// Call it from one place, such as the idle loop.
    pub fn drain(&self, mut out: impl FnMut(&[u8])) {
        let mut room = [0; MAX_FRAME_BYTES];
        let mut empty = |buffer: &Buffer<N>| {
            // What is written meanwhile waits for the next call, or this one might never end.
            let mut left = buffer.len.load(Relaxed);
            while left > 0 {
                let (room, mut len) = (&mut room[..left.min(MAX_FRAME_BYTES)], 0);
                // A critical section alone would let an NMI add a frame that `take` then forgets.
                self.stream.exclusively(0, || len = buffer.take(room));
                if len == 0 {
                    break;
                }
                left -= len;
                out(&room[..len]);
            }
        };
        empty(self.sink());
        if self.stream.owes_news() {
            self.flush();
            empty(self.sink());
        }
    }
}

impl<const N: usize> Default for Buffer<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> fmt::Debug for Buffer<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {N} bytes)", self.len.load(Relaxed))
    }
}
