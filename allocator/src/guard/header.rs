//! The bytes around a block.
//!
//! ```text
//! | next | size | owner | seal, alignment | the user's bytes | fence |
//! ^ the header                            ^ the block        ^ a word or more
//! ```
//!
//! A tagged block ends in its tag, and once it has an owner the [`TAG_GAP`] before that is fence too.
//!
//! The seal is a hash of the header, its address, its state and its heap's [`Era`]. So a header is
//! believed only where it was written, by the heap that wrote it, and while nothing else has
//! changed it.

use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use super::lead;
use super::misuse::{Misuse, MisuseKind};
use super::owner::{OWNER_BYTES, OwnerName};
use crate::base::*;

pub(super) const HEADER_BYTES: usize = size_of::<Header>();

pub(super) const TAG_GAP: usize = OWNER_BYTES + 8;

/// Bytes at the end of a tagged block that are not its user's.
pub(super) const TRAILER_BYTES: usize = TAG_GAP + size_of::<u32>();

const FENCE: u8 = 0xfd;
pub(super) const POISON: u8 = 0x5a;

/// A longer block is poisoned only this far, so that freeing it does not fault all its pages in.
const MAX_POISON: usize = 16 << 20;

/// The bits below the seal: the alignment's logarithm, and whether the block has an owner, and a lead.
const ALIGN: usize = 63;
const OWNED: usize = 64;
const LED: usize = 128;
const UNSEALED: usize = ALIGN | OWNED | LED;

#[repr(C)]
struct Header {
    /// A live block whose free is put off waits by this, which is written with no lock held.
    link: Link,
    owner: [u8; OWNER_BYTES],
    sealed: usize,
}

const _: () = assert!(HEADER_BYTES.is_multiple_of(GRANULE));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Live,
    /// In quarantine, where the block at this address came next.
    Freed(Option<NonNull<u8>>),
}

/// Tells a heap's headers from those that an earlier heap left in the same memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Era(usize);

impl Era {
    /// That of a heap which has had no block. No header has it.
    pub(super) const NONE: Self = Self(0);

    /// Not every target can add atomically. Heaps that race here may share an era, which costs no
    /// more than this one check.
    #[cold]
    pub(super) fn next() -> Self {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        let era = LAST.load(Relaxed).wrapping_add(1).max(1);
        LAST.store(era, Relaxed);
        Self(era)
    }
}

/// The header's last word. `fields` has the bits below the seal.
fn seal(block: NonNull<u8>, size: usize, fields: usize, state: State, era: Era) -> usize {
    let state = match state {
        State::Live => 1,
        State::Freed(next) => next.map_or(0, |next| next.addr().get()) ^ 2,
    };
    let words = [era.0, block.addr().get(), size, fields, state];
    let hash = words.into_iter().fold(0, |hash: usize, word| {
        (hash.rotate_left(usize::BITS / 2) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15_u64 as _)
    });
    hash & !UNSEALED | fields
}

/// The layout that C knows, if the header before `block` is that of one with so long a `lead`. It does
/// not check the seal, so the result is fit only for a report.
///
/// # Safety
/// `block` must be aligned to a word, and the word before it fit to read. So must the rest of a header,
/// if that word can be the last of one.
pub(super) unsafe fn peek_led(block: NonNull<u8>, lead: usize) -> Option<Layout> {
    let header = block.as_ptr().cast::<Header>().wrapping_sub(1);
    // SAFETY: the caller's promise.
    let fields = unsafe { (*header).sealed } & UNSEALED;
    if fields & LED == 0 || 1usize.checked_shl((fields & ALIGN) as u32) != Some(lead) {
        return None;
    }
    let trailer = if fields & OWNED == 0 {
        0
    } else {
        TRAILER_BYTES
    };
    // SAFETY: the caller's promise.
    let size = unsafe { (*header).link.size.load(Relaxed) };
    Layout::from_size_align(size.checked_sub(lead + trailer)?, lead).ok()
}

/// A block, and what its header says. Holding one proves that its whole extent is part of a run in
/// use, with the chunk's provenance, until it is [erased](Self::erase) or its heap is unlocked.
#[derive(Clone, Copy)]
pub(crate) struct Sealed {
    block: NonNull<u8>,
    pub(super) layout: Layout,
    pub(super) state: State,
    pub(super) era: Era,
    owner: Option<OwnerName>,
    has_lead: bool,
}

