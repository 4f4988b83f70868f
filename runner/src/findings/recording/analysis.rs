//! Follows the live blocks through a recording, in one pass.

use std::collections::{HashMap, VecDeque};
use std::{io, mem};

use anyhow::{Result, ensure};
use runheap::record::replay::Call;

use super::file::{Entry, Request};
use super::ledger::{Block, Ledger};
use super::map::Extent;
use super::sizing::Steps;
use super::summary::{Mark, Summary};
use super::{MAX_ENTRIES, MAX_LIVE_BLOCKS, MAX_LIVE_BYTES, MAX_SITES};
use crate::base::units::size;
use crate::findings::parts::{clip, count};
use crate::findings::sites::CallSite;

const MAX_POINTS: usize = 512;
const MAX_MARKS: usize = 100;
const MAX_FAILURES: usize = 8;
/// A block whose address is handed out again waits for its `realloc` for so many calls.
const MAX_OVERTAKING: u64 = 256;

pub(super) struct Analysis {
    summary: Summary,
    steps: Steps,
    entries: u64,
    sites: Vec<CallSite>,
    live: HashMap<u64, Block>,
    live_bytes: u64,
    /// The blocks of the peak that have since been freed or resized.
    gone_since_peak: Vec<Block>,
    /// The changes since the last mark, if there has been one.
    since_mark: Option<(String, Ledger)>,
    /// Addresses that were handed out while they seemed live, and when. The `realloc` that left one may
    /// be recorded after the call, on another CPU, that got it.
    overtaken: VecDeque<(u64, u64)>,
    /// `None` for a trace, which has no addresses.
    extent: Option<Extent>,
}

