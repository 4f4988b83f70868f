//! How much memory a heap trades for speed, by its size and how full it is.
//!
//! | Heap | Has |
//! |---|---|
//! | under 512 granules, or over 7/8 full | runs alone |
//! | from there up | a cache, with shallow stacks |
//! | *easy*: at most 3/4 full, now and lately | stacks as deep as their class has needed, and blocks cut in batches |
//! | *roomy*: 8 MiB or more, and at most half full | slabs and padded blocks too |
//!
//! A *thrifty* heap is one that gives pages or chunks back. Its idle memory has other uses, so its
//! stacks stay shallow.

use crate::base::*;
use crate::guard::{Guard, Hooks};
use crate::memory::{History, Order, Shape, Stack};

/// A tight heap empties its cache each time that it fills by this part of what is left.
const FILL_STEPS: usize = 8;

/// A heap reviews its cache each time that it has cut this part of its free bytes.
const REVIEW_STEPS: usize = if COMPACT { 16 } else { 32 };

/// Idle cached bytes that are too many in a heap of any size.
const MAX_IDLE: usize = 4 << 20;

/// A heap that is wary is easy again once it has cut some 64 times its free bytes.
const WARY_REVIEWS: u16 = 64 * REVIEW_STEPS as u16;

/// The depth of a stack's first slots.
const FIRST_DEPTH: usize = 6;

/// The most blocks that are cut at once.
const MAX_BATCH: usize = 32;

/// A program sets up for so many allocations, and keeps much of what it makes then. Blocks cached
/// meanwhile would leave holes among those for good, so only those that are tiny beside
/// the heap are.
const SET_UP: u64 = 1024;

/// All that the choices go by.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(super) size: usize,
    pub(super) used: usize,
    /// Whether the heap has lately been over 3/4 full. Blocks that are cached in a trough would
    /// then be in the way of the long ones that it needs at its next peak.
    pub(super) is_wary: bool,
    pub(super) allocations: u64,
    /// Whether the heap can expect more chunks from a source.
    pub(super) is_elastic: bool,
    pub(super) takes_advice: bool,
}

impl Policy {
    /// The size to go by. A heap that has a source is not as full as it looks.
    #[inline]
    pub(crate) fn nominal_size(self) -> usize {
        match self.is_elastic {
            true if usize::BITS > 32 => self.size << 2,
            true => self.size.saturating_mul(4),
            false => self.size,
        }
    }

    #[inline]
    pub(super) fn free(self) -> usize {
        self.size.saturating_sub(self.used)
    }

    #[inline]
    pub(super) fn is_roomy(self) -> bool {
        let size = self.nominal_size();
        !COMPACT && size >= Shape::ROOMY_HEAP && self.used <= size / 2
    }

    /// Whether to make a slab for blocks of `len`. Its header and its tail waste a point or two for
    /// as long as any of them lives, and the shortest blocks gain the most for that.
    #[inline]
    pub(super) fn allows_slab(self, len: usize) -> bool {
        self.is_roomy() && (len <= 8 * GRANULE || self.used <= self.nominal_size() / 4)
    }

    #[inline]
    fn is_tight(self, used: usize) -> bool {
        used > self.nominal_size() / 4 * 3
    }

    #[inline]
    fn is_easy(self) -> bool {
        !COMPACT && !self.is_wary && !self.is_tight(self.used)
    }

    /// Whether a review goes by what the cache holds, and not by how the heap has filled.
    #[inline]
    pub(super) fn is_at_ease(self) -> bool {
        self.is_easy() || self.is_roomy()
    }

    #[inline]
    fn is_setting_up(self) -> bool {
        self.allocations < SET_UP && !self.is_roomy()
    }

    #[inline]
    fn longest_in_set_up(self) -> usize {
        self.size >> 14
    }

    /// Notes that the heap has had `used` bytes live.
    #[inline]
    pub(super) fn remember(self, history: &mut History, used: usize) {
        if !COMPACT {
            history.wariness = match self.is_tight(used) {
                true => WARY_REVIEWS,
                false => history.wariness.saturating_sub(1),
            };
        }
    }

    #[inline]
    pub(super) fn is_thrifty(self) -> bool {
        self.is_elastic || self.takes_advice
    }

    /// Whether there is memory to spare for a cache, the heap's own or a CPU's.
    #[inline]
    pub(crate) fn allows_cache(self) -> bool {
        Guard::CACHES && self.used < self.nominal_size() / 8 * 7
    }

