//! The keys: a hash table of fixed size, with no lock, whose idle entries are used again.
//!
//! Two callers that race to add one key may add it twice. Queries merge by name, so that costs
//! only an entry.
//!
//! # Invariants
//! - **Pinned**: blocks are added to a key only while it is pinned, or reserved.
//! - **Settled**: a key is rewritten only while it has no pin and no bytes. With *Pinned*, the bytes
//!   of a key with no pin only fall, so once they read as zero, they are.
#![forbid(unsafe_code)]

use core::array;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::cell::{Cell, Step};
use super::context::{Context, Cpu, KeyId};
use super::tag::{MAX_DEPTH, Site, TAG_WORDS, Tag};
use crate::base::*;

/// The key of blocks with no scope. Its tag is empty.
pub(super) const SYSTEM: usize = 0;
/// The key of blocks whose own found no room.
pub(super) const UNATTRIBUTED: usize = 1;
/// Keys that are never rewritten, and need no pin.
pub(super) const RESERVED: usize = 2;

/// The low half of an entry's state counts its pins. All ones means that it is being written.
const PINS: usize = (1 << (usize::BITS / 2)) - 1;
/// The high half counts pins that have ended, so that an unchanged state proves there was none.
const TICK: usize = PINS + 1;

pub(super) struct Entry {
    state: AtomicUsize,
    tag: [AtomicUsize; TAG_WORDS],
}

pub(super) type Frames = [AtomicUsize; MAX_DEPTH];

/// The memory of a table, but for its call stacks.
pub(super) struct Storage<const KEYS: usize, const CPUS: usize> {
    cells: [[Cell; KEYS]; CPUS],
    entries: [Entry; KEYS],
    hashes: [AtomicU32; KEYS],
}

impl<const KEYS: usize, const CPUS: usize> Storage<KEYS, CPUS> {
    pub(super) const fn new() -> Self {
        const {
            assert!(
                RESERVED < KEYS && KEYS <= 1 << 16,
                "tags need 3 to 65,536 keys"
            );
            assert!(0 < CPUS && CPUS <= 1 << 12, "tags need 1 to 4,096 CPUs");
        }
        Self {
            cells: [const { [const { Cell::new() }; KEYS] }; CPUS],
            entries: [const {
                Entry {
                    state: AtomicUsize::new(0),
                    tag: [const { AtomicUsize::new(0) }; TAG_WORDS],
                }
            }; KEYS],
            hashes: [const { AtomicU32::new(0) }; KEYS],
        }
    }

    #[inline(always)]
    pub(super) fn table<'a>(&'a self, sites: &'a [Frames]) -> Table<'a> {
        Table {
            cells: self.cells.as_flattened(),
            entries: &self.entries,
            hashes: &self.hashes,
            sites,
        }
    }
}

/// A view of a table of any size. Where it is inlined, its lengths are constants.
#[derive(Clone, Copy)]
#[allow(unreachable_pub, reason = "the sealed trait names it")]
pub struct Table<'a> {
    /// Each CPU's cells lie together.
    cells: &'a [Cell],
    entries: &'a [Entry],
    /// Zero for an entry that has never been used.
    hashes: &'a [AtomicU32],
    /// One for each key, or none.
    sites: &'a [Frames],
}

impl<'a> Table<'a> {
    #[inline]
    pub(super) fn keys(self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn cpus(self) -> usize {
        self.cells.len() / self.keys()
    }

    #[inline]
    pub(super) fn has_sites(self) -> bool {
        !self.sites.is_empty()
    }

    /// The scope word for `key`. It lies within this table, so no other takes it for its own.
    #[inline]
    pub(super) fn word_of(self, key: usize) -> usize {
        self.cells.as_ptr().addr() + key
    }

    #[inline]
    pub(super) fn key_of_word(self, word: usize) -> usize {
        Some(word.wrapping_sub(self.word_of(0)))
            .filter(|&key| key < self.keys())
            .unwrap_or(SYSTEM)
    }

    #[inline]
    pub(super) fn key_of_cell(self, cell: u32) -> KeyId {
        KeyId((cell as usize % self.keys()) as u16)
    }

    /// Adds a block to this CPU's cell of `key`, which is pinned. Returns the cell's number.
    #[inline(always)]
    pub(super) fn add<C: Context>(self, key: usize, size: usize) -> u32 {
        let counted = C::with_cpu(
            #[inline(always)]
            move |cpu| match cpu {
                Cpu::Exclusive(cpu) if cpu < self.cpus() => {
                    let cell = cpu * self.keys() + key;
                    self.cells[cell].count_own(size, Step::Up);
                    Ok(cell)
                }
                Cpu::Exclusive(cpu) | Cpu::Shared(cpu) => Err(cpu),
            },
        );
        match counted {
            Ok(cell) => cell as u32,
            Err(cpu) => {
                let cell = cpu % self.cpus() * self.keys() + key;
                self.cells[cell].count_shared(size, Step::Up);
                cell as u32
            }
        }
    }

    /// Takes a block off the cell numbered `number`, which an overrun may have made any number.
    #[inline(always)]
    pub(super) fn remove<C: Context>(self, number: u32, size: usize) {
        let (number, key) = (number as usize, self.key_of_word(C::scope_word()));
        let counted = C::with_cpu(
            #[inline(always)]
            move |cpu| {
                let first = match cpu {
                    Cpu::Exclusive(cpu) if cpu < self.cpus() => cpu * self.keys(),
                    _ => return false,
                };
                // Many blocks are freed in the scope that made them. Guessing so lets the count go
                // ahead while the trailer is still being fetched.
                let likely = &self.cells[first + key];
                if number.wrapping_sub(first) == key {
                    likely.count_own(size, Step::Down);
                    return true;
                }
                let own = self.cells[first..][..self.keys()].get(number.wrapping_sub(first));
                own.inspect(|cell| cell.count_own(size, Step::Down))
                    .is_some()
            },
        );
        if !counted && let Some(cell) = self.cells.get(number) {
            cell.count_shared(size, Step::Down);
        }
    }

    /// The cells of `key`, from CPU 0 up.
    pub(super) fn cells(self, key: usize) -> impl Iterator<Item = &'a Cell> {
        self.cells[key..].iter().step_by(self.keys())
    }

