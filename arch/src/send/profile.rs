//! Sends a profile to the `runheap` runner.

#![forbid(unsafe_code)]

use core::fmt::Display;

use runheap_guest::records::profile::{CpuTally, Shown, Stack, Summary};
use runheap_guest::send;

use crate::tools::pmu::Error;
use crate::tools::profiler::{Platform, Session, Source};

impl<P: Platform> Session<'_, P> {
    /// [Flushes](Self::flush) the samples so far to the runner. Stop first, or the profile will
    /// show the serial line.
    pub fn send_samples(&mut self) {
        self.flush(|sample| {
            send(&Stack {
                cpu: sample.cpu as u32,
                frames: sample.frames,
            });
        });
    }

    /// Stops, and sends the rest of the profile. The runner then prints it, and writes its files.
    pub fn send(mut self) -> Result<(), Error> {
        self.stop()?;
        self.send_samples();
        for (cpu, tally) in self.tallies() {
            send(&CpuTally {
                id: cpu as u32,
                received: tally.received,
                kept: tally.kept,
                lost_ring_full: tally.lost_ring_full,
                lost_buffer_full: tally.lost_buffer_full,
                unknown_code: tally.unknown_code,
            });
        }

        let source = self.source();
        let (event, rate, because) = match &source {
            Source::Pmu { event, period } => (Some(event as &dyn Display), *period, None),
            Source::Timer { hertz, because } => (None, u64::from(*hertz), because.as_ref()),
        };
        send(&Summary {
            event: event.map(Shown),
            rate,
            fallback_reason: because.map(|error| Shown(error)),
            cpu_type: self.cpu_type(),
            pointer_bytes: size_of::<usize>() as u8,
        });
        Ok(())
    }
}