    /// Whether to leave the room that `order` asks for. A short block is not worth the holes in a
    /// heap that is tight.
    #[inline]
    pub(crate) fn allows(self, order: Order) -> bool {
        order.room == 0 || order.layout.size() > THRIFTY_MAX || !self.is_tight(self.used)
    }

    /// Whether a cache of that shape is missing, or too small.
    #[inline]
    pub(super) fn has_outgrown(self, shape: Shape) -> bool {
        self.nominal_size() / 2 >= shape.made_for()
    }

    /// A request that no cache could serve is no reason to make one.
    #[inline]
    pub(super) fn wants_cache_for(self, len: usize) -> bool {
        let longest = match self.is_thrifty() {
            _ if COMPACT => usize::MAX,
            _ if self.is_setting_up() && self.longest_in_set_up() < GRANULE => 0,
            true if self.is_roomy() => (self.used / 4).clamp(THRIFTY_MAX, MEDIUM_MAX),
            true => THRIFTY_MAX,
            false => MEDIUM_MAX,
        };
        len <= longest.min(self.nominal_size() / 32) && self.allows_cache()
    }

    /// The shape of a new cache, and whether slabs go with it.
    pub(super) fn new_cache(self) -> (Shape, bool) {
        let size = 1 << (usize::BITS - 1 - (self.nominal_size() | 1).leading_zeros());
        (Shape::for_heap(size), !COMPACT && size >= Shape::ROOMY_HEAP)
    }

    /// The next depth for a stack that has proved too shallow, unless it is to stay as it is.
    #[inline]
    pub(super) fn deeper(self, shape: Shape, stack: &Stack<'_>) -> Option<usize> {
        let (class, depth) = (stack.class(), stack.depth());
        if self.is_setting_up() && class.len() > self.longest_in_set_up() {
            return None;
        }
        let next = if depth == 0 {
            FIRST_DEPTH
        } else {
            2 * depth + 2
        };
        let most = match (class.is_exact(), self.is_thrifty()) {
            (true, false) if self.is_easy() => Stack::DEEPEST,
            // What a thrifty heap holds in longer blocks has a limit of its own.
            (false, is_thrifty) if !is_thrifty || class.len() > THRIFTY_MAX => {
                (self.nominal_size() >> 26).clamp(1, 4) * shape.depth(class)
            }
            _ => shape.depth(class),
        };
        Some(next.min(most)).filter(|&next| next > depth)
    }

    /// How many blocks of `len` to cut for a class that has had so many `misses`. At most half of
    /// all that it has been cut can then go unused.
    #[inline]
    pub(super) fn batch(self, len: usize, misses: usize) -> usize {
        let bytes = match self.is_thrifty() {
            true => (self.free() / 64).min(32 << 10),
            false => self.free() / 64,
        };
        // Pages, and multiples of them, come in floods.
        let is_flood = self.is_roomy() && len >= PAGE && len.is_power_of_two();
        let earned = if is_flood { 2 * misses } else { misses / 2 };
        let most = (bytes >> len.ilog2()).clamp(1, MAX_BATCH);
        if self.is_easy() && !self.is_setting_up() {
            earned.clamp(1, most)
        } else {
            1
        }
    }

    /// Whether to empty a cache of `cached` bytes, of which `idle` have not been used since the last
    /// review. It also says when to ask again.
    ///
    /// Cached blocks part free runs, and new blocks would be fitted round them for good. So a heap
    /// that is tight empties its cache now and then as it fills. An easy one does so only when the
    /// program has turned to other sizes, or the runs are being used up.
    #[inline]
    pub(super) fn is_stale(self, history: &mut History, (cached, idle): (usize, usize)) -> bool {
        // The heap allows a cache, so it is not full.
        let free = self.nominal_size().wrapping_sub(self.used);
        history.until_review = free / REVIEW_STEPS;
        history.low_water = history.low_water.min(self.used);
        self.remember(history, self.used);
        if !self.is_at_ease() {
            return self.used - history.low_water > free / FILL_STEPS;
        }
        let most = if self.is_roomy() {
            free / 2
        } else {
            free / 4 * 3
        };
        history.truce = match history.truce {
            _ if cached > most => u8::MAX,
            0 if idle > (free / 4).min(MAX_IDLE) => u8::MAX,
            u8::MAX => u8::MAX,
            truce => truce.saturating_sub(1),
        };
        history.truce == u8::MAX
    }
}
