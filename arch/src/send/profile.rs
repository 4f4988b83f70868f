//! Sends a profile to the `runheap` runner.

#![forbid(unsafe_code)]

use core::fmt::Display;

use runheap_guest::records::profile::{CpuTally, Shown, Stack, Summary, Throttled};
use runheap_guest::send;

use crate::tools::pmu::Error;
#[cfg(target_os = "none")]
use crate::tools::profiler::Sampler;
use crate::tools::profiler::{Platform, Session, Source, Tally};

impl<P: Platform> Session<'_, P> {
    /// [Flushes](Self::flush) the samples so far to the runner. Stop first, or the profile will
    /// show the serial line.
    pub fn send_samples(&mut self) {
        self.flush(|sample| send_sample(sample.cpu, sample.frames));
    }

    /// Stops, and sends the rest of the profile. The runner then prints it, and writes its files.
    pub fn send(mut self) -> Result<(), Error> {
        self.stop()?;
        self.send_samples();
        send_end(self.tallies(), self.source(), self.cpu_type());
        Ok(())
    }
}

#[cfg(target_os = "none")]
impl<const WORDS: usize> Sampler<WORDS> {
    /// Samples while `work` runs, and sends the runner the profile. `hertz` is the timer's rate,
    /// which only labels it. Within another call, this just runs `work`.
    pub fn profile<T>(&self, hertz: u32, work: impl FnOnce() -> T) -> T {
        let is_outermost = self.start();
        let result = work();
        if is_outermost {
            let tally = self.stop(|frames| send_sample(0, frames));
            let because = None;
            send_end([(0, tally)], Source::Timer { hertz, because }, "timer");
        }
        result
    }

    /// Within [`profile`](Self::profile), sends the samples so far. Long work calls this now and then,
    /// so that there is room for more.
    pub fn flush(&self) {
        self.drain(|frames| send_sample(0, frames));
    }
}

fn send_sample(cpu: usize, frames: &[usize]) {
    let cpu = cpu as u32;
    send(&Stack { cpu, frames });
}

fn send_end(tallies: impl IntoIterator<Item = (usize, Tally)>, source: Source, cpu_type: &str) {
    for (cpu, tally) in tallies {
        send(&CpuTally {
            id: cpu as u32,
            received: tally.received,
            kept: tally.kept,
            lost_ring_full: tally.lost_ring_full,
            lost_buffer_full: tally.lost_buffer_full,
            unknown_code: tally.unknown_code,
        });
        if let Some(period) = tally.throttled_period {
            let cpu = cpu as u32;
            send(&Throttled { cpu, period });
        }
    }

    let (event, rate, because) = match &source {
        Source::Pmu { event, period } => (Some(event as &dyn Display), *period, None),
        Source::Timer { hertz, because } => (None, u64::from(*hertz), because.as_ref()),
    };
    send(&Summary {
        event: event.map(Shown),
        rate,
        fallback_reason: because.map(|error| Shown(error)),
        cpu_type,
        pointer_bytes: size_of::<usize>() as u8,
    });
}
