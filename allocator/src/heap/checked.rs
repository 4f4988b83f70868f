//! One heap under the feature `checked`. Nothing here reports a misuse: it is only noted.
//!
//! # Invariants
//! - **Guarded**: every run in use is one block, live or in quarantine, with a sealed header.

use core::alloc::Layout;
use core::iter;
use core::ops::Range;
use core::ptr::NonNull;

use super::{Effort, Heap};
use crate::advice::Advice;
use crate::checked::{Era, Guarded, HEADER_BYTES, LEAST_GUARDS, Misuse, MisuseKind, State, extent};
use crate::chunk::Chunk;
use crate::error::{AllocError, Corruption, ensure};
use crate::runs::Runs;
use crate::runs::vet::{Broken, Request, is_at_hand, is_edge, next_edge};
use crate::stats::Stats;
use crate::units::{GRANULE, PAGE, charge};

/// A block stays in quarantine until this part of the heap has been freed after it, or this many
/// bytes.
const QUARANTINE: (usize, usize) = (16, 1 << 20);

/// Runs of one bin that a request looks at, before it gives up the quarantine and looks at all.
const DEPTH: usize = 4;

/// The block at `addr`, which may be anywhere in `chunk`, if a sealed header precedes it.
#[inline]
fn guarded_at(chunk: Chunk, addr: usize, era: Era) -> Option<Guarded> {
    let header = addr.checked_sub(HEADER_BYTES)?..addr;
    let is_readable = addr.is_multiple_of(GRANULE) && is_at_hand(chunk, header);
    // SAFETY: the header is at hand.
    let guarded = is_readable.then(|| unsafe { Guarded::read(chunk.at(addr), era) })??;
    // Stray bytes may pass for a header, with an end that is not fit to read.
    let end = guarded.run().end;
    is_at_hand(chunk, end - 1..end).then_some(guarded)
}

/// Says why there is no block at `addr`.
#[cold]
fn diagnose(chunk: Chunk, addr: usize, era: Era) -> Misuse {
    let granule = addr & !(GRANULE - 1);
    let is_used = chunk.ready_pages().contains(&(addr / PAGE));
    if !is_used || !(chunk.base()..chunk.limit()).contains(&addr) {
        return Misuse::at(MisuseKind::ForeignPointer, addr);
    }
    if chunk.count_edges(chunk.base()..=granule) % 2 == 1 {
        return Misuse::at(MisuseKind::DoubleFree, addr);
    }
    // The nearest header below is that of the block around `addr`, unless that one is damaged.
    let below = iter::successors(Some(granule), |&at| {
        (at > chunk.base() && !is_edge(chunk, at)).then(|| at - GRANULE)
    })
    .find_map(|start| guarded_at(chunk, start + HEADER_BYTES, era));
    match below {
        Some(around) if addr < around.run().end => around.misuse(MisuseKind::InteriorPointer, addr),
        _ => below
            .and_then(|below| vet_bytes(below).err())
            .unwrap_or(Misuse::at(MisuseKind::WriteBeforeStart, addr)),
    }
}

/// Looks for a stray write to the bytes of a block that are not the user's.
fn vet_bytes(guarded: Guarded) -> Result<(), Misuse> {
    match guarded.state {
        State::Live => guarded.vet_fence(),
        State::Freed(_) => guarded.vet_poison(0..usize::MAX),
    }
}

impl<A: Advice> Heap<A> {
    #[inline]
    pub(crate) fn take_misuse(&mut self) -> Option<Misuse> {
        self.watch.noted.take()
    }

    #[inline]
    fn or_note<T>(&mut self, result: Result<T, Misuse>) -> Option<T> {
        result.map_err(|misuse| self.watch.note(misuse)).ok()
    }

    /// Runs `step`, and if it finds the lists broken, once more when they are mended.
    #[inline]
    fn mending<T>(&mut self, step: impl Fn(&mut Runs<A>) -> Result<T, Broken>) -> Option<T> {
        step(&mut self.runs)
            .or_else(|Broken(address)| {
                self.watch
                    .note(Misuse::at(MisuseKind::BrokenFreeList, address));
                self.runs.rebuild();
                step(&mut self.runs)
            })
            .ok()
    }

    /// Mends the lists if they are broken, for code that follows them on trust.
    pub(super) fn vet_lists(&mut self) {
        self.mending(|runs| runs.vet_lists());
    }

