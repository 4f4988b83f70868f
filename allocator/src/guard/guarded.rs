//! The checks of the feature `checked`.
//!
//! The marks say which blocks are live, as under `hardened`. A header adds what the block was, so that a
//! report can say so. Each block is cut straight from the runs, under its heap's lock: a cache would
//! hand it out again before the quarantine could.
//!
//! # Invariants
//! - **Guarded**: every run in use is one block, live or in quarantine, with a sealed header.

use core::num::NonZero;

use super::header::{Era, HEADER_BYTES, Sealed, State, TAG_GAP};
use super::hooks::{Ground, Hooks};
use super::lead;
use super::misuse::{self, Misuse, MisuseKind};
use super::owner;
use super::quarantine::Quarantine;
use crate::base::*;

/// A block stays in quarantine until this part of the heap has been freed after it, or this many
/// bytes.
const QUARANTINE: (usize, usize) = (16, 1 << 20);

pub(crate) struct Guarded {
    quarantine: Quarantine,
    era: Era,
    guard_bytes: usize,
    noted: Option<Misuse>,
}

impl Guarded {
    #[inline]
    fn or_note<T>(&mut self, result: Result<T, Misuse>) -> Option<T> {
        result.map_err(|misuse| self.note(misuse)).ok()
    }

    /// The block at `addr`, if a sealed header precedes it.
    #[inline]
    fn block_at(&self, ground: impl Ground, addr: usize) -> Option<Sealed> {
        let start = addr.checked_sub(HEADER_BYTES)?;
        let header = ground
            .at_hand(start..addr)
            .filter(|_| addr.is_multiple_of(GRANULE))?;
        // SAFETY: the header is aligned and at hand.
        let block = unsafe { Sealed::read(header.add(HEADER_BYTES), self.era) }?;
        // Stray bytes may pass for a header, with an end that is not fit to read.
        let end = block.run().end;
        ground.at_hand(end - 1..end).map(|_| block)
    }

    /// Says why there is no block at `addr`.
    #[cold]
    fn diagnose(&self, ground: impl Ground, addr: usize) -> Misuse {
        let (runs, granule) = (ground.runs(), addr & !(GRANULE - 1));
        if !ground.is_ready(addr) || !runs.contains(&addr) {
            return Misuse::at(MisuseKind::ForeignPointer, addr);
        }
        if ground.count_edges(runs.start, granule) % 2 == 1 {
            return Misuse::at(MisuseKind::DoubleFree, addr);
        }
        // The nearest header below is that of the block around `addr`, unless that one is damaged.
        let below = iter::successors(Some(granule), |&at| {
            (at > runs.start && !ground.has_edge(at)).then(|| at - GRANULE)
        })
        .find_map(|start| self.block_at(ground, start + HEADER_BYTES));
        match below {
            Some(around) if addr < around.run().end => {
                around.misuse(MisuseKind::InteriorPointer, addr)
            }
            _ => below
                .and_then(|below| below.vet_bytes().err())
                .unwrap_or(Misuse::at(MisuseKind::WriteBeforeStart, addr)),
        }
    }
}

/// Bytes of the run of a block of `size` beyond its charge.
fn guards_of(size: usize) -> usize {
    Guarded::extent(size) - charge(size)
}

impl Hooks for Guarded {
    type Finding = Misuse;
    type Alignment = Option<NonZero<usize>>;
    type Pass = Sealed;

    const NEW: Self = Self {
        quarantine: Quarantine::EMPTY,
        era: Era::NONE,
        guard_bytes: 0,
        noted: None,
    };
    const CACHES: bool = false;
    const LEAD: usize = HEADER_BYTES;
    const LEAST_GUARDS: usize = HEADER_BYTES + WORD;
    const TAG_GAP: usize = TAG_GAP;

    fn alignment(layout: Layout) -> Self::Alignment {
        NonZero::new(layout.align())
    }

    fn patrol(&mut self, size: usize) {
        let patrol = self.quarantine.patrol(size);
        self.or_note(patrol);
    }

