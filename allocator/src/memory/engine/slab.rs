//! One slab: a run cut into equal blocks.
//!
//! ```text
//! | links, counts, a bit for each free block | unused | block | block | ... | block |
//! ^ a multiple of the slab's length
//! ```
//!
//! The header takes the place of the free run's head, which a burst's last slab has just
//! written. The blocks are packed against the end, so each is as aligned as its length allows. Free
//! blocks are bits, not a list: a batch moves without a chain of cache misses, and comes out in
//! address order.
//!
//! # Invariants
//! - **Tallied**: the words up to that of bit `capacity` are initialised. `free` of their bits are
//!   set, all below `capacity`.

use core::array;
use core::mem::MaybeUninit;

use crate::base::*;
use crate::guard::{SEAL_STEP, SEALED, seal};

/// The length of a slab, and its alignment.
pub(crate) const SLAB: usize = 32 << 10;

/// Bytes of a slab that hold no blocks, at the least.
pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

const BITS: usize = usize::BITS as usize;
const WORDS: usize = SLAB / GRANULE / BITS;

/// The shift that goes with [`Counts::reciprocal`]. It is exact for the offsets of blocks.
const RECIPROCAL_SHIFT: u32 = 16;
const _: () = assert!(SLAB < 1 << RECIPROCAL_SHIFT && RECIPROCAL_SHIFT <= 16);

/// For each small class, a slab's capacity and [`Counts::reciprocal`].
static CUTS: [(u32, u32); SMALL_CLASSES] = {
    let mut cuts = [(0, 0); SMALL_CLASSES];
    let mut granules = 1;
    while granules <= SMALL_CLASSES {
        let capacity = (SLAB - HEADER_BYTES) / GRANULE / granules;
        let reciprocal = (1usize << RECIPROCAL_SHIFT).div_ceil(granules);
        cuts[granules - 1] = (capacity as u32, reciprocal as u32);
        granules += 1;
    }
    cuts
};

pub(super) type Link = Option<Slab>;

#[repr(C)]
struct Header {
    next: Link,
    /// What points at this slab, while it is in a list.
    back: *mut Link,
    counts: Counts,
    seals: [usize; SEALED as usize],
    bits: [MaybeUninit<usize>; WORDS],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Counts {
    /// Two to the [`RECIPROCAL_SHIFT`], over the granules in a block, rounded up.
    reciprocal: u32,
    block_len: u32,
    capacity: u32,
    free: u32,
}

/// The number of the block that begins `offset` bytes after the first.
#[inline]
fn index_at(offset: usize, reciprocal: u32) -> usize {
    (offset * reciprocal as usize) >> (RECIPROCAL_SHIFT + GRANULE.ilog2())
}

/// A pointer to a slab's header, with its chunk's provenance. Holding one proves that the header is
/// initialised, until the slab dissolves. It is read by value, so no reference outlives a write.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Slab(NonNull<Header>);

impl Slab {
    /// Makes a slab whose blocks are all free.
    ///
    /// # Safety
    /// `run` must be [`SLAB`] bytes, so aligned, that nothing else uses. `class` must be small.
    pub(super) unsafe fn create(run: NonNull<u8>, class: SizeClass) -> Self {
        let (capacity, reciprocal) = CUTS[class.index() % SMALL_CLASSES];
        let counts = Counts {
            reciprocal,
            block_len: class.exact_len() as u32,
            capacity,
            free: capacity,
        };
        // SAFETY: the caller gave the run, and the header begins it. That takes some of the slab,
        // so the bits stop short of the last word's end.
        unsafe {
            let slab = Self::of(run);
            slab.0.write(Header {
                next: None,
                back: ptr::null_mut(),
                counts,
                seals: [0; SEALED as usize],
                bits: [MaybeUninit::uninit(); WORDS],
            });
            let (bits, whole) = (slab.words(), capacity as usize / BITS);
            bits.write_bytes(!0, whole);
            bits.add(whole).write((1 << (capacity as usize % BITS)) - 1);
            (*slab.0.as_ptr()).seals = slab.seals();
            slab
        }
    }