    #[inline]
    fn cut(&mut self, layout: Layout, depth: usize, resident: bool) -> Result<Guarded, AllocError> {
        let request = Request {
            len: extent(layout.size()).ok_or(AllocError::NoRoom)?,
            align: layout.align().max(GRANULE),
            offset: HEADER_BYTES,
            depth,
            resident,
        };
        let run = self.mending(|runs| runs.allocate_vetted(request));
        let run = run.ok_or(AllocError::NoRoom)??;
        let charged = charge(layout.size());
        self.counters.allocated(charged);
        self.watch.guard_bytes += request.len - charged;
        if self.watch.era == Era::NONE {
            self.watch.era = Era::next();
        }
        // SAFETY: the run is new, and as long as the block's extent.
        Ok(unsafe { Guarded::create(run, layout, self.watch.era) })
    }

    pub(crate) fn allocate_guarded(
        &mut self,
        layout: Layout,
        effort: Effort,
    ) -> Result<NonNull<u8>, AllocError> {
        let patrol = self.watch.quarantine.patrol(layout.size());
        self.or_note(patrol);
        let mut result = self.cut(layout, DEPTH, false);
        if result.is_err() && !effort.is_bounded() && layout.size() <= self.free() {
            self.evict(0);
            result = self.cut(layout, usize::MAX, false);
            if matches!(result, Err(AllocError::PagesRefused)) {
                result = self.cut(layout, usize::MAX, true).or_else(|_| {
                    self.purge();
                    self.cut(layout, usize::MAX, false)
                });
            }
        }
        if result.is_err() && effort == Effort::Last {
            self.count_failure();
        }
        result.map(Guarded::block)
    }

    /// Allocates with no advice call, and so leaves the quarantine as it is.
    pub(crate) fn take_resident_guarded(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.cut(layout, usize::MAX, true).ok().map(Guarded::block)
    }

    /// Allocates with no patrol, and leaves the quarantine as it is.
    pub(super) fn allocate_exact_guarded(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.cut(layout, usize::MAX, false).ok().map(Guarded::block)
    }

    /// The block at `block`, if it is a live one of `layout` with its fence whole. An alignment is
    /// compared only if `exactly`.
    #[inline]
    fn vet(&self, block: NonNull<u8>, layout: Layout, exactly: bool) -> Result<Guarded, Misuse> {
        let addr = block.addr().get();
        let chunk = self.runs.chunks().find(addr);
        let chunk = chunk.ok_or_else(|| Misuse::foreign(block))?;
        let era = self.watch.era;
        let guarded = guarded_at(chunk, addr, era).ok_or_else(|| diagnose(chunk, addr, era))?;
        let own = guarded.layout;
        if guarded.state != State::Live {
            Err(guarded.misuse(MisuseKind::DoubleFree, addr))
        } else if own.size() != layout.size() || exactly && own != layout {
            Err(guarded.wrong_layout(layout))
        } else {
            guarded.vet_fence().map(|()| guarded)
        }
    }

    /// The live block of `layout` at `block`. If there is none, that is noted.
    #[inline]
    pub(crate) fn live_block(&mut self, block: NonNull<u8>, layout: Layout) -> Option<Guarded> {
        self.or_note(self.vet(block, layout, true))
    }

    /// Frees a block, unless it is misused.
    ///
    /// # Safety
    /// If `block` is a live block of `layout`, it must be unused from now on.
    pub(crate) unsafe fn deallocate_guarded(
        &mut self,
        block: NonNull<u8>,
        layout: Layout,
    ) -> Option<()> {
        let guarded = self.live_block(block, layout)?;
        self.hold(guarded);
        self.evict((self.size() / QUARANTINE.0).min(QUARANTINE.1));
        Some(())
    }

    /// Frees a block with no quarantine, so that its room can be used at once.
    ///
    /// # Safety
    /// As for [`deallocate_guarded`](Self::deallocate_guarded).
    pub(super) unsafe fn deallocate_exact_guarded(&mut self, block: NonNull<u8>, layout: Layout) {
        if let Some(guarded) = self.live_block(block, layout) {
            self.discharge(guarded);
            guarded.erase();
            self.release(guarded.run());
        }
    }

