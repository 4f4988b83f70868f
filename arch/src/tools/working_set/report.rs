//! What a measurement found.
#![forbid(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::time::Duration;

use runheap::tags::{self, Context, Tags};
use runheap_guest::records::working_set as records;
use runheap_guest::send;

use super::config::Mode;
use super::levels::{LEVELS, Levels};
use super::owners::{self, Holding, Watched};
use super::session::Session;
use super::shadow::Totals;

/// The steps in one record.
const RECORD_STEPS: usize = 256;

/// What a measurement found. It is in the probe's memory, so drop it before the next one.
pub struct Report<'a> {
    session: Session,
    totals: Totals,
    /// The borrow of the probe, whose memory the session points into.
    probe: PhantomData<&'a mut ()>,
}

impl Report<'_> {
    pub(super) fn new(session: Session) -> Self {
        Self {
            totals: session.shadow.totals(),
            session,
            probe: PhantomData,
        }
    }

    /// What was counted.
    pub fn mode(&self) -> Mode {
        self.session.config.mode
    }

    /// The size of all units that were read or written.
    pub fn total_bytes(&self) -> usize {
        self.totals.touched * self.mode().unit_bytes()
    }

    /// The size of those that were written.
    pub fn written_bytes(&self) -> usize {
        self.totals.written * self.mode().unit_bytes()
    }

    /// False if the probe ran out of frames. The figures then leave out some accesses or some
    /// blocks, or count some large pages whole.
    pub fn is_complete(&self) -> bool {
        let Session { shadow, .. } = self.session;
        !(shadow.has_lost_accesses() || self.session.met_large_page || owners::has_lost_blocks())
    }

    /// How many snapshots were taken.
    pub fn snapshots(&self) -> u64 {
        self.session.levels.snapshots
    }

    /// The timer's ticks that took no snapshot, because interrupts were masked, or snapshots had
    /// used their half of the time. Each has made one step longer by a period.
    pub fn skipped_ticks(&self) -> u64 {
        self.session.skipped_ticks()
    }

    /// The 4 KiB pages of shadow that this measurement and the earlier ones have needed.
    pub fn shadow_pages(&self) -> usize {
        self.totals.leaves
    }

    /// How much of the probe's memory is in use.
    pub fn probe_bytes(&self) -> usize {
        self.session.arena.used_bytes() as usize
    }

    /// Each level, the finest first.
    pub fn levels(&self) -> [Level<'_>; LEVELS] {
        core::array::from_fn(|level| Level {
            levels: self.session.levels,
            level,
            unit_bytes: self.mode().unit_bytes(),
        })
    }

    /// For each origin, the bytes that it holds now and how many of them were touched.
    ///
    /// `tags` must be the kernel's only table that is [`Watched`].
    pub fn holdings<'b, C: Context, M: tags::Mode>(
        &'b mut self,
        tags: &'b Tags<Watched<C>, M>,
    ) -> impl Iterator<Item = Holding> + 'b {
        let session = &self.session;
        owners::holdings(session.arena, session.shadow, session.config.bounds(), tags)
    }

    /// Sends the report to the runner, which plots it under `name`.
    pub fn send(&self, name: &str) {
        let Session { levels, config, .. } = &self.session;
        for level in 0..LEVELS {
            let kept = levels.kept(level);
            for first in kept.clone().step_by(RECORD_STEPS) {
                let units: [_; RECORD_STEPS] =
                    core::array::from_fn(|index| levels.units(level, first + index as u64));
                send(&records::Steps {
                    level: level as u8,
                    first,
                    units: &units[..RECORD_STEPS.min((kept.end - first) as usize)],
                });
            }
        }
        let nanos = |period: Duration| period.as_nanos() as u64;
        send(&records::Summary {
            name,
            unit_bytes: self.mode().unit_bytes() as u32,
            total_bytes: self.total_bytes() as u64,
            written_bytes: self.written_bytes() as u64,
            complete: self.is_complete(),
            snapshots: self.snapshots(),
            skipped_ticks: self.skipped_ticks(),
            period_nanos: config.period().map(nanos),
            steps_per_level: config.steps,
            shadow_pages: self.shadow_pages() as u64,
            probe_bytes: self.probe_bytes() as u64,
        });
    }

    /// Sends the report with its [`holdings`](Self::holdings).
    pub fn send_with_tags<C: Context, M: tags::Mode>(
        &mut self,
        name: &str,
        tags: &Tags<Watched<C>, M>,
    ) {
        for holding in self.holdings(tags) {
            send(&records::Holding {
                origin: holding.origin.as_deref(),
                held_bytes: holding.held_bytes as u64,
                touched_bytes: holding.touched_bytes as u64,
            });
        }
        self.send(name);
    }
}

impl fmt::Debug for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("mode", &self.mode())
            .field("total_bytes", &self.total_bytes())
            .field("written_bytes", &self.written_bytes())
            .field("is_complete", &self.is_complete())
            .finish_non_exhaustive()
    }
}

/// One level: how much was touched in each of its steps.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    levels: Levels<'a>,
    level: usize,
    unit_bytes: usize,
}

impl<'a> Level<'a> {
    /// How many snapshots one step covers.
    pub fn snapshots_per_step(&self) -> u64 {
        self.levels.window(self.level)
    }

    /// How many of its first steps have made way for later ones.
    pub fn overwritten_steps(&self) -> u64 {
        self.levels.kept(self.level).start
    }

    /// The bytes touched in each step that it still has, the oldest first.
    pub fn bytes(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<'a> {
        let this = *self;
        let bytes = move |step| this.levels.units(this.level, step) as usize * this.unit_bytes;
        self.levels.kept(self.level).map(bytes)
    }
}

impl fmt::Debug for Level<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.bytes()).finish()
    }
}