    /// # Safety
    /// `inside` must point into a slab, with its chunk's provenance.
    #[inline]
    pub(super) unsafe fn of(inside: NonNull<u8>) -> Self {
        let header = inside.as_ptr().map_addr(|addr| addr & !(SLAB - 1));
        // SAFETY: the header lies in the slab, so it is not at null.
        Self(unsafe { NonNull::new_unchecked(header.cast()) })
    }

    #[inline]
    fn counts(self) -> Counts {
        // SAFETY: a `Slab` points at a header.
        unsafe { (*self.0.as_ptr()).counts }
    }

    #[inline]
    fn words(self) -> *mut usize {
        // SAFETY: a `Slab` points at a header.
        unsafe { &raw mut (*self.0.as_ptr()).bits }.cast()
    }

    #[inline]
    pub(super) fn start(self) -> NonNull<u8> {
        self.0.cast()
    }

    /// The offset of the first block.
    #[inline]
    fn first(self) -> usize {
        SLAB - self.capacity() * self.block_len()
    }

    /// The word of bits at `index`, or zero if it has none for any block.
    fn word(self, index: usize) -> usize {
        match index <= self.capacity() / BITS && index < WORDS {
            // SAFETY: by *Tallied* it is initialised.
            true => unsafe { self.words().add(index).read() },
            false => 0,
        }
    }

