//! Profiles, from any kernel: its records become a table, JSON, and three files.
//!
//! ```text
//! records ─ Collector ─ symbols ─ Profile ─┬─ the top functions, and the JSON
//!                                          ├─ folded stacks ─ flame graph
//!                                          └─ pprof
//! ```

mod calls;
mod flame;
pub(crate) mod html;
mod output;
mod pprof;
#[cfg(test)]
mod tests;

use std::mem;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use runheap_guest::records::profile::{CpuTally, Stack, Summary, Throttled};

use self::calls::{Calls, Stacks};
use crate::vm::Samples;
use crate::wire::{RawRecord, Symbols};

/// The key of a boot's first profile in the JSON. Its second is `profile-2`.
pub(crate) const KEY: &str = "profile";

/// How many addresses, over all distinct stacks, the runner keeps of one profile.
const MAX_ADDRESSES: usize = 16 << 20;
/// What a stack takes beyond its addresses, counted as so many more.
const STACK_OVERHEAD: usize = 12;
const MAX_CPUS: usize = 4096;

/// Gathers a kernel's profiles.
pub(crate) struct Collector {
    kernel: PathBuf,
    finished: usize,
    stacks: Stacks,
    addresses: usize,
    cpus: Vec<CpuTally>,
    throttled: Vec<Throttled>,
}

/// What took the samples.
enum Source {
    Pmu {
        event: String,
        period: u64,
    },
    Timer {
        hertz: u64,
        reason: Option<String>,
    },
    /// The runner, from outside.
    Monitor {
        hertz: u64,
    },
}

/// A whole profile, with its symbols.
pub(crate) struct Profile {
    kernel: PathBuf,
    /// Its place among the profiles of one boot, from 1.
    number: usize,
    source: Source,
    cpu_type: String,
    pointer_bytes: u8,
    cpus: Vec<CpuTally>,
    throttled: Vec<Throttled>,
    calls: Calls,
}

impl Collector {
    pub(crate) fn new(kernel: &Path) -> Self {
        Self {
            kernel: kernel.into(),
            finished: 0,
            stacks: Stacks::new(),
            addresses: 0,
            cpus: Vec::new(),
            throttled: Vec::new(),
        }
    }

    /// Takes any record, and returns the profile that it ends, if it ends one.
    pub(crate) fn record(&mut self, record: &RawRecord<'_>) -> Result<Option<Profile>> {
        if let Some(Stack { cpu, frames }) = record.decode::<Stack<Vec<u64>>>()? {
            ensure!(!frames.is_empty(), "the kernel sent an empty sample");
            let len = frames.len();
            *self.stacks.entry((cpu, frames)).or_insert_with(|| {
                self.addresses += len + STACK_OVERHEAD;
                0
            }) += 1;
        } else if let Some(cpu) = record.decode()? {
            self.cpus.push(cpu);
        } else if let Some(throttled) = record.decode()? {
            self.throttled.push(throttled);
        } else if let Some(summary) = record.decode::<Summary<'_, String>>()? {
            return Ok(Some(self.finish(summary, record.symbols)));
        }
        ensure!(
            self.addresses <= MAX_ADDRESSES
                && self.cpus.len().max(self.throttled.len()) <= MAX_CPUS,
            "the kernel's profile is larger than the runner keeps"
        );
        Ok(None)
    }

    /// Forgets a profile that is not whole, as the next record is from another boot.
    pub(crate) fn next_boot(&mut self) {
        (self.stacks, self.addresses, self.cpus, self.throttled) = Default::default();
    }

    /// The profile that the runner took itself.
    pub(crate) fn sampled(&mut self, samples: Samples, symbols: &Symbols) -> Profile {
        let tally = |(&id, &[unknown_code, lost_buffer_full]): (&u32, &[u64; 2])| {
            let stacks = samples.stacks.iter().filter(|((cpu, _), _)| *cpu == id);
            let kept = stacks.map(|(_, count)| count).sum();
            CpuTally {
                id,
                received: kept + unknown_code + lost_buffer_full,
                kept,
                lost_ring_full: 0,
                lost_buffer_full,
                unknown_code,
            }
        };
        self.finished += 1;
        Profile {
            kernel: self.kernel.clone(),
            number: self.finished,
            source: Source::Monitor {
                hertz: samples.hertz(),
            },
            cpu_type: "timer".into(),
            pointer_bytes: samples.pointer_bytes,
            cpus: samples.missed.iter().map(tally).collect(),
            throttled: Vec::new(),
            calls: Calls::new(samples.stacks, |at| symbols.resolve(at)),
        }
    }

    fn finish(&mut self, summary: Summary<'_, String>, symbols: &Symbols) -> Profile {
        self.finished += 1;
        self.addresses = 0;
        Profile {
            kernel: self.kernel.clone(),
            number: self.finished,
            source: match summary.event {
                Some(event) => Source::Pmu {
                    event,
                    period: summary.rate,
                },
                None => Source::Timer {
                    hertz: summary.rate,
                    reason: summary.fallback_reason,
                },
            },
            cpu_type: summary.cpu_type.into(),
            pointer_bytes: summary.pointer_bytes,
            cpus: mem::take(&mut self.cpus),
            throttled: mem::take(&mut self.throttled),
            calls: Calls::new(mem::take(&mut self.stacks), |at| symbols.resolve(at)),
        }
    }
}

impl Profile {
    /// Each way in which the samples do not add up.
    pub(crate) fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for cpu in &self.cpus {
            let (id, received) = (cpu.id, cpu.received);
            let fates = [
                cpu.kept,
                cpu.lost_ring_full,
                cpu.lost_buffer_full,
                cpu.unknown_code,
            ];
            let known: u128 = fates.into_iter().map(u128::from).sum();
            if known != received.into() {
                faults.push(format!(
                    "CPU {id} received {received} samples, and accounts for {known}"
                ));
            }
        }
        let (kept, arrived) = (self.total(|cpu| cpu.kept), self.calls.samples());
        if kept != arrived {
            faults.push(format!(
                "the kernel kept {kept} samples, and {arrived} arrived"
            ));
        }
        faults
    }

    /// Each reason why a profile that adds up may still not show what the user wanted.
    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.calls.samples() == 0 {
            let why = match self.source {
                _ if self.total(|cpu| cpu.received) > 0 => {
                    "every sample was lost, or was outside the kernel's code"
                }
                Source::Pmu { .. } => "the work ended within one period",
                Source::Timer { .. } => "the work ended before the first tick, or none reached it",
                Source::Monitor { .. } => "the kernel ended before the first sample",
            };
            warnings.push(format!("the profile is empty: {why}"));
        }
        if let Some(longest) = self.throttled.iter().map(|it| it.period).max() {
            warnings.push(format!(
                "the period was too short, and was throttled on {} of {} CPUs, so the samples do \
                 not all weigh the same: set `period` to {longest} or more",
                self.throttled.len(),
                self.cpus.len()
            ));
        }
        warnings
    }

    fn total(&self, field: fn(&CpuTally) -> u64) -> u64 {
        self.cpus.iter().map(field).fold(0, u64::saturating_add)
    }
}
