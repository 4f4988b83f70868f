//! A source of chunks that refuses at random, and holds the heap to the contract of `ChunkSource`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use runheap::{ChunkSource, Grant};

use crate::{MIB, Platform, Region, noise};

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

/// What a supplier has been asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trade {
    /// Calls of `grow`.
    pub requests: usize,
    /// Those of them that got nothing.
    pub refusals: usize,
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
}

/// A handle on a supplier. Its clones are the same supplier.
#[derive(Clone)]
pub struct Supplier {
    platform: Option<Platform>,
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
        };
        Self {
            platform,
            state: Arc::new(Mutex::new(state)),
        }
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

// SAFETY: a grant is part of one allocation, which lives until it is released. A method unwinds only
// when the heap has broken its side of the contract, which ends the test.
unsafe impl ChunkSource for Supplier {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        assert!(min_len <= wanted_len);
        let State {
            terms,
            rng,
            chunks,
            latest,
            trade,
        } = &mut *self.state();
        let mut odds = |percent| rng.u32(..100) < percent;
        let (generous, lengthen, zeroed) = (
            odds(terms.generous_percent),
            odds(terms.lengthen_percent),
            odds(50),
        );
        let left = terms.budget - trade.held_bytes;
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

        let lengthen = lengthen && chunks.get(latest).is_some_and(|chunk| chunk.room() >= len);
        if !lengthen {
            let room = if terms.lengthen_percent > 0 {
                4 * MIB
            } else {
                0
            };
            let chunk = Region::new(rng.usize(..), 0, len + room);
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
            unsafe { start.write_bytes(0, len) };
            grant = grant.zeroed();
        }
        Some(if lengthen { grant.lengthening() } else { grant })
    }

    unsafe fn release(&self, bytes: NonNull<[u8]>) {
        let mut state = self.state();
        let chunk = state.chunks.remove(&bytes.addr().get());
        let chunk = chunk.expect("the heap released what it did not hold");
        assert_eq!(
            bytes.len(),
            chunk.len(),
            "the heap released part of a chunk"
        );
        state.trade.held_bytes -= chunk.len();
        state.trade.released_bytes += chunk.len();
        if let Some(platform) = &self.platform {
            platform.release(chunk.start());
        }
        // SAFETY: the heap has given the chunk up, and all of it is usable again.
        unsafe { noise::fill(chunk.start(), chunk.len(), 0) };
    }

    fn caller(&self) -> usize {
        thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| ptr::from_ref(mark).addr())
    }
}
