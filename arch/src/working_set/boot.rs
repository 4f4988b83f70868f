//! The tool in a kernel that boots with this crate: its memory, its shootdowns and its timer.

use core::time::Duration;

use x86_64::VirtAddr;

use super::arena::Open;
use super::config::Error;
use super::probe::{Machine, Probe, SESSION};
use crate::x86_64::clock::cycles;
use crate::x86_64::cpu::{self, CpuId};
use crate::x86_64::interrupts::{self, Interrupted, Registration};
use crate::x86_64::{timer, tlb};
use crate::{Boot, Clock};

impl Probe {
    /// A probe that keeps `bytes` of the machine's RAM for good. 8 MiB is enough for a machine of
    /// 512 MiB with 32 MiB of tagged blocks.
    ///
    /// # Errors
    /// If there is a probe already, or `bytes` is less than [`MIN_BYTES`](Self::MIN_BYTES) or more
    /// than is free.
    pub fn new(boot: &mut Boot, bytes: usize) -> Result<Self, Error> {
        if Open::get().is_some() {
            return Err(Error::SecondProbe);
        }
        let region = (bytes >= Self::MIN_BYTES).then(|| boot.frames.take_region(bytes));
        let region = region.flatten().ok_or(Error::TooLittleMemory)?;
        let window = boot.page_table.phys_offset().as_u64();
        let start = region.as_mut_ptr().expose_provenance() as u64 - window;
        let flush = || tlb::shoot_down(VirtAddr::zero()..VirtAddr::new(u64::MAX));
        let machine = Machine::new(window, boot.frames.ram_end(), flush);
        // SAFETY: the region is ours, and the window maps all RAM. The boot code has one interrupt
        // table, which `start.s` loads for each further CPU, and its stubs save CR2. Nothing in this
        // crate frees a page table or reads the two bits, and to do so takes `unsafe`.
        unsafe { Self::with_machine(machine, start..start + bytes as u64) }
    }
}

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
    pub(super) fn start(period: Duration) -> Result<Self, Error> {
        let handler = interrupts::on_timer(tick).map_err(|_| Error::NoTimer)?;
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

    pub(super) fn stop(&mut self) {
        self.handler = None;
        cpu::call_on(self.cpu, timer::stop);
        // Ticks that come while interrupts are masked merge, so only a clock can count them.
        let periods = self.clock.since(self.started_at).as_nanos() / self.period.as_nanos();
        self.skipped = (periods as u64).saturating_sub(self.taken);
    }
}

fn tick(_: &Interrupted) {
    let mut session = SESSION.lock();
    let Some(session) = session.as_mut() else {
        return;
    };
    let is_ours = |ticker: &mut Ticker| ticker.cpu == cpu::current();
    let Some(mut ticker) = session.ticker.take_if(is_ours) else {
        return;
    };
    // A period that is shorter than a snapshot would leave the kernel no time at all.
    let start = cycles();
    if start >= ticker.rested_at {
        ticker.taken += 1;
        session.snapshot();
        let end = cycles();
        ticker.rested_at = end + end.saturating_sub(start);
    }
    session.ticker = Some(ticker);
}
