//! Chunks: contiguous memory, with the maps that describe it.
//!
//! ```text
//! start  base                   limit                               map
//!   |     | runs: free or in use | reserve | table | node | header | edge bits | page map | pad
//! ```
//!
//! Everything but the runs sits at the top, so that a chunk grows by sliding it up. One chunk's
//! bin table serves the whole heap, and most chunks have none. The `init` chunk has no node, and it
//! alone may have a *reserve*: bytes that its limit can rise into, so that it need not slide.
//!
//! There is an *edge bit* for each boundary between granules. Free runs never touch, so one bit
//! is enough to say "a free run begins or ends here", and to allocate or to free a stretch is to
//! flip the bits at its two ends. With checks, a word of `marks` follows each word of them.
//!
//! # Invariants
//! - **Owned**: the chunk's bytes belong to the heap, and `start` has their provenance, which is
//!   exposed.
//! - **Ready**: the maps are initialised for the first `ready` pages, as is the word that holds
//!   the edge bit of `limit`. The rest of the chunk is the untouched end of one free run, unless the
//!   chunk is a block's own.

#[cfg(target_has_atomic = "ptr")]
mod atlas;
mod marks;
mod page;
mod plan;
mod probe;
mod set;
mod slide;
mod tree;

#[cfg(target_has_atomic = "ptr")]
pub(crate) use self::atlas::Atlas;
use self::marks::Bits;
pub(crate) use self::marks::{Marks, tombstone};
pub(crate) use self::page::{Page, count, leading};
pub(crate) use self::plan::MAX_LEN;
use self::plan::{EDGE_WORD_SPAN, base_of, edge_bytes, map_offset, page_entries};
pub(crate) use self::set::Chunks;
use self::tree::Node;
use crate::base::*;
use crate::guard::STEPWISE;

/// Where a chunk's memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Origin {
    /// `init`, and any `extend` since.
    Init,
    /// `add_region`.
    Added,
    /// A `ChunkSource` that takes nothing back.
    Kept,
    /// A `ChunkSource`, which takes it back when it is empty.
    Sourced,
    /// The same, but it was a block's own. Nothing knows the state of its pages, so it is no spare.
    Spent,
    /// The same, and all of it is one huge block's. It has no free run, and its maps are not used.
    Own,
}

impl Origin {
    #[inline]
    pub(crate) fn is_sourced(self) -> bool {
        !matches!(self, Self::Init | Self::Added)
    }

    /// Whether the chunk is to go back once it is one free run.
    #[inline]
    pub(crate) fn goes_back(self) -> bool {
        self == Self::Sourced || STEPWISE && self == Self::Spent
    }
}

/// The part of a chunk just below its maps.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    /// Pages whose map entries are initialised.
    ready: u32,
    /// Words set aside for a bin table, and two flags.
    table: u16,
    origin: Origin,
    /// Bytes left over above the maps. For the `init` chunk, whether it has a reserve, whose last
    /// word then holds its length.
    pad: u8,
}

impl Header {
    /// The pages past `ready` hold only zeros. It is a bit of `table`, as a small heap has no byte
    /// to spare.
    const ZEROED: u16 = 1 << 15;
    /// The maps past `ready` hold only zeros, and nothing needs a flag in them.
    const BLANK: u16 = 1 << 14;

    #[inline]
    fn table_words(self) -> usize {
        usize::from(self.table & !(Self::ZEROED | Self::BLANK))
    }
}

/// Bytes between the runs and the maps.
const fn fixed_bytes(origin: Origin, table_words: usize) -> usize {
    let node = match origin {
        Origin::Init => 0,
        _ => size_of::<Node>(),
    };
    table_words * WORD + node + size_of::<Header>()
}

/// The last page of the group in which the head of a free run at `addr` ends.
#[inline]
fn last_page_for(addr: usize, group: usize) -> usize {
    ((addr + 2 * GRANULE - 1) / PAGE) | (group - 1)
}

/// A length that gives an added chunk `span` bytes of runs and a table, wherever it lies.
pub(crate) fn len_for(span: usize, table_words: usize) -> Option<usize> {
    plan::len_for(span, fixed_bytes(Origin::Added, table_words))
}

/// The place of every part of a chunk that is yet to be written.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    chunk: Chunk,
    header: Header,
}

