//! A source of chunks that refuses at random, and holds the heap to the contract of `ChunkSource`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use runheap::{ChunkSource, Grant};

use crate::{GRANULE, KIB, MIB, Platform, Region, noise};

/// A chunk that moves keeps its offset in a page of this size.
const PAGE: usize = 4 * KIB;

/// How a supplier behaves. By default it always gives the least that it is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Of 100 requests, how many are refused.
    pub refuse_percent: u32,
    /// Of 100 grants, how many are as long as the heap would like.
    pub generous_percent: u32,
    /// Of 100 grants, how many lengthen the latest chunk if it has room. Only for one thread.
    pub lengthen_percent: u32,
    /// The most bytes that the heap may hold.
    pub budget: usize,
}

impl Terms {
    /// Never refuses, up to 64 MiB, and never gives more than it must.
    pub const LEAST: Self = Self {
        refuse_percent: 0,
        generous_percent: 0,
        lengthen_percent: 0,
        budget: 64 * MIB,
    };
}

/// How a supplier answers [`ChunkSource::resize`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// It refuses.
    Refuse,
    /// It copies the chunk to a new place.
    Move,
    /// It leaves the chunk where it is, and refuses if that has no room.
    InPlace,
}

/// What a supplier has been asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trade {
    /// Calls of `grow`.
    pub requests: usize,
    /// Those of them that got nothing.
    pub refusals: usize,
    /// Calls of `resize`.
    pub resize_requests: usize,
    /// Those of them that were met.
    pub resizes: usize,
    /// The bytes of the chunks that have come back.
    pub released_bytes: usize,
    /// The chunks that the heap has now.
    pub held_chunks: usize,
    /// Their bytes.
    pub held_bytes: usize,
}

struct State {
    terms: Terms,
    rng: Rng,
    /// By their starts.
    chunks: BTreeMap<usize, Region>,
    latest: usize,
    trade: Trade,
    lengthens_only_to_join: bool,
}

/// Whether a heap is sure to join a grant to a chunk, by the limits of [`Grant::lengthening`].
fn is_sure_to_join(chunk: &Region, len: usize) -> bool {
    let times = 1_900 * GRANULE / 16 / (1 + usize::from(runheap::HARDENED));
    chunk.len() <= times * len.min(8 * KIB) && len < 32 * MIB
}

/// A handle on a supplier. Its clones are the same supplier.
#[derive(Clone)]
pub struct Supplier {
    platform: Option<Platform>,
    takes_back: bool,
    resize: Resize,
    is_lazy: bool,
    state: Arc<Mutex<State>>,
}