    unsafe fn issue(&mut self, run: NonNull<u8>, layout: Layout) {
        if self.era == Era::NONE {
            self.era = Era::next();
        }
        self.guard_bytes += guards_of(layout.size());
        // SAFETY: the caller's promise.
        unsafe { Sealed::create(run, layout, self.era) };
    }

    #[inline]
    fn admit(
        &mut self,
        ground: impl Ground,
        addr: usize,
        size: usize,
        align: Self::Alignment,
    ) -> Option<Sealed> {
        let Some(block) = self.block_at(ground, addr) else {
            return self.or_note(Err(self.diagnose(ground, addr)));
        };
        let align = align.map_or(block.layout.align(), NonZero::get);
        self.or_note(if !ground.is_marked(addr) {
            Err(block.misuse(MisuseKind::DoubleFree, addr))
        } else if (size, align) != (block.layout.size(), block.layout.align()) {
            Err(block.wrong_layout(size, align))
        } else {
            block.vet_bytes().map(|()| block)
        })
    }

    fn finding(kind: MisuseKind, address: usize) -> Option<Misuse> {
        Some(Misuse::at(kind, address))
    }

    unsafe fn resized(&mut self, block: Sealed, size: usize) {
        if size != block.layout.size() {
            self.guard_bytes = self.guard_bytes + guards_of(size) - guards_of(block.layout.size());
            // SAFETY: the caller's promise.
            unsafe { block.set_size(size) };
        } else if let Some(owner) = owner::take_offer(block.addr()) {
            block.set_owner(owner);
        }
    }

    #[inline]
    unsafe fn retire(&mut self, block: Sealed, may_wait: bool) -> bool {
        self.guard_bytes -= guards_of(block.layout.size());
        if may_wait {
            // SAFETY: the caller's promise.
            let linked = unsafe { self.quarantine.push(block) };
            self.or_note(linked);
        } else {
            block.erase();
        }
        may_wait
    }

    #[inline]
    fn evict(&mut self, total: usize) -> Option<Range<usize>> {
        let oldest = self
            .quarantine
            .pop((total / QUARANTINE.0).min(QUARANTINE.1));
        let block = self.or_note(oldest)??;
        self.or_note(block.vet_bytes());
        block.erase();
        Some(block.run())
    }

    #[cold]
    fn note(&mut self, misuse: Misuse) {
        self.noted.get_or_insert(misuse);
    }

    #[inline]
    fn take_note(&mut self) -> Option<Misuse> {
        self.noted.take()
    }

    #[cfg(target_has_atomic = "ptr")]
    fn offer_owner(addr: usize, name: Option<impl core::fmt::Display>, f: impl FnOnce()) -> bool {
        owner::offer(addr, name, f)
    }

    fn with_lead(layout: Layout, request: impl FnOnce() -> *mut u8) -> *mut u8 {
        lead::ask(layout, request)
    }

    unsafe fn read_lead(bytes: NonNull<u8>) -> Option<Layout> {
        // SAFETY: the caller's promise.
        let layout = unsafe { lead::read(bytes) };
        layout.map_err(misuse::handle).ok()
    }

    fn guard_bytes(&self) -> usize {
        self.guard_bytes
    }

    fn audit(&self, chunks: impl Iterator<Item = impl Ground>) -> Result<usize, Corruption> {
        let (mut guards, mut waiting) = (0, 0);
        for ground in chunks {
            let Range { start: mut at, end } = ground.runs();
            loop {
                if ground.has_edge(at) {
                    at = ground.next_edge(at + GRANULE).unwrap_or(end);
                }
                if at >= end {
                    break;
                }
                let block = self.block_at(ground, at + HEADER_BYTES);
                let block = block.ok_or(broken("Guarded", at))?;
                let (invariant, total, bytes) = match block.state {
                    State::Live => ("Fenced", &mut guards, guards_of(block.layout.size())),
                    State::Freed(_) => ("Poisoned", &mut waiting, block.run().len()),
                };
                (block.vet_bytes()).map_err(|misuse| broken(invariant, misuse.address))?;
                *total += bytes;
                at = block.run().end;
            }
        }
        ensure(guards == self.guard_bytes, "Charged", 0).map(|()| guards + waiting)
    }
}