    /// Frees those of `headers` that lie in this heap, and returns the others. They are the headers
    /// of blocks whose free was put off, and their alignment is no longer known.
    ///
    /// # Safety
    /// As for [`deallocate_guarded`](Self::deallocate_guarded), for each block.
    pub(super) unsafe fn give_batch_guarded<'a>(
        &mut self,
        mut headers: &'a mut [NonNull<u8>],
        size: usize,
    ) -> &'a mut [NonNull<u8>] {
        let layout = Layout::from_size_align(size, 1).unwrap_or(Layout::new::<()>());
        while let Some(at) = headers.iter().position(|&header| self.owns(header)) {
            let block = headers[at].map_addr(|addr| addr.saturating_add(HEADER_BYTES));
            if let Some(guarded) = self.or_note(self.vet(block, layout, false)) {
                self.hold(guarded);
            }
            headers.swap(0, at);
            headers = &mut headers[1..];
        }
        headers
    }

    fn discharge(&mut self, guarded: Guarded) {
        let charged = charge(guarded.layout.size());
        self.counters.freed(charged);
        self.watch.guard_bytes -= guarded.run().len() - charged;
    }

    /// Puts a live block, which is unused from now on, in quarantine. This makes no advice call.
    #[inline]
    pub(crate) fn hold(&mut self, guarded: Guarded) {
        self.discharge(guarded);
        let linked = self.watch.quarantine.push(guarded);
        self.or_note(linked);
    }

    /// Frees for good each block after which at least `keep` bytes have entered the quarantine.
    #[inline]
    pub(super) fn evict(&mut self, keep: usize) {
        loop {
            let oldest = self.watch.quarantine.pop(keep);
            let Some(Some(guarded)) = self.or_note(oldest) else {
                return;
            };
            self.or_note(guarded.vet_poison(0..usize::MAX));
            guarded.erase();
            self.release(guarded.run());
        }
    }

    /// Frees `run`, which is all or the end of a block's extent that nothing uses.
    #[inline]
    fn release(&mut self, run: Range<usize>) {
        self.mending(|runs| {
            // SAFETY: an extent is whole granules of a chunk, in use until now.
            unsafe {
                let chunk = runs.chunks().of(run.start);
                runs.vet_neighbours(chunk, run.clone())?;
                runs.release(chunk, run.clone());
            }
            Ok(())
        });
    }

    /// Resizes a block where it lies, and returns whether it could, or `None` if it is misused.
    /// Shrinking never fails.
    ///
    /// # Safety
    /// If `block` is a live block of layout `old`, it must be the caller's.
    pub(crate) unsafe fn resize_guarded(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new_size: usize,
    ) -> Option<bool> {
        let guarded = self.live_block(block, old)?;
        if new_size == old.size() {
            guarded.take_label();
            return Some(true);
        }
        let run = guarded.run();
        let new = Layout::from_size_align(new_size, old.align()).ok();
        let Some((new, len)) = new.zip(extent(new_size)) else {
            return Some(false);
        };
        if len < run.len() {
            self.release(run.start + len..run.end);
        } else if len > run.len() {
            // SAFETY: an extent is a block of a chunk, and both lengths are whole granules.
            let grown = self.mending(|runs| unsafe {
                let chunk = runs.chunks().of(run.start);
                runs.vet_neighbours(chunk, run.clone())?;
                Ok(runs.grow_up(chunk, run.end, len - run.len()))
            });
            if grown != Some(true) {
                return Some(false);
            }
        }
        // SAFETY: the run now has the length of the new extent.
        unsafe { guarded.set_layout(new) };
        let (was, is) = (charge(old.size()), charge(new_size));
        self.counters.shrank(was);
        self.counters.grew(is);
        self.watch.guard_bytes = self.watch.guard_bytes + (len - is) - (run.len() - was);
        Some(true)
    }

    /// `stats`, with the guards as metadata.
    pub(super) fn with_guards(&self, mut stats: Stats) -> Stats {
        stats.metadata_bytes += self.watch.guard_bytes;
        stats.free_bytes = stats.free_bytes.saturating_sub(self.watch.guard_bytes);
        stats.largest_free_bytes = self.runs.longest_vetted().saturating_sub(LEAST_GUARDS);
        stats
    }

    /// Audits the runs, and then every header, fence and poisoned byte.
    pub(super) fn check_guarded(&self) -> Result<(), Corruption> {
        self.runs.check(0)?;
        let (mut live, mut guards) = (0, 0);
        for chunk in self.runs.chunks().iter() {
            let mut at = chunk.base();
            while at < chunk.limit() {
                if is_edge(chunk, at) {
                    at = next_edge(chunk, at + GRANULE).unwrap_or(chunk.limit());
                    if at == chunk.limit() {
                        break;
                    }
                }
                let damaged = |invariant, address| Corruption { invariant, address };
                let guarded = guarded_at(chunk, at + HEADER_BYTES, self.watch.era)
                    .ok_or(damaged("Guarded", at))?;
                let is_live = guarded.state == State::Live;
                let invariant = if is_live { "Fenced" } else { "Poisoned" };
                vet_bytes(guarded).map_err(|misuse| damaged(invariant, misuse.address))?;
                if is_live {
                    let charged = charge(guarded.layout.size());
                    live += charged;
                    guards += guarded.run().len() - charged;
                }
                at = guarded.run().end;
            }
        }
        let counted = (self.used(), self.watch.guard_bytes);
        ensure((live, guards) == counted, "Charged", 0)
    }
}