impl Supplier {
    /// A supplier whose chunks `platform` governs.
    pub fn new(terms: Terms, platform: Option<Platform>, seed: u64) -> Self {
        let (rng, chunks, trade) = (Rng::with_seed(seed), BTreeMap::new(), Trade::default());
        let state = State {
            terms,
            rng,
            chunks,
            latest: 0,
            trade,
            lengthens_only_to_join: false,
        };
        Self {
            platform,
            takes_back: true,
            resize: Resize::Refuse,
            is_lazy: false,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// The same supplier, but it takes nothing back, and fails the test if it is asked to.
    pub fn taking_nothing_back(self) -> Self {
        Self {
            takes_back: false,
            ..self
        }
    }

    /// The same supplier, with another answer to `resize`.
    pub fn resizing(self, resize: Resize) -> Self {
        Self { resize, ..self }
    }

    /// The same supplier, but its chunks are [lazy](Region::lazy), and have room for all its budget.
    pub fn lazy(self) -> Self {
        Self {
            is_lazy: true,
            ..self
        }
    }

    /// Changes the most bytes that the heap may hold.
    pub fn set_budget(&self, budget: usize) {
        self.state().terms.budget = budget;
    }

    /// The supplier counts a lengthened chunk as one. After this call the heap does too.
    pub(crate) fn lengthen_only_to_join(&self) {
        self.state().lengthens_only_to_join = true;
    }

    /// A chunk with no bytes yet, that can be lengthened to `len` at least.
    fn new_chunk(&self, terms: &Terms, offset: usize, len: usize) -> Region {
        let may_lengthen = terms.lengthen_percent > 0 || self.resize == Resize::InPlace;
        match self.is_lazy {
            true => Region::lazy(offset, 0, if may_lengthen { terms.budget } else { len }),
            false => Region::new(offset, 0, len + usize::from(may_lengthen) * 4 * MIB),
        }
    }

    /// Takes a whole chunk from the heap, and from the platform's care.
    fn take_chunk(&self, state: &mut State, bytes: NonNull<[u8]>) -> Region {
        let chunk = state.chunks.remove(&bytes.addr().get());
        let chunk = chunk.expect("the heap gave up what it did not hold");
        assert_eq!(bytes.len(), chunk.len(), "the heap gave up part of a chunk");
        state.trade.held_bytes -= chunk.len();
        if let Some(platform) = &self.platform {
            platform.release(chunk.start());
        }
        chunk
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// What it has been asked so far.
    pub fn trade(&self) -> Trade {
        let state = self.state();
        Trade {
            held_chunks: state.chunks.len(),
            ..state.trade
        }
    }

    /// The chunk that the heap holds at `addr`, or else the nearest below.
    pub fn chunk_at(&self, addr: usize) -> Option<Range<usize>> {
        Some(
            self.state()
                .chunks
                .range(..=addr)
                .next_back()?
                .1
                .addresses(),
        )
    }

    /// Asserts that nothing has written just outside a chunk.
    pub fn assert_guards(&self) {
        self.state().chunks.values().for_each(Region::assert_guards);
    }
}

// SAFETY: a grant is part of one allocation, which lives until it is released or moved. A method
// unwinds only when the heap has broken its side of the contract, which ends the test.
unsafe impl ChunkSource for Supplier {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        assert!(min_len <= wanted_len);
        let State {
            terms,
            rng,
            chunks,
            latest,
            trade,
            lengthens_only_to_join,
        } = &mut *self.state();
        let mut odds = |percent| rng.u32(..100) < percent;
        let (generous, lengthen, zeroed) = (
            odds(terms.generous_percent),
            odds(terms.lengthen_percent),
            odds(50),
        );
        let left = terms.budget.saturating_sub(trade.held_bytes);
        trade.requests += 1;
        if odds(terms.refuse_percent) || min_len > left {
            trade.refusals += 1;
            return None;
        }
        let len = if generous {
            wanted_len.min(left)
        } else {
            min_len
        };
        trade.held_bytes += len;

        let may_lengthen = |chunk: &Region| {
            chunk.room() >= len && (!*lengthens_only_to_join || is_sure_to_join(chunk, len))
        };
        let lengthen = lengthen && chunks.get(latest).is_some_and(may_lengthen);
        if !lengthen {
            let chunk = self.new_chunk(terms, rng.usize(..), len);
            *latest = chunk.start().addr();
            chunks.insert(*latest, chunk);
        }
        let chunk = chunks.get_mut(latest).unwrap();
        let start = NonNull::new(chunk.start().wrapping_add(chunk.len())).unwrap();
        chunk.lengthen(len);
        if let Some(platform) = &self.platform {
            platform.govern(chunk.start(), chunk.len());
        }
        let mut grant = Grant::new(start, len);
        if zeroed {
            // SAFETY: the bytes were just added to the chunk.
            (!self.is_lazy).then(|| unsafe { start.write_bytes(0, len) });
            grant = grant.zeroed();
        }
        Some(if lengthen { grant.lengthening() } else { grant })
    }

    unsafe fn release(&self, bytes: NonNull<[u8]>) {
        assert!(self.takes_back, "the source takes nothing back");
        let mut state = self.state();
        let chunk = self.take_chunk(&mut state, bytes);
        state.trade.released_bytes += chunk.len();
        // A lazy chunk is unmapped instead.
        if !self.is_lazy {
            // SAFETY: the heap has given the chunk up, and all of it is usable again.
            unsafe { noise::fill(chunk.start(), chunk.len(), 0) };
        }
    }

    fn takes_back(&self) -> bool {
        self.takes_back
    }

    unsafe fn resize(&self, bytes: NonNull<[u8]>, min_len: usize) -> Option<NonNull<[u8]>> {
        let state = &mut *self.state();
        let start = bytes.addr().get();
        let is_resident = |it: &Platform| it.is_resident(start..start + bytes.len());
        assert!(
            self.platform.as_ref().is_none_or(is_resident),
            "a chunk that is to be resized has a volatile page"
        );
        let mut chunk = self.take_chunk(state, bytes);
        let is_met = state.rng.u32(..100) >= state.terms.refuse_percent
            && min_len <= state.terms.budget.saturating_sub(state.trade.held_bytes)
            && match self.resize {
                Resize::Refuse => false,
                Resize::Move => true,
                Resize::InPlace => min_len <= chunk.len() + chunk.room(),
            };
        if is_met && self.resize == Resize::Move {
            let offset = start % PAGE + PAGE * state.rng.usize(..4);
            let mut moved = self.new_chunk(&state.terms, offset, min_len);
            moved.lengthen(min_len);
            // SAFETY: they are two allocations, and both have that many bytes.
            unsafe { (chunk.start()).copy_to(moved.start(), min_len.min(chunk.len())) };
            chunk = moved;
        } else if is_met {
            match min_len.checked_sub(chunk.len()) {
                Some(by) => chunk.lengthen(by),
                None => chunk.shorten(chunk.len() - min_len),
            }
        }
        state.trade.resize_requests += 1;
        state.trade.resizes += usize::from(is_met);
        state.trade.held_bytes += chunk.len();
        if let Some(platform) = &self.platform {
            platform.govern(chunk.start(), chunk.len());
        }
        let bytes = NonNull::slice_from_raw_parts(NonNull::new(chunk.start())?, chunk.len());
        state.chunks.insert(chunk.start().addr(), chunk);
        is_met.then_some(bytes)
    }

    fn caller(&self) -> usize {
        thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| ptr::from_ref(mark).addr())
    }
}