impl Sealed {
    /// Writes the guards of a live block.
    ///
    /// # Safety
    /// `run` must be the block's extent, which nothing else uses, and aligned to a granule.
    pub(super) unsafe fn create(run: NonNull<u8>, layout: Layout, era: Era) {
        let sealed = Self {
            // SAFETY: the extent begins with a header.
            block: unsafe { run.add(HEADER_BYTES) },
            layout,
            state: State::Live,
            era,
            owner: None,
            has_lead: lead::is_asked(layout),
        };
        sealed.write_with_fences();
    }

    /// The block at `block`, if a header that was sealed in `era` precedes it.
    ///
    /// # Safety
    /// `block` must be aligned to a granule, and the header's bytes must be resident ones of a chunk
    /// whose provenance it has.
    #[inline]
    pub(super) unsafe fn read(block: NonNull<u8>, era: Era) -> Option<Self> {
        // SAFETY: the caller's promise. Any bytes make a `Header`.
        let header = unsafe { block.cast::<Header>().sub(1).as_ref() };
        let next = NonNull::new(header.link.next.load(Relaxed).cast());
        let (size, fields) = (header.link.size.load(Relaxed), header.sealed & UNSEALED);
        let state = [State::Live, State::Freed(next)]
            .into_iter()
            .find(|&state| seal(block, size, fields, state, era) == header.sealed)?;
        let align = 1usize.checked_shl((fields & ALIGN) as u32)?;
        Some(Self {
            block,
            layout: Layout::from_size_align(size, align).ok()?,
            state,
            era,
            owner: (fields & OWNED != 0).then_some(OwnerName(header.owner)),
            has_lead: fields & LED != 0,
        })
    }

    #[inline]
    fn write(self) {
        let flags = self.owner.map_or(0, |_| OWNED) | if self.has_lead { LED } else { 0 };
        let fields = flags | self.layout.align().ilog2() as usize;
        let next = match self.state {
            State::Freed(Some(next)) => next.as_ptr(),
            _ => ptr::null_mut(),
        };
        let header = Header {
            link: Link {
                next: AtomicPtr::new(next.cast()),
                size: AtomicUsize::new(self.layout.size()),
            },
            owner: self.owner.map_or([0; OWNER_BYTES], |owner| owner.0),
            sealed: seal(self.block, self.layout.size(), fields, self.state, self.era),
        };
        // SAFETY: the header is part of the extent.
        unsafe { self.block.cast::<Header>().sub(1).write(header) }
    }

    #[inline]
    fn write_with_fences(self) {
        for fence in self.fences() {
            // SAFETY: a fence is part of the extent, and is not the user's.
            unsafe { self.block.add(fence.start).write_bytes(FENCE, fence.len()) };
        }
        self.write();
    }

    /// Marks the block as freed, with `next` after it in quarantine.
    #[inline]
    pub(super) fn set_next(self, next: Option<NonNull<u8>>) {
        let state = State::Freed(next);
        Self { state, ..self }.write();
    }

    /// Names the owner of a live block that ends in a tag.
    pub(super) fn set_owner(self, owner: OwnerName) {
        let owner = (self.layout.size() >= TRAILER_BYTES).then_some(owner);
        Self { owner, ..self }.write_with_fences();
    }

    /// Moves the fence, for a block that now has `size`, and no owner.
    ///
    /// # Safety
    /// The new extent must be the block's own, and the size valid at its alignment.
    pub(super) unsafe fn set_size(mut self, size: usize) {
        // SAFETY: the caller's promise.
        self.layout = unsafe { Layout::from_size_align_unchecked(size, self.layout.align()) };
        self.owner = None;
        self.write_with_fences();
    }

    /// Breaks the seal, so that the header is not believed when its bytes are used again.
    #[inline]
    pub(super) fn erase(self) {
        // SAFETY: the header is part of the extent.
        unsafe { self.block.cast::<Header>().sub(1).write_bytes(POISON, 1) }
    }

    #[inline]
    pub(super) fn block(self) -> NonNull<u8> {
        self.block
    }