    fn is_idle(self, key: usize) -> bool {
        self.cells(key).all(|cell| cell.bytes() == 0)
    }

    /// The tag of a key that is pinned or has blocks.
    pub(super) fn tag(self, key: usize) -> Tag {
        Tag::from_words(self.words(key))
    }

    fn words(self, key: usize) -> [usize; TAG_WORDS] {
        array::from_fn(|index| self.entries[key].tag[index].load(Relaxed))
    }

    /// The site of a key that is pinned or has blocks.
    pub(super) fn site(self, key: usize) -> Site {
        self.sites.get(key).map_or(Site::NONE, |frames| {
            Site(array::from_fn(|index| frames[index].load(Relaxed)))
        })
    }

    /// Calls `f` for each key that has blocks, but for [`UNATTRIBUTED`], with the key pinned.
    pub(super) fn for_each_live(self, mut f: impl FnMut(usize)) {
        let used = self
            .others()
            .filter(|&key| self.hashes[key].load(Relaxed) != 0);
        for key in [SYSTEM].into_iter().chain(used) {
            if !self.is_idle(key) && self.pin(key) {
                f(key);
                self.unpin(key);
            }
        }
    }

    fn others(self) -> Range<usize> {
        RESERVED..self.keys()
    }

    /// Fails if the key is being written, or has all the pins that it can count.
    fn pin(self, key: usize) -> bool {
        let pinned = |state| (state & PINS < PINS - 1).then(|| state + 1);
        key < RESERVED
            || (self.entries[key]
                .state
                .fetch_update(Acquire, Relaxed, pinned))
            .is_ok()
    }

    pub(super) fn unpin(self, key: usize) {
        if key >= RESERVED {
            self.entries[key].state.fetch_add(TICK - 1, Release);
        }
    }

    /// Finds or makes the key for `tag`, and pins it.
    pub(super) fn intern(self, tag: Tag) -> Option<usize> {
        match tag == Tag::new() {
            true => Some(SYSTEM),
            false => self.intern_words(tag.to_words(), &Site::NONE),
        }
    }

    /// Finds or makes the key for the tag of `key` at `site`, and pins it.
    pub(super) fn intern_site(self, key: usize, site: &Site) -> Option<usize> {
        self.intern_words(self.words(key), site)
    }

    fn intern_words(self, words: [usize; TAG_WORDS], site: &Site) -> Option<usize> {
        let hash = hash(words.iter().chain(site.frames()));
        let home = RESERVED + ((u64::from(hash) * self.others().len() as u64) >> 32) as usize;
        let mut probes = (home..self.keys()).chain(RESERVED..home);
        for key in probes.clone() {
            match self.hashes[key].load(Relaxed) {
                0 => break,
                found if found == hash && self.pin(key) => {
                    if self.words(key) == words && self.site(key) == *site {
                        return Some(key);
                    }
                    self.unpin(key);
                }
                _ => {}
            }
        }

        let key = probes.find(|&key| self.claim(key))?;
        let entry = &self.entries[key];
        let frames = self.sites.get(key).into_iter().flatten().zip(site.0);
        for (place, word) in entry.tag.iter().zip(words).chain(frames) {
            place.store(word, Relaxed);
        }
        self.hashes[key].store(hash, Relaxed);
        entry.state.fetch_sub(PINS - 1, Release);
        Some(key)
    }

    /// Takes an entry for writing, if *Settled* allows.
    fn claim(self, key: usize) -> bool {
        let state = &self.entries[key].state;
        let seen = state.load(Acquire);
        seen & PINS == 0
            && self.is_idle(key)
            && (state.compare_exchange(seen, seen | PINS, Acquire, Relaxed)).is_ok()
    }
}

/// Never zero. Its high bits are the best mixed.
fn hash<'a>(words: impl Iterator<Item = &'a usize>) -> u32 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = words.fold(0u64, |hash, &word| {
        (hash.rotate_left(26) ^ word as u64).wrapping_mul(GOLDEN)
    });
    (mixed >> 32) as u32 | 1
}
