//! The side of the profiler that the NMI handler sees.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::ring::Ring;
use super::{Interrupted, MOST_FRAMES, Platform, stack};
use crate::tools::pmu::Pmu;
use crate::tools::pmu::slot::Slot;

/// A machine's profiler. A kernel has one, in a static.
pub struct Profiler<P> {
    pub(super) pmu: Pmu<P>,
    pub(super) rings: Slot<Rings>,
    pub(super) timer_is_running: AtomicBool,
    /// NMIs of the timer's last tick that may still be on their way: one for each CPU.
    pub(super) late_ticks: AtomicUsize,
}

pub(super) struct Rings {
    /// A slot for each possible CPU, which is filled while that CPU is online.
    pub(super) by_cpu: Vec<Slot<Ring>>,
    pub(super) max_frames: usize,
}

impl<P: Platform> Profiler<P> {
    /// Touches nothing until [`set_up`](Self::set_up).
    pub const fn new(platform: P) -> Self {
        Self {
            pmu: Pmu::new(platform),
            rings: Slot::empty(),
            timer_is_running: AtomicBool::new(false),
            late_ticks: AtomicUsize::new(0),
        }
    }

    /// Its counters, which are free for counting while it is not set up.
    pub fn pmu(&self) -> &Pmu<P> {
        &self.pmu
    }

    /// Handles an NMI, and says whether it was the profiler's. A timer's NMI looks like any other,
    /// so while the timer runs the answer is always yes, as it is for one NMI a CPU after it
    /// stops. It may also claim the NMI after a counter's sample. So ask your other sources,
    /// whatever it answers.
    ///
    /// It takes no lock, allocates nothing, and needs some 2 KiB of stack.
    ///
    /// Calls on one CPU must not nest, or they garble its ring. The return from any exception
    /// within an NMI handler lets the next NMI in, so a handler that can fault has to guard this.
    pub fn on_nmi(&self, at: Interrupted) -> bool {
        if self.timer_is_running.load(Acquire) {
            self.record(at);
            return true;
        }
        let one_fewer = |late: usize| late.checked_sub(1);
        self.pmu.on_nmi(at.ip, |_| self.record(at))
            || (self.late_ticks)
                .fetch_update(Relaxed, Relaxed, one_fewer)
                .is_ok()
    }

    fn record(&self, at: Interrupted) {
        let platform = &self.pmu.machine;
        self.rings.read(|rings| {
            rings.by_cpu.get(platform.current_cpu())?.read(|ring| {
                let frames = &mut [0; MOST_FRAMES][..rings.max_frames];
                let is_known = platform.is_code(at.ip);
                ring.push(is_known.then(|| stack::walk(platform, at, frames)));
            })
        });
    }

    pub(super) fn with_slot<R>(&self, cpu: usize, f: impl FnOnce(&Slot<Ring>) -> R) -> Option<R> {
        self.rings.read(|rings| rings.by_cpu.get(cpu).map(f))?
    }
}