impl Plan {
    /// Lays out `len` bytes at `start`, or returns `None` if that leaves no room for a run.
    pub(crate) fn new(
        start: *mut u8,
        len: usize,
        origin: Origin,
        table_words: usize,
        zeroed: bool,
    ) -> Option<Self> {
        let offset = map_offset(start.addr(), len, fixed_bytes(origin, table_words))?;
        let used = offset + edge_bytes(offset) + page_entries(start.addr(), offset);
        let header = Header {
            ready: 0,
            table: table_words as u16 | if zeroed { Header::ZEROED } else { 0 },
            origin,
            pad: if origin == Origin::Init {
                0
            } else {
                (len - used) as u8
            },
        };
        let map = start.wrapping_add(offset).cast();
        let chunk = Chunk { start, map };
        Some(Self { chunk, header })
    }

    /// Where the runs will end.
    pub(crate) fn limit(&self) -> usize {
        self.chunk.map.addr() - fixed_bytes(self.header.origin, self.header.table_words())
    }
}

/// A handle on a chunk. Holding one proves *Owned* and *Ready*, until the chunk slides or leaves
/// its heap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Chunk {
    start: *mut u8,
    map: *mut Bits,
}

impl Chunk {
    /// Writes a chunk whose runs are one free run, edge bits included, that is in no bin yet.
    ///
    /// # Safety
    /// The planned bytes must be the heap's alone.
    pub(crate) unsafe fn create(plan: Plan) -> Self {
        let chunk = plan.chunk;
        chunk.start.expose_provenance();
        // SAFETY: the plan puts the header and the edge bit of `limit` inside the bytes that the
        // caller gave. `prepare` then covers `base`.
        unsafe {
            chunk.header().write(plan.header);
            chunk.edge(plan.limit()).0.write(Bits::CLEAR);
            chunk.prepare(chunk.base(), 1);
            chunk.flip(chunk.base());
            chunk.flip(chunk.limit());
        }
        chunk
    }

    #[inline]
    fn header(self) -> *mut Header {
        self.map.cast::<Header>().wrapping_sub(1)
    }

    #[inline]
    fn read_header(self) -> Header {
        // SAFETY: by *Owned*; `create` wrote it.
        unsafe { self.header().read() }
    }

    #[inline]
    pub(crate) fn origin(self) -> Origin {
        self.read_header().origin
    }

    /// The first byte that the chunk was given.
    #[inline]
    pub(crate) fn start(self) -> *mut u8 {
        self.start
    }

    /// Bytes that an added or sourced chunk was given.
    pub(crate) fn len(self) -> usize {
        let offset = self.map_offset();
        offset + edge_bytes(offset) + self.page_entries() + usize::from(self.read_header().pad)
    }

    /// Where the runs begin.
    #[inline]
    pub(crate) fn base(self) -> usize {
        base_of(self.start.addr())
    }

    /// Where the room for a bin table begins.
    #[inline]
    pub(crate) fn table(self) -> usize {
        self.map.addr() - fixed_bytes(self.origin(), self.table_words())
    }

    /// Where the runs end.
    #[inline]
    pub(crate) fn limit(self) -> usize {
        let (Header { origin, pad, .. }, table) = (self.read_header(), self.table());
        match !COMPACT && origin == Origin::Init && pad > 0 {
            // SAFETY: `set_limit` wrote the length of the reserve to its last word.
            true => table.wrapping_sub(unsafe { self.at(table - WORD).cast().read() }),
            false => table,
        }
    }

    /// Bytes of runs.
    #[inline]
    pub(crate) fn span(self) -> usize {
        self.limit() - self.base()
    }

    /// Words set aside for a bin table.
    #[inline]
    pub(crate) fn table_words(self) -> usize {
        self.read_header().table_words()
    }

    /// Whether `addr` is below the maps and not below `start`.
    #[inline]
    pub(crate) fn covers(self, addr: usize) -> bool {
        self.start.addr() <= addr && addr < self.map.addr()
    }

    /// A pointer to `addr`, with the chunk's provenance.
    ///
    /// # Safety
    /// `addr` must not be below `base`.
    #[inline]
    pub(crate) unsafe fn at(self, addr: usize) -> NonNull<u8> {
        debug_assert!(self.base() <= addr && addr <= self.map.addr());
        // SAFETY: `base` is not null.
        unsafe { NonNull::new_unchecked(self.start.with_addr(addr)) }
    }

