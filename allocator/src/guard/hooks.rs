//! Where checks join the heap. Each default is what a heap with no checks does.
#![allow(unused_variables, reason = "the defaults ignore what they are told")]
#![allow(dead_code, reason = "a build uses only what its checks need")]

use core::fmt::Display;

use super::HARDENED;
use super::misuse::{self, Misuse, MisuseKind};
use crate::base::*;

/// A chunk, as the checks read it. Any address may be asked about.
///
/// # Safety
/// A pointer from [`at_hand`](Self::at_hand) must be valid to read all of the chunk that is resident.
pub(crate) unsafe trait Ground: Copy {
    /// The addresses of its runs.
    fn runs(self) -> Range<usize>;

    /// The start of `bytes`, which are at most a page, if they lie in the runs, on resident pages
    /// that have been used.
    fn at_hand(self, bytes: Range<usize>) -> Option<NonNull<u8>>;

    /// Whether `addr` is on a page that has been used.
    fn is_ready(self, addr: usize) -> bool;

    /// Whether the edge bit of `addr` is set.
    fn has_edge(self, addr: usize) -> bool;

    /// Whether a live block starts at `addr`, if the build has marks.
    fn is_marked(self, addr: usize) -> bool;

    /// The first edge at or above the boundary `from`.
    fn next_edge(self, from: usize) -> Option<usize>;

    /// How many edge bits are set from the boundary `first` to `last`, both included.
    fn count_edges(self, first: usize, last: usize) -> usize;
}

/// One heap's checks.
pub(crate) trait Hooks: Sized {
    /// A misuse.
    type Finding: Copy + Into<Misuse>;
    /// What a block remembers of the alignment that it came back with. The default is "not known".
    type Alignment: Copy + Default;
    /// Proof that a block is live and whole, until its heap is unlocked.
    type Pass;

    const NEW: Self;
    /// Whether blocks may be cached, padded, put in slabs or resized with no look at them.
    const CACHES: bool = true;
    /// Bytes of a block's run that lie before it.
    const LEAD: usize = 0;
    /// The fewest bytes of its run that a block can't use.
    const LEAST_GUARDS: usize = 0;
    /// Bytes that a tagged block leaves for a fence, before its tag.
    const TAG_GAP: usize = 0;

    /// The length of the run of a block of `size`, which is at most `isize::MAX`.
    fn extent(size: usize) -> usize {
        charge(size + Self::LEAST_GUARDS)
    }

    fn alignment(layout: Layout) -> Self::Alignment {
        Self::Alignment::default()
    }

    /// `size` bytes are asked for, by a call that will report what this finds.
    fn patrol(&mut self, size: usize) {}

    /// A run has been cut for a block of `layout`.
    ///
    /// # Safety
    /// `run` must be the block's [`extent`](Self::extent), which nothing else uses.
    unsafe fn issue(&mut self, run: NonNull<u8>, layout: Layout) {}

    /// Whether the block of `size` that is said to lie at `addr` may be freed or resized.
    fn admit(
        &mut self,
        ground: impl Ground,
        addr: usize,
        size: usize,
        alignment: Self::Alignment,
    ) -> Option<Self::Pass>;

    /// A misuse of that `kind`, if there are checks.
    fn finding(kind: MisuseKind, address: usize) -> Option<Self::Finding> {
        None
    }

    /// A block is said to lie at `addr`, where the heap has no chunk.
    #[inline(always)]
    fn stray(addr: usize) -> Option<Self::Finding> {
        Self::finding(MisuseKind::ForeignPointer, addr)
    }

    /// A block has been given a new `size`, or its old one again.
    ///
    /// # Safety
    /// Its run must be the extent of that size.
    unsafe fn resized(&mut self, pass: Self::Pass, size: usize) {}

    /// A block is freed. Returns whether it went into quarantine, which it does only if it `may_wait`.
    ///
    /// # Safety
    /// It must be unused from now on.
    unsafe fn retire(&mut self, pass: Self::Pass, may_wait: bool) -> bool {
        false
    }

    /// The run of a block that has waited long enough for a heap of `total` bytes, and is now unused.
    fn evict(&mut self, total: usize) -> Option<Range<usize>> {
        None
    }

    /// Runs `vet`, which gives the address of any damage, if links in free memory are not trusted.
    #[inline(always)]
    fn vet_links(vet: impl FnOnce() -> Result<(), usize>) -> Result<(), Self::Finding> {
        let damage = if HARDENED { vet().err() } else { None };
        (damage.and_then(|at| Self::finding(MisuseKind::BrokenFreeList, at))).map_or(Ok(()), Err)
    }

    /// Keeps `finding`, unless an earlier one is yet to be reported.
    fn note(&mut self, finding: Self::Finding) {}

    /// Notes damage at `address`, in a cache or a list that knows no heap. The next to look reports it.
    fn alarm(address: usize) {}

    fn take_note(&mut self) -> Option<Self::Finding> {
        None
    }

    /// Calls the program's handler, if there is a finding. No lock may be held.
    #[inline(always)]
    fn report(finding: Option<Self::Finding>) {
        if let Some(finding) = finding {
            misuse::handle(finding);
        }
    }

    /// Offers the name of the `owner` of the tagged block at `addr` while `resize` runs, which is to
    /// resize it to the size that it has. Returns whether the offer was made and no heap took it.
    fn offer_owner(addr: usize, owner: Option<impl Display>, resize: impl FnOnce()) -> bool {
        true
    }

    /// Makes a `request` for a block of `layout` that has a *lead*, as `malloc`'s do: its user gets only
    /// what follows its first `align` bytes.
    #[inline]
    fn with_lead(layout: Layout, request: impl FnOnce() -> *mut u8) -> *mut u8 {
        request()
    }

    /// The two words that a lead ends in, before `bytes`.
    #[inline]
    fn lead(bytes: usize, layout: Layout) -> [usize; 2] {
        [layout.size(), layout.align()]
    }

    /// The layout that those stand for. `None` if a misuse was reported.
    ///
    /// # Safety
    /// `bytes` must follow such a lead. The checks need only that the words before it can be read.
    #[inline]
    unsafe fn read_lead(bytes: NonNull<u8>) -> Option<Layout> {
        // SAFETY: the caller's promise.
        unsafe {
            let [size, align] = bytes.cast::<[usize; 2]>().sub(1).read();
            Some(Layout::from_size_align_unchecked(size, align))
        }
    }

    /// Bytes of runs that live blocks take beyond their charge.
    fn guard_bytes(&self) -> usize {
        0
    }

    /// Audits every block's guards. Returns the bytes that they and the quarantine take.
    fn audit(&self, chunks: impl Iterator<Item = impl Ground>) -> Result<usize, Corruption> {
        Ok(0)
    }
}

/// No checks, at no cost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Plain;

impl From<Nothing> for Misuse {
    fn from(nothing: Nothing) -> Self {
        match nothing {}
    }
}

/// What no checks find.
#[derive(Clone, Copy)]
pub(crate) enum Nothing {}

impl Hooks for Plain {
    type Finding = Nothing;
    type Alignment = Plain;
    type Pass = Plain;

    const NEW: Self = Self;

    fn admit(&mut self, _: impl Ground, _: usize, _: usize, _: Self) -> Option<Self> {
        Some(Self)
    }
}
