//! The bytes around a block.
//!
//! ```text
//! | next | size | owner | seal, alignment | the user's bytes | fence |
//! ^ the header                            ^ the block        ^ a word or more
//! ```
//!
//! The seal is a hash of the header, its address, its state and its heap's [`Era`]. So a header is
//! believed only where it was written, by the heap that wrote it, and while nothing else has
//! changed it.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{fmt, slice};

use super::label::{self, LABEL_BYTES, TRAILER_BYTES};
use super::{Misuse, MisuseKind};
use crate::units::{GRANULE, WORD, charge};

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

/// Bytes of a header and the shortest fence.
pub(crate) const LEAST_GUARDS: usize = HEADER_BYTES + WORD;

const FENCE: u8 = 0xfd;
const POISON: u8 = 0x5a;

/// A longer block is poisoned only this far, so that freeing it does not fault all its pages in.
const MAX_POISON: usize = 16 << 20;

/// The bits below the seal: the alignment's logarithm, and whether the block has a label.
const ALIGN: usize = 63;
const LABELLED: usize = 64;
const UNSEALED: usize = ALIGN | LABELLED;

/// What is left of a header of whole granules.
pub(super) const OWNER_BYTES: usize = (3 * WORD + 20).next_multiple_of(GRANULE) - 3 * WORD;

/// Text, and then zeros. A stray write may have made it anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct OwnerName(pub(super) [u8; OWNER_BYTES]);

impl OwnerName {
    fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub(super) fn as_str(&self) -> &str {
        self.bytes()
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Write for OwnerName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = self.bytes().len();
        (self.0.iter_mut().skip(len).zip(text.bytes())).for_each(|(to, byte)| *to = byte);
        Ok(())
    }
}

impl fmt::Debug for OwnerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The first two words are laid out as a node of `smp::deferred` is, so a live block can wait there.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    next: Option<NonNull<u8>>,
    size: usize,
    owner: [u8; OWNER_BYTES],
    sealed: usize,
}

const _: () = assert!(HEADER_BYTES.is_multiple_of(GRANULE));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Live,
    /// In quarantine, where the block at this address came next.
    Freed(Option<NonNull<u8>>),
}

/// Tells a heap's headers from those that an earlier heap left in the same memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Era(usize);

impl Era {
    /// That of a heap which has had no block. No header has it.
    pub(crate) const NONE: Self = Self(0);

    /// Not every target can add atomically. Heaps that race here may share an era, which costs no
    /// more than this one check.
    #[cold]
    pub(crate) fn next() -> Self {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        let era = LAST.load(Relaxed).wrapping_add(1).max(1);
        LAST.store(era, Relaxed);
        Self(era)
    }
}

impl Header {
    fn seal(&self, block: NonNull<u8>, state: State, era: Era) -> usize {
        let state = match state {
            State::Live => 1,
            State::Freed(next) => next.map_or(0, |next| next.addr().get()) ^ 2,
        };
        let fields = self.sealed & UNSEALED;
        let words = [era.0, block.addr().get(), self.size, fields, state];
        let hash = words.into_iter().fold(0, |hash: usize, word| {
            (hash.rotate_left(usize::BITS / 2) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15_u64 as _)
        });
        hash & !UNSEALED | fields
    }
}

/// The bytes of runs that a block of `size` takes, or `None` if no run is that long.
#[inline]
pub(crate) fn extent(size: usize) -> Option<usize> {
    (size <= isize::MAX as usize - LEAST_GUARDS - GRANULE).then(|| charge(size + LEAST_GUARDS))
}

/// A block, and what its header says. Holding one proves that its whole extent is part of a run in
/// use, with the chunk's provenance, until it is [erased](Self::erase) or its heap is unlocked.
#[derive(Clone, Copy)]
pub(crate) struct Guarded {
    block: NonNull<u8>,
    pub(crate) layout: Layout,
    pub(crate) state: State,
    pub(super) era: Era,
    owner: Option<OwnerName>,
}

impl Guarded {
    /// Writes the guards of a live block.
    ///
    /// # Safety
    /// `run` must be the block's [`extent`], which nothing else uses, and aligned to a granule.
    pub(crate) unsafe fn create(run: NonNull<u8>, layout: Layout, era: Era) -> Self {
        let guarded = Self {
            // SAFETY: the extent begins with a header.
            block: unsafe { run.add(HEADER_BYTES) },
            layout,
            state: State::Live,
            era,
            owner: None,
        };
        guarded.fill(guarded.fence(), FENCE);
        guarded.write();
        guarded
    }

    /// The block at `block`, if a header that was sealed in `era` precedes it.
    ///
    /// # Safety
    /// `block` must be aligned to a granule, and the header's bytes must be resident ones of a chunk
    /// whose provenance it has.
    #[inline]
    pub(crate) unsafe fn read(block: NonNull<u8>, era: Era) -> Option<Self> {
        // SAFETY: the caller's promise. Any bytes make a `Header`.
        let header = unsafe { block.cast::<Header>().sub(1).read_volatile() };
        let state = [State::Live, State::Freed(header.next)]
            .into_iter()
            .find(|&state| header.seal(block, state, era) == header.sealed)?;
        let align = 1usize.checked_shl((header.sealed & ALIGN) as u32)?;
        let owner = (header.sealed & LABELLED != 0).then_some(OwnerName(header.owner));
        Some(Self {
            block,
            layout: Layout::from_size_align(header.size, align).ok()?,
            state,
            era,
            owner,
        })
    }