    #[inline]
    fn map_offset(self) -> usize {
        self.map.addr() - self.start.addr()
    }

    /// The word that holds the edge bit of the boundary `addr`, and the bit.
    #[inline]
    fn edge(self, addr: usize) -> (*mut Bits, usize) {
        let granule = (addr - self.start.addr()) / GRANULE;
        let bits = usize::BITS as usize;
        (self.map.wrapping_add(granule / bits), 1 << (granule % bits))
    }

    /// Whether the edge bit of `addr` is set.
    ///
    /// # Safety
    /// `addr` must be `limit`, or a boundary below it on a page that is ready.
    #[inline]
    pub(crate) unsafe fn is_edge(self, addr: usize) -> bool {
        debug_assert!(self.is_mapped(addr));
        let (word, bit) = self.edge(addr);
        // SAFETY: by *Ready*, the word is initialised.
        unsafe { (*word).edges & bit != 0 }
    }

    /// Flips the edge bit of `addr`, and returns whether it was set.
    ///
    /// # Safety
    /// As for [`is_edge`](Self::is_edge).
    #[inline]
    pub(crate) unsafe fn flip(self, addr: usize) -> bool {
        debug_assert!(self.is_mapped(addr));
        let (word, bit) = self.edge(addr);
        // SAFETY: by *Ready*, the word is initialised, and by *Owned* it is ours to write.
        unsafe {
            let old = (*word).edges;
            (*word).edges = old ^ bit;
            old & bit != 0
        }
    }

    /// Whether `addr` is `limit`, or a boundary below it on a page that is ready.
    #[inline]
    fn is_mapped(self, addr: usize) -> bool {
        let is_ready = self.ready_pages().contains(&(addr / PAGE));
        let is_inside = (self.base()..self.limit()).contains(&addr);
        addr.is_multiple_of(GRANULE) && (addr == self.limit() || is_inside && is_ready)
    }

    fn last_edge_word(self) -> usize {
        (self.limit() - self.start.addr()) / EDGE_WORD_SPAN
    }

    /// Words of edge bits that the first `pages` pages need, the last word aside.
    fn edge_words_for(self, pages: usize) -> usize {
        let bytes = (pages * PAGE).saturating_sub(self.start.addr() % PAGE);
        bytes.div_ceil(EDGE_WORD_SPAN).min(self.last_edge_word())
    }

    #[inline]
    fn page_map(self) -> *mut Page {
        self.map
            .wrapping_byte_add(edge_bytes(self.map_offset()))
            .cast()
    }

    fn page_entries(self) -> usize {
        page_entries(self.start.addr(), self.map_offset())
    }

    #[inline]
    fn ready(self) -> usize {
        self.read_header().ready as usize
    }

    /// The numbers (address over [`PAGE`]) of the pages that are ready.
    #[inline]
    pub(crate) fn ready_pages(self) -> Range<usize> {
        let first = self.start.addr() / PAGE;
        first..first + self.ready()
    }

    /// The entries of the pages numbered `pages`.
    ///
    /// # Safety
    /// `pages` must be empty or ready, and no other view of these entries may be in use.
    #[inline]
    pub(crate) unsafe fn pages<'a>(self, pages: Range<usize>) -> &'a mut [Page] {
        if pages.is_empty() {
            return &mut [];
        }
        let ready = self.ready_pages();
        debug_assert!(ready.start <= pages.start && pages.end <= ready.end);
        // SAFETY: by *Ready* the entries are initialised; the caller rules out aliases.
        unsafe {
            let first = self.page_map().add(pages.start - ready.start);
            slice::from_raw_parts_mut(first, pages.end - pages.start)
        }
    }

    /// The entry of the page that holds `addr`.
    ///
    /// # Safety
    /// The page must be ready, as that of a block is.
    #[inline]
    pub(crate) unsafe fn page(self, addr: usize) -> Page {
        // SAFETY: by *Ready*, the entry is initialised.
        unsafe { *self.page_map().add(addr / PAGE - self.start.addr() / PAGE) }
    }

