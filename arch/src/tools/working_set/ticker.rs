//! Snapshots from the timer of a kernel that boots with this crate.

use core::time::Duration;

use super::config::Error;
use crate::boards::pc::clock::{Clock, cycles};
use crate::boards::pc::cpu::{self, CpuId};
use crate::boards::pc::interrupts::{self, Interrupted, Registration};
use crate::boards::pc::timer;

/// Takes snapshots from one CPU's timer.
pub(super) struct Ticker {
    cpu: CpuId,
    handler: Option<Registration>,
    clock: Clock,
    period: Duration,
    started_at: u64,
    taken: u64,
    /// When the kernel will have had as long to run as the last snapshot took.
    rested_at: u64,
    pub(super) skipped: u64,
}

impl Ticker {
    pub(super) fn start(period: Duration, on_tick: fn(&Interrupted)) -> Result<Self, Error> {
        let handler = interrupts::on_timer(on_tick).map_err(|_| Error::NoTimer)?;
        let clock = Clock::calibrate().ok_or(Error::NoTimer)?;
        timer::start(period).map_err(|_| Error::NoTimer)?;
        Ok(Self {
            cpu: cpu::current(),
            handler: Some(handler),
            clock,
            period,
            started_at: cycles(),
            taken: 0,
            rested_at: 0,
            skipped: 0,
        })
    }

    /// Calls `snapshot` if this tick is due to take one.
    pub(super) fn tick(&mut self, snapshot: impl FnOnce()) {
        // A period that is shorter than a snapshot would leave the kernel no time at all.
        let start = cycles();
        if self.cpu == cpu::current() && start >= self.rested_at {
            self.taken += 1;
            snapshot();
            let end = cycles();
            self.rested_at = end + end.saturating_sub(start);
        }
    }

    pub(super) fn stop(&mut self) {
        self.handler = None;
        cpu::call_on(self.cpu, timer::stop);
        // Ticks that come while interrupts are masked merge, so only a clock can count them.
        let periods = self.clock.since(self.started_at).as_nanos() / self.period.as_nanos();
        self.skipped = (periods as u64).saturating_sub(self.taken);
    }
}