    #[inline]
    fn write(self) {
        let labelled = self.owner.map_or(0, |_| LABELLED);
        let mut header = Header {
            next: match self.state {
                State::Live => None,
                State::Freed(next) => next,
            },
            size: self.layout.size(),
            owner: self.owner.map_or([0; OWNER_BYTES], |owner| owner.0),
            sealed: labelled | self.layout.align().trailing_zeros() as usize,
        };
        header.sealed = header.seal(self.block, self.state, self.era);
        // SAFETY: the header is part of the extent.
        unsafe { self.block.cast::<Header>().sub(1).write(header) }
    }

    #[inline]
    pub(crate) fn set_state(self, state: State) {
        Self { state, ..self }.write();
    }

    /// Where the label is, if the block is long enough for one.
    fn label(self) -> Option<Range<usize>> {
        let start = self.layout.size().checked_sub(TRAILER_BYTES)?;
        Some(start..start + LABEL_BYTES)
    }

    /// Takes the owner from the label, if one is on offer. The block must be its caller's.
    pub(crate) fn take_label(self) {
        if let Some(label) = self.label()
            // SAFETY: the label's bytes lie in the block.
            && let owner @ Some(_) = unsafe { label::offered(self.block.add(label.start)) }
        {
            self.fill(label, FENCE);
            Self { owner, ..self }.write();
        }
    }

    /// Moves the fence, for a block that now has `layout`.
    ///
    /// # Safety
    /// The new extent must be the block's own.
    pub(crate) unsafe fn set_layout(self, layout: Layout) {
        let resized = Self {
            layout,
            owner: None,
            ..self
        };
        resized.fill(resized.fence(), FENCE);
        resized.write();
    }

    /// Breaks the seal, so that the header is not believed when its bytes are used again.
    #[inline]
    pub(crate) fn erase(self) {
        // SAFETY: the header is part of the extent.
        unsafe {
            self.block
                .sub(HEADER_BYTES)
                .write_bytes(POISON, HEADER_BYTES)
        }
    }

    #[inline]
    pub(crate) fn block(self) -> NonNull<u8> {
        self.block
    }

    /// The addresses of the extent.
    #[inline]
    pub(crate) fn run(self) -> Range<usize> {
        let addr = self.block.addr().get();
        addr - HEADER_BYTES..addr + self.fence().end
    }

    /// The fence, as offsets from the block.
    #[inline]
    fn fence(self) -> Range<usize> {
        self.layout.size()..charge(self.layout.size() + WORD)
    }

    /// How many bytes of a freed block are poisoned, those of its fence included.
    #[inline]
    pub(crate) fn poisoned_len(self) -> usize {
        self.fence().end.min(MAX_POISON)
    }

    #[inline]
    pub(crate) fn poison(self) {
        self.fill(0..self.poisoned_len(), POISON);
    }

    #[inline]
    fn fill(self, offsets: Range<usize>, byte: u8) {
        // SAFETY: callers name the fence, a label, or the bytes of a freed block. All are the heap's.
        unsafe {
            self.block
                .add(offsets.start)
                .write_bytes(byte, offsets.len())
        }
    }

    /// Looks for a write past the end of a live block.
    #[inline]
    pub(crate) fn vet_fence(self) -> Result<(), Misuse> {
        if let Some(label) = self.owner.and_then(|_| self.label()) {
            self.vet_fill(label, FENCE, MisuseKind::WritePastEnd)?;
        }
        self.vet_fill(self.fence(), FENCE, MisuseKind::WritePastEnd)
    }

    /// Looks for a write to those of the `offsets` of a freed block that are poisoned.
    #[inline]
    pub(crate) fn vet_poison(self, offsets: Range<usize>) -> Result<(), Misuse> {
        let offsets = offsets.start..offsets.end.min(self.poisoned_len());
        self.vet_fill(offsets, POISON, MisuseKind::WriteAfterFree)
    }

    #[inline]
    fn vet_fill(self, offsets: Range<usize>, byte: u8, kind: MisuseKind) -> Result<(), Misuse> {
        let start = self.block.as_ptr().wrapping_add(offsets.start);
        // SAFETY: callers name bytes of the extent that `fill` wrote, and that are not the user's.
        let bytes = unsafe { slice::from_raw_parts(start, offsets.len()) };
        // With no early exit, this compiles to wide operations.
        if bytes.iter().fold(0, |any, seen| any | (seen ^ byte)) == 0 {
            return Ok(());
        }
        let intact = bytes.iter().take_while(|&&seen| seen == byte).count();
        Err(self.misuse(kind, start.addr() + intact))
    }

    /// `layout` as the block's user knows it: with no trailer.
    fn as_asked(self, layout: Layout) -> Layout {
        let trailer = self.owner.map_or(0, |_| TRAILER_BYTES);
        Layout::from_size_align(layout.size().saturating_sub(trailer), layout.align())
            .unwrap_or(layout)
    }

    #[cold]
    pub(crate) fn wrong_layout(self, given: Layout) -> Misuse {
        Misuse {
            given: Some(self.as_asked(given)),
            ..self.misuse(MisuseKind::WrongLayout, self.block.addr().get())
        }
    }

    #[cold]
    pub(crate) fn misuse(self, kind: MisuseKind, address: usize) -> Misuse {
        Misuse {
            block: Some((self.block.addr().get(), self.as_asked(self.layout))),
            owner: self.owner,
            ..Misuse::at(kind, address)
        }
    }
}