    /// The header's address, which a damaged link may have anywhere.
    pub(super) fn addr(self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub(super) fn block_len(self) -> usize {
        self.counts().block_len as usize
    }

    #[inline]
    pub(super) fn free(self) -> usize {
        self.counts().free as usize
    }

    #[inline]
    pub(super) fn capacity(self) -> usize {
        self.counts().capacity as usize
    }

    /// Fills `slots` with the lowest free blocks, the lowest of all in the last slot.
    ///
    /// # Safety
    /// There must be as many free blocks as slots.
    #[inline]
    pub(super) unsafe fn take(self, slots: &mut [MaybeUninit<NonNull<u8>>]) {
        let block_len = self.block_len();
        debug_assert!(slots.len() <= self.free());
        // SAFETY: a `Slab` points at a header. By *Tallied* the words hold enough set bits for
        // the slots, and each names a block inside the slab.
        unsafe {
            (*self.0.as_ptr()).counts.free -= slots.len() as u32;
            let mut word = self.words();
            let (mut bits, mut first) = (*word, self.start().add(self.first()));
            for slot in slots.iter_mut().rev() {
                while bits == 0 {
                    *word = 0;
                    word = word.add(1);
                    (bits, first) = (*word, first.add(BITS * block_len));
                }
                slot.write(first.add(bits.trailing_zeros() as usize * block_len));
                bits &= bits - 1;
            }
            *word = bits;
            (*self.0.as_ptr()).seals = self.seals();
        }
    }

    /// Whether `block` lies in this slab.
    #[inline]
    pub(super) fn holds(self, block: NonNull<u8>) -> bool {
        block.addr().get() ^ self.addr() < SLAB
    }

    /// Frees `blocks`, and returns how many they were.
    ///
    /// # Safety
    /// They must be blocks of this slab that are not free, each there once.
    #[inline]
    pub(super) unsafe fn give(self, blocks: impl IntoIterator<Item = NonNull<u8>>) -> usize {
        let (first, reciprocal) = (self.addr() + self.first(), self.counts().reciprocal);
        let (free, mut count) = (self.counts().free, 0);
        // SAFETY: a `Slab` points at a header, and a block's index is below `capacity`.
        unsafe {
            for block in blocks {
                debug_assert!(self.holds(block) && (SEALED || self.is_taken(block.addr().get())));
                let index = index_at(block.addr().get() - first, reciprocal);
                *self.words().add(index / BITS) |= 1 << (index % BITS);
                for sealed in &mut (*self.0.as_ptr()).seals {
                    *sealed =
                        sealed.wrapping_add(SEAL_STEP.wrapping_mul(1 + (1 << (index % BITS))));
                }
                count += 1;
            }
            (*self.0.as_ptr()).counts.free = free + count as u32;
        }
        count
    }

    /// The stretches of the slab, as offsets, that are not blocks in use. They are read from a copy
    /// of the header, so the slab's bytes may be written meanwhile.
    pub(super) fn gaps(self) -> impl Iterator<Item = Range<usize>> {
        let (first, capacity, block_len) = (self.first(), self.capacity(), self.block_len());
        let bits: [usize; WORDS] = array::from_fn(|index| self.word(index));
        let is_taken =
            move |&index: &usize| bits[index / BITS % WORDS] & (1 << (index % BITS)) == 0;
        let mut from = 0;
        let ends = (0..capacity)
            .filter(is_taken)
            .map(move |index| first + index * block_len)
            .chain([SLAB]);
        ends.map(move |end| mem::replace(&mut from, end + block_len)..end)
            .filter(|gap| !gap.is_empty())
    }

    /// Whether a block begins at `addr` and is not free.
    pub(super) fn is_taken(self, addr: usize) -> bool {
        (addr % SLAB)
            .checked_sub(self.first())
            .is_some_and(|offset| {
                let index = index_at(offset, self.counts().reciprocal);
                index * self.block_len() == offset
                    && self.word(index / BITS) & (1 << (index % BITS)) == 0
            })
    }

    /// Whether the counts are those of a class. Until they are, only the plain fields may be read.
    #[inline]
    pub(super) fn is_counted(self) -> bool {
        let (counts, class) = (self.counts(), SizeClass::exact(self.block_len()));
        CUTS.get(class.index()) == Some(&(counts.capacity, counts.reciprocal))
            && class.exact_len() == self.block_len()
            && counts.free <= counts.capacity
    }

    /// The seal that its bits and its count of them should have.
    #[inline]
    fn seals(self) -> [usize; SEALED as usize] {
        let words = (0..=self.capacity() / BITS).map(|index| self.word(index));
        array::from_fn(|_| {
            seal(
                self.addr(),
                words.clone().fold(self.free(), usize::wrapping_add),
            )
        })
    }

    /// Whether they have it.
    #[inline]
    pub(super) fn is_sealed(self) -> bool {
        // SAFETY: a `Slab` points at a header.
        self.seals() == unsafe { (*self.0.as_ptr()).seals }
    }

    /// Whether the header agrees with itself.
    pub(super) fn is_tallied(self) -> bool {
        let ones = |index| self.word(index).count_ones() as usize;
        self.is_counted()
            && self.is_sealed()
            && (0..WORDS).map(ones).sum::<usize>() == self.free()
            && self.word(self.capacity() / BITS) >> (self.capacity() % BITS) == 0
    }

    pub(super) fn next_link(self) -> *mut Link {
        // SAFETY: a `Slab` points at a header.
        unsafe { &raw mut (*self.0.as_ptr()).next }
    }

    pub(super) fn back(self) -> *mut Link {
        // SAFETY: a `Slab` points at a header.
        unsafe { (*self.0.as_ptr()).back }
    }

    /// # Safety
    /// The slab must be in no list, and `head` must lead one.
    #[inline]
    pub(super) unsafe fn link(self, head: *mut Link) {
        // SAFETY: the caller's promise; a link leads to a slab.
        unsafe {
            let next = head.replace(Some(self));
            (*self.0.as_ptr()).next = next;
            (*self.0.as_ptr()).back = head;
            if let Some(next) = next {
                (*next.0.as_ptr()).back = self.next_link();
            }
        }
    }

    /// # Safety
    /// `from` must lead a list, and `to` an empty one.
    pub(super) unsafe fn move_list(from: *mut Link, to: *mut Link) {
        // SAFETY: the caller's promise; a link leads to a slab.
        unsafe {
            to.write(from.replace(None));
            to.read().inspect(|first| (*first.0.as_ptr()).back = to);
        }
    }

    /// # Safety
    /// The slab must be in a list.
    #[inline]
    pub(super) unsafe fn unlink(self) {
        // SAFETY: in a list, `back` points at a link and `next` leads to a slab.
        unsafe {
            let Header { next, back, .. } = *self.0.as_ptr();
            back.write(next);
            if let Some(next) = next {
                (*next.0.as_ptr()).back = back;
            }
        }
    }
}
