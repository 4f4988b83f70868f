//! The profiler, from set-up to shutdown.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::fmt;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::buffer::Buffer;
use super::nmi::Rings;
use super::ring::Ring;
use super::{Config, Platform, Profiler, Sample};
use crate::tools::pmu::{Counters, Error, Event, defaults};

/// A timer that waits for an end of interrupt ticks once, and unmasking its pin may add an edge.
const TRIAL_TICKS: u64 = 3;
/// The cycles in a second of the fastest CPU. The trial waits as many beyond its ticks, as a host
/// may be slow to run a virtual timer.
const MOST_CYCLES_PER_SECOND: u64 = 6_000_000_000;

/// What raises the NMIs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Source {
    /// A counter's overflow.
    Pmu {
        /// What it counts.
        event: Event,
        /// The events from one sample to the next.
        period: u64,
    },
    /// A timer, which also samples a CPU that is halted.
    Timer {
        /// Its rate.
        hertz: u32,
        /// Why the counters are not used, unless the timer was asked for.
        because: Option<Error>,
    },
}

/// What became of one CPU's samples.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// All of them. Once sampling has stopped and the rings are drained, the sum of the next four.
    pub received: u64,
    /// Those that reached the event buffer.
    pub kept: u64,
    /// Those that found the CPU's ring full.
    pub lost_ring_full: u64,
    /// Those that found the event buffer full.
    pub lost_buffer_full: u64,
    /// Those whose address was in no known code.
    pub unknown_code: u64,
    /// The longest period that the CPU came to use, if the one asked for left it too little time
    /// for its work. See [`Counters::sample`].
    pub throttled_period: Option<u64>,
}

impl Tally {
    fn with(mut self, ring: &Ring) -> Self {
        self.received += ring.received.load(Relaxed);
        self.lost_ring_full += ring.lost.load(Relaxed);
        self.unknown_code += ring.unknown.load(Relaxed);
        self
    }

    fn throttled_to(mut self, period: Option<u64>) -> Self {
        self.throttled_period = self.throttled_period.max(period);
        self
    }

    fn offer(&mut self, buffer: &mut Buffer, cpu: usize, frames: &[usize]) {
        match buffer.push(cpu, frames) {
            true => self.kept += 1,
            false => self.lost_buffer_full += 1,
        }
    }
}

/// The profiler in use. Dropping it stops sampling, restores the counters and frees its memory.
pub struct Session<'a, P: Platform> {
    profiler: &'a Profiler<P>,
    counters: Counters<'a, P>,
    source: Source,
    ring_words: usize,
    buffer: Buffer,
    /// For each CPU that has ever had a ring, all that its present ring does not count.
    tallies: Vec<Option<Tally>>,
}

impl<P: Platform> Profiler<P> {
    /// Gives each online CPU a ring, and chooses a source: the counters if they work on every CPU,
    /// and else the timer. An event or period that working counters refuse is an error, and so is
    /// a timer that does not tick when it is tried.
    ///
    /// The kernel's NMI handler must already call [`on_nmi`](Self::on_nmi).
    pub fn set_up(&self, config: Config) -> Result<Session<'_, P>, Error> {
        config.check()?;
        let platform = &self.pmu.machine;
        let mut counters = self.pmu.set_up()?;

        let (hertz, period) = (config.timer_hertz, config.period);
        let timer = |because| match platform.has_timer(hertz) {
            true => Ok(Source::Timer { hertz, because }),
            false => Err(Error::NoTimer(hertz)),
        };
        let source = match config.event {
            None => timer(None)?,
            Some(request) => match counters.sample(&[(request, period)]) {
                Ok(()) => Source::Pmu {
                    event: request.event,
                    period,
                },
                Err(dead @ Error::Dead { .. }) => timer(Some(dead))?,
                Err(error) => return Err(error),
            },
        };

        let possible = platform.possible_cpus();
        let mut session = Session {
            profiler: self,
            counters,
            source,
            ring_words: config.ring_words,
            buffer: Buffer::new(&config)?,
            tallies: defaults(possible)?,
        };
        self.rings.replace(Some(Rings {
            by_cpu: defaults(possible)?,
            max_frames: config.max_frames,
        }));
        for cpu in (0..possible).filter(|&cpu| platform.is_online(cpu)) {
            session.add_cpu(cpu)?;
        }
        if let Source::Timer { hertz, .. } = source {
            session.try_timer(hertz)?;
        }
        Ok(session)
    }
}