    #[inline]
    pub(super) fn addr(self) -> usize {
        self.block.addr().get()
    }

    /// The addresses of the extent.
    #[inline]
    pub(super) fn run(self) -> Range<usize> {
        self.addr() - HEADER_BYTES..self.addr() + charge(self.layout.size() + WORD)
    }

    /// The gap before any tag, and the fence, as offsets from the block.
    #[inline]
    fn fences(self) -> [Range<usize>; 2] {
        let size = self.layout.size();
        let gap = self.as_asked(size);
        [gap..size.min(gap + TAG_GAP), size..charge(size + WORD)]
    }

    /// How many bytes of a freed block are poisoned, those of its fence included.
    #[inline]
    pub(super) fn poisoned_len(self) -> usize {
        charge(self.layout.size() + WORD).min(MAX_POISON)
    }

    /// # Safety
    /// The block must be unused.
    #[inline]
    pub(super) unsafe fn poison(self) {
        // SAFETY: the bytes are part of the extent, and the caller's promise.
        unsafe { self.block.write_bytes(POISON, self.poisoned_len()) }
    }

    /// Looks for a write past the end of a live block, or to a freed one.
    #[inline]
    pub(super) fn vet_bytes(self) -> Result<(), Misuse> {
        // SAFETY: a live block's fences have been written, and are not the user's.
        let vet = |fence| unsafe { self.vet_fill(fence, FENCE) };
        match self.state {
            State::Live => self.fences().into_iter().try_for_each(vet),
            State::Freed(_) => self.vet_poison(0..usize::MAX),
        }
    }

    /// Looks for a write to those of the `offsets` that are poisoned.
    #[inline]
    pub(super) fn vet_poison(self, offsets: Range<usize>) -> Result<(), Misuse> {
        let poisoned = self.poisoned_len() * usize::from(self.state != State::Live);
        let offsets = offsets.start..offsets.end.min(poisoned);
        // SAFETY: a freed block has been poisoned this far.
        unsafe { self.vet_fill(offsets, POISON) }
    }

    /// # Safety
    /// The `offsets` must be none, or bytes of the extent that the heap wrote and the user may not.
    #[inline]
    unsafe fn vet_fill(self, offsets: Range<usize>, byte: u8) -> Result<(), Misuse> {
        let start = self.block.as_ptr().wrapping_add(offsets.start);
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(start, offsets.len()) };
        // With no early exit, this compiles to wide operations.
        if bytes.iter().fold(0, |any, seen| any | (seen ^ byte)) == 0 {
            return Ok(());
        }
        let intact = bytes.iter().take_while(|&&seen| seen == byte).count();
        let kind = match self.state {
            State::Live => MisuseKind::WritePastEnd,
            State::Freed(_) => MisuseKind::WriteAfterFree,
        };
        Err(self.misuse(kind, start.addr() + intact))
    }

    /// `size` as the block's user knows it: with no trailer.
    #[inline]
    fn as_asked(self, size: usize) -> usize {
        size.saturating_sub(self.owner.map_or(0, |_| TRAILER_BYTES))
    }

    fn lead(self) -> usize {
        if self.has_lead {
            self.layout.align()
        } else {
            0
        }
    }

    #[cold]
    pub(super) fn wrong_layout(self, size: usize, align: usize) -> Misuse {
        Misuse {
            given: Layout::from_size_align(self.as_asked(size).saturating_sub(self.lead()), align)
                .ok(),
            ..self.misuse(MisuseKind::WrongLayout, self.addr())
        }
    }

    #[cold]
    pub(super) fn misuse(self, kind: MisuseKind, address: usize) -> Misuse {
        let size = self
            .as_asked(self.layout.size())
            .saturating_sub(self.lead());
        let layout = Layout::from_size_align(size, self.layout.align());
        let start = self.addr() + self.lead();
        // A call is reported at the pointer that its caller knows.
        let is_call = address == self.addr() && kind != MisuseKind::WriteAfterFree;
        Misuse {
            address: if is_call { start } else { address },
            block: Some((start, layout.unwrap_or(self.layout))),
            owner: self.owner,
            ..Misuse::at(kind, address)
        }
    }
}