/// Counts `value` in the first slot whose power of two is no less.
fn tally(slots: &mut Vec<u64>, value: u64) {
    let slot = (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize;
    slots.resize(slots.len().max(slot + 1), 0);
    slots[slot] += 1;
}

pub(super) fn clipped(site: &CallSite) -> CallSite {
    CallSite {
        function: clip(&site.function),
        file: site.file.as_deref().map(clip),
        line: site.line,
    }
}

impl Analysis {
    pub(super) fn new(word_bytes: Option<u8>) -> Result<Self> {
        let mut summary = Summary::default();
        summary.timeline.calls_per_point = 1;
        Ok(Self {
            summary,
            steps: Steps::new()?,
            entries: 0,
            sites: Vec::new(),
            live: HashMap::new(),
            live_bytes: 0,
            gone_since_peak: Vec::new(),
            since_mark: None,
            overtaken: VecDeque::new(),
            extent: word_bytes.map(Extent::new),
        })
    }

    /// After an error, it is as it was.
    pub(super) fn take(&mut self, entry: &Entry) -> Result<()> {
        self.check(entry)?;
        self.entries += 1;
        match *entry {
            Entry::Site(ref site) => self.sites.push(clipped(site)),
            Entry::Request(request) => self.call(|it| it.request(request)),
            Entry::Free { address } => self.call(|it| it.free(address)),
            Entry::Mark(ref name) => self.mark(clip(name)),
            Entry::Region { start, len } => {
                let known = self.summary.heap_bytes.unwrap_or(0);
                self.summary.heap_bytes = Some(known.saturating_add(len));
                self.steps.start.get_or_insert(start);
                (self.extent.iter_mut()).for_each(|extent| extent.add_region(start, len));
            }
            Entry::Lost(events) => {
                self.summary.lost_events = self.summary.lost_events.saturating_add(events);
            }
        }
        Ok(())
    }

    fn check(&self, entry: &Entry) -> Result<()> {
        let limit = |most: u64, what| format!("it has over {} {what}, the limit", count(most));
        ensure!(self.entries < MAX_ENTRIES, limit(MAX_ENTRIES, "events"));
        if let Entry::Site(_) = entry {
            ensure!(
                self.sites.len() < MAX_SITES,
                limit(MAX_SITES as u64, "call sites")
            );
        }
        let Entry::Request(request) = entry else {
            return Ok(());
        };
        ensure!(
            request.align.is_power_of_two(),
            "an alignment is not a power of two"
        );
        ensure!(
            request.site as usize <= self.sites.len(),
            "a call names a site that it lacks"
        );
        if request.address.is_some() {
            // The block at an address that was overtaken is another's, and stays.
            let is_own = |old: &u64| self.overtaken.iter().all(|it| it.0 != *old);
            let old = (request.old.filter(is_own)).and_then(|old| self.live.get(&old));
            let others = self.live_bytes - old.map_or(0, |old| old.size);
            ensure!(
                request.size.max(request.align) <= MAX_LIVE_BYTES - others,
                "over {} is live, the limit",
                size(MAX_LIVE_BYTES)
            );
            let has_room = old.is_some() || self.live.len() < MAX_LIVE_BLOCKS;
            ensure!(has_room, limit(MAX_LIVE_BLOCKS as u64, "live blocks"));
        }
        Ok(())
    }

    fn call(&mut self, make: impl FnOnce(&mut Self)) {
        self.summary.calls += 1;
        make(self);
        let (summary, now) = (&mut self.summary, self.live_bytes);
        if now > summary.peak_bytes {
            (summary.peak_bytes, summary.peak_call) = (now, summary.calls);
            self.gone_since_peak.clear();
        }

        let timeline = &mut summary.timeline;
        let span = |a: [u64; 2], b: [u64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        if summary.calls > MAX_POINTS as u64 * timeline.calls_per_point {
            timeline.calls_per_point *= 2;
            timeline.points = timeline
                .points
                .chunks(2)
                .map(|it| span(it[0], it[1]))
                .collect();
        }
        match (timeline.points).get_mut(((summary.calls - 1) / timeline.calls_per_point) as usize) {
            Some(point) => *point = span(*point, [now; 2]),
            None => timeline.points.push([now; 2]),
        }
    }

    fn insert(&mut self, block: Block) {
        self.live_bytes += block.size;
        (self.since_mark.iter_mut()).for_each(|(_, ledger)| ledger.add(&block, 1));
        (self.extent.iter_mut()).for_each(|extent| extent.add(block.address, block.end()));
        self.live.insert(block.address, block);
    }

    fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.live.remove(&address)?;
        self.live_bytes -= block.size;
        (self.since_mark.iter_mut()).for_each(|(_, ledger)| ledger.add(&block, -1));
        if block.changed <= self.summary.peak_call {
            self.gone_since_peak.push(block);
        }
        Some(block)
    }

    fn free(&mut self, address: u64) {
        match self.remove(address) {
            Some(block) => {
                tally(&mut self.summary.lifetimes, self.summary.calls - block.born);
                self.steps.free(block.slot);
            }
            None => self.summary.unmatched_calls += 1,
        }
    }

    fn request(&mut self, request: Request) {
        let (now, size) = (self.summary.calls, request.size.max(1));
        tally(&mut self.summary.sizes, size);
        let Some(address) = request.address else {
            return self.refusal(request);
        };
        let old = request.old.and_then(|old| self.resized(old));
        if let Some(stale) = self.remove(address) {
            self.steps.free(stale.slot);
            self.summary.unmatched_calls += 1;
            // After a loss, the likelier story is that its free was among the lost.
            if self.summary.lost_events == 0 {
                self.overtaken.push_back((address, now));
            }
        }
        while (self.overtaken.front()).is_some_and(|(_, when)| now - when > MAX_OVERTAKING) {
            self.overtaken.pop_front();
        }

        let (call, slot) = match (old, request.is_zeroed) {
            (Some(old), _) => (Call::Resize, old.slot),
            (None, false) => (Call::Alloc, self.steps.slot()),
            (None, true) => (Call::Zeroed, self.steps.slot()),
        };
        self.steps.push(call, slot, size, request.align);
        self.insert(Block {
            address,
            size,
            born: old.map_or(now, |old| old.born),
            changed: now,
            site: request.site,
            slot,
        });
    }

    /// Takes out the block that a `realloc` has left, if it is still there.
    fn resized(&mut self, old: u64) -> Option<Block> {
        if let Some(index) = self.overtaken.iter().position(|it| it.0 == old) {
            self.overtaken.remove(index);
            self.summary.unmatched_calls -= 1;
            return None;
        }
        let block = self.remove(old);
        self.summary.unmatched_calls += u64::from(block.is_none());
        block
    }

    fn refusal(&mut self, request: Request) {
        let old = request.old.and_then(|old| self.live.get(&old));
        (self.steps).refused(request, old.map(|old| (old.slot, old.size)));
        self.summary.refusals += 1;
        if let (Some(extent), ..MAX_FAILURES) = (&self.extent, self.summary.failures.len()) {
            let blocks = self.live.values().copied().collect();
            let failure = extent.explain(request, self.summary.calls, blocks, &self.sites);
            self.summary.failures.push(failure);
        }
    }

    fn mark(&mut self, name: String) {
        let last = self.since_mark.replace((name.clone(), Ledger::default()));
        let (since, ledger) = last.unzip();
        if self.summary.marks.len() == MAX_MARKS {
            self.summary.marks.remove(MAX_MARKS / 2);
        }
        self.summary.marks.push(Mark {
            name,
            call: self.summary.calls,
            live_bytes: self.live_bytes,
            since,
            grown: ledger.unwrap_or_default().holders(&self.sites),
        });
    }

    pub(super) fn finish(mut self) -> io::Result<(Summary, Steps)> {
        let mut at_peak = mem::take(&mut self.gone_since_peak);
        let kept = self.live.values();
        at_peak.extend(kept.filter(|block| block.changed <= self.summary.peak_call));
        self.summary.at_peak = Ledger::of(&at_peak).holders(&self.sites);
        self.summary.never_freed = Ledger::of(self.live.values()).holders(&self.sites);
        self.summary.peak_map = (self.extent).map(|extent| extent.draw(at_peak, &self.sites));
        self.steps.finish(self.summary.peak_bytes)?;
        Ok((self.summary, self.steps))
    }
}