    /// Says whether the block at `addr` is padded. Only one block can begin on a page and reach past
    /// the next, so that page's entry holds the mark.
    ///
    /// # Safety
    /// A block that may be padded must begin at `addr`.
    #[inline]
    pub(crate) unsafe fn mark_padded(self, addr: usize, is_padded: bool) {
        const { assert!(EXACT_MAX >= 2 * PAGE) };
        let page = addr / PAGE;
        // SAFETY: a block's pages are ready, and the view ends here.
        (unsafe { self.pages(page..page + 1) }.iter_mut())
            .for_each(|entry| entry.set(Page::PADDED, is_padded));
    }

    /// Makes the maps ready for a free run to begin at `addr`, which is at most `limit`. Pages
    /// become ready in aligned groups of `group`, a power of two.
    #[inline]
    pub(crate) fn prepare(self, addr: usize, group: usize) {
        if !self.is_prepared(addr, group) {
            self.prepare_through(last_page_for(addr, group));
        }
    }

    /// Whether [`prepare`](Self::prepare) has nothing to do.
    #[inline]
    pub(crate) fn is_prepared(self, addr: usize, group: usize) -> bool {
        last_page_for(addr, group) < self.ready_pages().end
    }

    /// Whether the maps become ready at no cost.
    #[inline]
    pub(crate) fn is_blank(self) -> bool {
        !COMPACT && self.read_header().table & Header::BLANK != 0
    }

    /// Whether the pages that are not yet ready hold only zeros.
    #[inline]
    pub(crate) fn is_zeroed(self) -> bool {
        self.read_header().table & Header::ZEROED != 0
    }

    /// Takes a step of [`PIECE`] bytes toward [`prepare`](Self::prepare), if more than that is
    /// left, and returns whether it did.
    pub(crate) fn prepare_a_piece(self, addr: usize, group: usize) -> bool {
        let next = (self.ready_pages().end + PIECE / PAGE).saturating_mul(PAGE);
        let is_far = !self.is_blank() && next < addr.min(self.limit());
        is_far.then(|| self.prepare(next, group));
        is_far
    }

    /// Makes the maps ready up to and including the page numbered `last`, or to their end.
    #[cold]
    pub(crate) fn prepare_through(self, last: usize) {
        let old = self.ready();
        let new = (last + 1 - self.start.addr() / PAGE).clamp(old, self.page_entries().max(old));
        let (old_words, new_words) = (self.edge_words_for(old), self.edge_words_for(new));
        let fresh = match self.is_zeroed() {
            true => Page::ZERO,
            false => Page::empty(),
        };
        // SAFETY: both ranges lie inside the maps, and by *Ready* they describe the inside of a
        // free run, which has no edges.
        unsafe {
            if !self.is_blank() {
                ptr::write_bytes(self.page_map().add(old), fresh.bits(), new - old);
                ptr::write_bytes(self.map.add(old_words), 0, new_words - old_words);
            }
            (*self.header()).ready = new as u32;
        }
    }

    /// Whether the header could be one that this module wrote.
    pub(crate) fn is_sane(self) -> bool {
        // SAFETY: by *Owned*. The origin is read as a byte, since it may be damaged.
        let origin = unsafe { (&raw const (*self.header()).origin).cast::<u8>().read() };
        origin <= Origin::Own as u8
            && (1..=self.page_entries()).contains(&self.ready())
            && fixed_bytes(self.origin(), self.table_words()) < self.map.addr() - self.base()
            && (self.base() + 1..=self.table()).contains(&self.limit())
    }

    /// Says whether the `pages` that are not yet ready hold only zeros, and whether their `maps` do
    /// and may stay so.
    ///
    /// # Safety
    /// What is said must be so.
    pub(in crate::memory) unsafe fn set_zeroed(self, pages: bool, maps: bool) {
        let flags = u16::from(pages) * Header::ZEROED + u16::from(maps) * Header::BLANK;
        // SAFETY: by *Owned*, the header is ours to write.
        unsafe { (*self.header()).table = self.table_words() as u16 | flags };
    }

    /// Turns a chunk that was a block's own into one that is *Spent*.
    ///
    /// # Safety
    /// It must have been, and the caller must restore *Ready*.
    pub(in crate::memory) unsafe fn spend(self) {
        debug_assert_eq!(self.origin(), Origin::Own);
        // SAFETY: by *Owned*, the header is ours to write. Both origins have a node.
        unsafe { (*self.header()).origin = Origin::Spent };
    }
}
