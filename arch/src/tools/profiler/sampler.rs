//! A profiler for a kernel that has a timer interrupt, and nothing else to offer.
//!
//! # Invariants
//! **One user**: only the caller that turned the state to `BUSY` touches the ring.

#![forbid(unsafe_code)]

use core::fmt;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::ring::Ring;
use super::stack::{self, Memory};
use super::{Interrupted, MOST_FRAMES, Tally};
use crate::portable::callers::MOST_FRAME_BYTES;
use crate::x86::frame::pointers;
use crate::x86::probe;

const STOPPED: u8 = 0;
const RUNNING: u8 = 1;
const BUSY: u8 = 2;

/// Samples a kernel from its own timer interrupt, in ring 0. It needs no traits, NMIs or heap, and
/// can't see code that masks interrupts.
///
/// A sample takes one of the `WORDS` for each address, and one more. Those that find no room are
/// counted as lost. A new sampler is all zeros, so in a `static` it takes no room in the image.
pub struct Sampler<const WORDS: usize = 65536> {
    state: AtomicU8,
    ring: Ring<[AtomicUsize; WORDS]>,
}

impl<const WORDS: usize> Sampler<WORDS> {
    /// One that ignores ticks until [`profile`](Self::profile) is called.
    pub const fn new() -> Self {
        const { assert!(WORDS >= 2, "a sample takes two words at least") };
        Self {
            state: AtomicU8::new(STOPPED),
            ring: Ring::over([const { AtomicUsize::new(0) }; WORDS]),
        }
    }

    /// Takes a sample. The timer's handler calls this, with the instruction pointer and the stack
    /// pointer that the CPU pushed. Its entry code must leave `rbp` alone, or make a frame with it.
    ///
    /// It never waits or faults, and needs some 2 KiB of stack. It reads the stack as
    /// [`backtrace`](crate::backtrace) does, so pass over the ticks that interrupt user mode, whose
    /// registers can point anywhere. A tick that comes while another CPU is in here is ignored.
    #[inline(never)]
    pub fn on_tick(&self, ip: usize, sp: usize) {
        if self.claim() {
            let at = Interrupted::new(ip, sp, interrupted_frame(sp));
            let frames = &mut [0; MOST_FRAMES];
            self.ring.push(Some(stack::walk(&Unknown, at, frames)));
            self.state.store(RUNNING, Release);
        }
    }

    /// Says whether it was stopped.
    pub(crate) fn start(&self) -> bool {
        (self
            .state
            .compare_exchange(STOPPED, RUNNING, Acquire, Relaxed))
        .is_ok()
    }

    /// Passes on the samples so far, if it is running. It ignores ticks meanwhile.
    pub(crate) fn drain(&self, take: impl FnMut(&[usize])) {
        if self.claim() {
            self.ring.drain(take);
            self.state.store(RUNNING, Release);
        }
    }

    /// Passes on the last samples. Only the caller that started it may call this.
    pub(crate) fn stop(&self, take: impl FnMut(&[usize])) -> Tally {
        while !self.claim() {
            spin_loop();
        }
        self.ring.drain(take);
        let [received, lost] = [&self.ring.received, &self.ring.lost].map(|it| it.swap(0, Relaxed));
        self.state.store(STOPPED, Release);
        Tally {
            received,
            kept: received - lost,
            lost_ring_full: lost,
            ..Tally::default()
        }
    }

    fn claim(&self) -> bool {
        (self.state.compare_exchange(RUNNING, BUSY, Acquire, Relaxed)).is_ok()
    }
}

/// The first frame pointer in the chain that is not the handler's. The handler's frames lie below
/// `sp`, or else on a stack of their own.
#[inline(always)]
fn interrupted_frame(sp: usize) -> usize {
    let (mut floor, mut frame) = pointers();
    let furthest = floor.saturating_add(MOST_FRAME_BYTES);
    let top = if floor < sp {
        furthest.min(sp)
    } else {
        furthest
    };
    while (floor..top).contains(&frame) {
        (floor, frame) = (frame + 1, probe::read(frame).unwrap_or(0));
    }
    frame
}

/// A kernel whose code may be anywhere.
struct Unknown;

impl Memory for Unknown {
    fn is_code(&self, _: usize) -> bool {
        true
    }

    fn read_word(&self, address: usize) -> Option<usize> {
        probe::read(address)
    }
}

impl<const WORDS: usize> Default for Sampler<WORDS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const WORDS: usize> fmt::Debug for Sampler<WORDS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").finish_non_exhaustive()
    }
}