impl<'a, P: Platform> Session<'a, P> {
    /// What raises the NMIs.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The first CPU's [type](crate::pmu::Cpu::cpu_type), or `timer` if that is the source.
    pub fn cpu_type(&self) -> &'static str {
        match (self.source, self.counters.cpus().next()) {
            (Source::Pmu { .. }, Some(cpu)) => cpu.cpu_type(),
            _ => "timer",
        }
    }

    /// Each CPU's counters, whether or not they are the source.
    pub fn counters(&self) -> &Counters<'a, P> {
        &self.counters
    }

    /// Starts sampling on every CPU, or resumes it.
    pub fn start(&mut self) -> Result<(), Error> {
        let Source::Timer { hertz, .. } = self.source else {
            return self.counters.start();
        };
        if !self.profiler.timer_is_running.swap(true, Release) {
            self.platform().start_timer(hertz);
        }
        Ok(())
    }

    /// Stops sampling. No sample comes after this returns.
    pub fn stop(&mut self) -> Result<(), Error> {
        if self.profiler.timer_is_running.load(Relaxed) {
            let platform = self.platform();
            platform.stop_timer();
            // A CPU takes an NMI that is pending before it takes this call. One that is still in
            // flight comes later, and is claimed but not recorded.
            let online = (0..self.tallies.len()).filter(|&cpu| platform.is_online(cpu));
            let mut cpus = 0;
            for cpu in online {
                platform.run_on(cpu, &mut || {});
                cpus += 1;
            }
            self.profiler.late_ticks.store(cpus, Relaxed);
            self.profiler.timer_is_running.store(false, Release);
        }
        self.counters.stop()
    }

    /// Moves the rings' samples to the event buffer, and says whether that has reached its
    /// watershed, and so should be [`read`](Self::read). It is quick enough for a timer tick.
    pub fn drain(&mut self) -> bool {
        self.drain_with(|_, _| {});
        self.buffer.is_at_watershed()
    }

    /// Empties the event buffer.
    pub fn read(&mut self, reader: impl FnMut(Sample<'_>)) {
        self.buffer.empty_into(reader);
    }

    /// Drains and reads in turns, so that all samples so far are read, and none is lost on the way.
    pub fn flush(&mut self, mut reader: impl FnMut(Sample<'_>)) {
        self.drain_with(|buffer, frames| {
            if buffer.is_at_watershed() || !buffer.has_room_for(frames) {
                buffer.empty_into(&mut reader);
            }
        });
        self.read(reader);
    }

    /// The number and tally of each CPU that is, or has been, part of the session.
    pub fn tallies(&self) -> impl Iterator<Item = (usize, Tally)> {
        self.tallies.iter().enumerate().filter_map(|(cpu, &tally)| {
            let tally = tally?.throttled_to(self.counters.throttled_period(cpu, 0));
            let live = (self.profiler).with_slot(cpu, |slot| slot.read(|ring| tally.with(ring)));
            Some((cpu, live.flatten().unwrap_or(tally)))
        })
    }

    /// Gives a CPU that has come online its ring and its counters.
    pub fn add_cpu(&mut self, cpu: usize) -> Result<(), Error> {
        let has_ring = self.profiler.with_slot(cpu, |slot| slot.read(|_| ()));
        if has_ring.ok_or(Error::NoSuchCpu(cpu))?.is_some() {
            return Ok(());
        }
        // The ring comes first, as the counters may raise an NMI at once.
        self.set_ring(cpu, Some(Ring::new(self.ring_words)?));
        self.keep_periods();
        let added = self.counters.add_cpu(cpu);
        match added {
            Ok(()) => drop(self.tallies[cpu].get_or_insert_default()),
            Err(_) => self.set_ring(cpu, None),
        }
        added
    }

    /// Restores the counters of a CPU that is about to go offline, and drains and frees its ring.
    pub fn remove_cpu(&mut self, cpu: usize) -> Result<(), Error> {
        self.keep_periods();
        let removed = self.counters.remove_cpu(cpu);
        self.set_ring(cpu, None);
        removed
    }

    /// Samples until some CPU has had a few ticks, and forgets those samples.
    fn try_timer(&mut self, hertz: u32) -> Result<(), Error> {
        let msrs = self.platform().msrs();
        let Some(began) = msrs.timestamp() else {
            return Ok(());
        };
        let tick = MOST_CYCLES_PER_SECOND / u64::from(hertz.max(1));
        let patience = TRIAL_TICKS * tick + MOST_CYCLES_PER_SECOND;
        let most_ticks = |session: &Self| {
            let received = session.tallies().map(|(_, tally)| tally.received);
            received.max().unwrap_or(0)
        };

        self.start()?;
        let is_in_time =
            || (msrs.timestamp()).is_some_and(|now| now.saturating_sub(began) < patience);
        while most_ticks(self) < TRIAL_TICKS && is_in_time() {
            spin_loop();
        }
        self.stop()?;

        let ticks = most_ticks(self);
        for cpu in 0..self.tallies.len() {
            self.profiler.with_slot(cpu, |slot| slot.read(Ring::forget));
        }
        match ticks {
            TRIAL_TICKS.. => Ok(()),
            _ => Err(Error::SilentTimer { ticks }),
        }
    }

    fn platform(&self) -> &'a P {
        &self.profiler.pmu.machine
    }

    /// A CPU that leaves forgets its throttled period, and so does a Pentium 4 when another changes.
    fn keep_periods(&mut self) {
        for (cpu, tally) in self.tallies.iter_mut().enumerate() {
            *tally = tally.map(|it| it.throttled_to(self.counters.throttled_period(cpu, 0)));
        }
    }

    fn set_ring(&mut self, cpu: usize, ring: Option<Ring>) {
        let old = self.profiler.with_slot(cpu, |slot| slot.replace(ring));
        if let Some(old) = old.flatten().filter(|old| old.received.load(Relaxed) > 0) {
            let tally = self.tallies[cpu].get_or_insert_default();
            old.drain(|frames| tally.offer(&mut self.buffer, cpu, frames));
            *tally = tally.with(&old);
        }
    }

    fn drain_with(&mut self, mut before_each: impl FnMut(&mut Buffer, &[usize])) {
        for (cpu, tally) in self.tallies.iter_mut().enumerate() {
            let Some(tally) = tally else { continue };
            let take = |frames: &[usize]| {
                before_each(&mut self.buffer, frames);
                tally.offer(&mut self.buffer, cpu, frames);
            };
            (self.profiler).with_slot(cpu, |slot| slot.read(|ring| ring.drain(take)));
        }
    }
}

impl<P: Platform> Drop for Session<'_, P> {
    fn drop(&mut self) {
        // Dropping the counters stops them again, and restores what can be restored.
        let _ = self.stop();
        self.profiler.rings.replace(None);
    }
}

impl<P: Platform> fmt::Debug for Session<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("source", &self.source)
            .field("counters", &self.counters)
            .finish_non_exhaustive()
    }
}
