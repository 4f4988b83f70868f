//! A shadow model for `FirmwareHeap`. It needs no `std` and no heap, so the host's tests and the fuzzer
//! run this same file.

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ops::Range;

use runheap::{CHECKED, FirmwareHeap, PageState, RegionError, Scale, Stats};

pub(crate) const GRANULE: usize = 2 * size_of::<usize>();
const PAGE: usize = 4096;
const SLOTS: usize = 48;
const MOST_REGIONS: usize = 4;

/// What lies between the regions, and is never written.
const FENCE: u8 = 0xe7;

/// A live block, whose ends hold its mark.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) start: *mut u8,
    pub(crate) layout: Layout,
    pub(crate) mark: u8,
}

fn charge(size: usize) -> usize {
    size.max(1).next_multiple_of(GRANULE)
}

impl Block {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + charge(self.layout.size())
    }

    /// The bytes at both ends of the first `len`, which is where a heap would write by mistake.
    fn ends(&self, len: usize) -> impl Iterator<Item = *mut u8> {
        let offsets = (0..len.min(48)).chain(len.saturating_sub(24)..len);
        offsets.map(|offset| self.start.wrapping_add(offset))
    }

    pub(crate) fn assert_holds(&self, len: usize, value: u8) {
        // SAFETY: the block is live, and these bytes of it were written.
        assert!(self.ends(len).all(|byte| unsafe { *byte } == value));
    }

    pub(crate) fn stamp(&self, len: usize) {
        // SAFETY: the block is live, and at least that long.
        self.ends(len).for_each(|byte| unsafe { *byte = self.mark });
    }
}

struct Model<F> {
    heap: FirmwareHeap,
    below: F,
    slots: [Option<Block>; SLOTS],
    regions: [Range<usize>; MOST_REGIONS],
    /// What the counters should be.
    expected: Stats,
}

/// Makes a heap in `memory`, and checks it after each of so many `steps`. `below` makes every choice:
/// it gives a number below its argument. Returns the heap's last statistics.
pub(crate) fn run(
    memory: &mut [MaybeUninit<u8>],
    steps: usize,
    below: impl FnMut(usize) -> usize,
) -> Stats {
    let mut model = Model {
        heap: FirmwareHeap::empty(),
        below,
        slots: [None; SLOTS],
        regions: Default::default(),
        expected: Stats::default(),
    };
    memory.fill(MaybeUninit::new(FENCE));
    let (start, parts) = (
        memory.as_mut_ptr().cast::<u8>(),
        1 + model.below(MOST_REGIONS),
    );
    let (part, first, slots) = (
        memory.len() / parts,
        model.below(parts),
        2 + model.below(SLOTS - 1),
    );
    for step in 0..steps {
        // The regions come one by one, out of order, and may touch.
        if step % 16 == 0 && step / 16 < parts {
            let index = (first + step / 16) % parts;
            model.add_region(index, start.wrapping_add(index * part), part);
        }
        let slot = model.below(slots);
        model.step(slot);
        if step % (1 + memory.len() / 16_384) == 0 {
            model.audit();
        }
    }
    (0..SLOTS).for_each(|slot| model.free(slot));
    model.audit();
    for chunk in model.heap.chunks(Scale::RUNS).filter(|_| !CHECKED) {
        assert_eq!((chunk.used_bytes, chunk.free_runs.total()), (0, 1));
    }
    for byte in (0..parts)
        .flat_map(|it| (0..32).flat_map(move |at| [it * part + at, (it + 1) * part - 1 - at]))
    {
        let is_given = model
            .regions
            .iter()
            .any(|it| it.contains(&(start.addr() + byte)));
        // SAFETY: the byte lies in the memory, and was filled.
        assert!(is_given || unsafe { *start.add(byte) } == FENCE);
    }
    model.heap.stats()
}

impl<F: FnMut(usize) -> usize> Model<F> {
    fn below(&mut self, bound: usize) -> usize {
        (self.below)(bound)
    }

    fn add_region(&mut self, index: usize, start: *mut u8, len: usize) {
        let [skipped, left] = [(); 2].map(|()| self.below(2) * self.below(17));
        let (start, len) = (start.wrapping_add(skipped), len - skipped - left);
        // SAFETY: the bytes are the heap's alone, unless it refuses them.
        let add = |start, len| unsafe { self.heap.add_region(start, len) };
        match add(start, len) {
            Ok(()) => {
                assert_eq!(
                    add(start.wrapping_add(len - 1), 1000),
                    Err(RegionError::Overlaps)
                );
                self.regions[index] = start.addr()..start.addr() + len;
            }
            Err(error) => {
                let least = if runheap::HARDENED { 150 } else { 100 };
                assert!(error == RegionError::TooSmall && len < least);
            }
        }
    }

    /// Mostly small, with every order of magnitude up to the heap's own, and some absurd ones.
    fn size(&mut self, align: usize) -> usize {
        let bits = match self.below(64) {
            63 => return (isize::MAX as usize - (align - 1)).saturating_sub(self.below(64)),
            ..32 => 6,
            _ => self.below(self.heap.size().max(1).ilog2() as usize + 1),
        };
        self.below(1 << bits).min(isize::MAX as usize - (align - 1))
    }

    fn step(&mut self, slot: usize) {
        match (self.slots[slot], self.below(3)) {
            (None, choice) => self.allocate(slot, choice == 0),
            (Some(_), 0) => self.resize(slot),
            (Some(_), _) => self.free(slot),
        }
    }

    fn allocate(&mut self, slot: usize, is_zeroed: bool) {
        let shifts = [4, 4, 10, usize::BITS as usize][self.below(4)];
        let align = 1 << self.below(shifts);
        let layout = Layout::from_size_align(self.size(align), align).unwrap();
        let (is_zeroed, largest) = (
            is_zeroed && layout.size() > 0,
            self.heap.stats().largest_free_bytes,
        );
        let start = match is_zeroed {
            // SAFETY: the size is not zero.
            true => unsafe { self.heap.alloc_zeroed(layout) },
            false => (self.heap.allocate(layout)).map_or(core::ptr::null_mut(), |it| it.as_ptr()),
        };
        if start.is_null() {
            assert!(charge(layout.size()) > largest || align > GRANULE);
            return self.refused(layout);
        }
        let mark = 1 + self.below(255) as u8;
        let block = Block {
            start,
            layout,
            mark,
        };
        block.assert_holds(if is_zeroed { layout.size() } else { 0 }, 0);
        self.count(1, 0, charge(layout.size()), 0);
        self.place(slot, block);
    }

    /// The promise is that a run will do if it is longer than the request and its alignment by a
    /// quarter, or in a short region by half.
    fn refused(&mut self, layout: Layout) {
        self.expected.failures += 1;
        let padded = charge(layout.size()) + layout.align().saturating_sub(GRANULE);
        for chunk in self.heap.chunks(Scale::RUNS).filter(|_| !CHECKED) {
            let parts = if chunk.total_bytes < 1024 * GRANULE {
                2
            } else {
                4
            };
            assert!(chunk.largest_free_bytes < padded.saturating_add(padded / parts + GRANULE));
        }
    }

    fn resize(&mut self, slot: usize) {
        let old = self.slots[slot].take().unwrap();
        let (size, align) = (self.size(old.layout.align()).max(1), old.layout.align());
        let Ok(layout) = Layout::from_size_align(size, align) else {
            return self.place(slot, old);
        };
        let kept = size.min(old.layout.size());
        old.assert_holds(old.layout.size(), old.mark);
        old.stamp(kept);
        // SAFETY: the block is live, and has this layout.
        let start = unsafe { self.heap.realloc(old.start, old.layout, size) };
        let block = if start.is_null() {
            old
        } else {
            Block {
                start,
                layout,
                ..old
            }
        };
        block.assert_holds(kept, old.mark);
        let (was, now) = (old.range().len(), block.range().len());
        if start.is_null() {
            assert!(
                charge(size) > was || CHECKED && size > kept,
                "a shrink failed"
            );
            self.refused(layout);
        } else if start == old.start {
            self.count(0, 0, now.saturating_sub(was), was.saturating_sub(now));
        } else {
            // A block moves only if another, or its region's end, is in the way.
            let end = old.start.addr() + now;
            let is_blocked = self
                .live()
                .any(|it| old.start < it.start && it.start.addr() < end);
            let is_at_end =
                (self.regions.iter()).any(|it| old.start.addr() < it.end && it.end < end);
            assert!(CHECKED || is_blocked || is_at_end);
            self.count(1, 1, now, was);
        }
        self.place(slot, block);
    }

    fn free(&mut self, slot: usize) {
        if let Some(block) = self.slots[slot].take() {
            block.assert_holds(block.layout.size(), block.mark);
            // SAFETY: the block is live, and has this layout.
            unsafe { self.heap.dealloc(block.start, block.layout) };
            self.count(0, 1, 0, block.range().len());
        }
    }

    fn live(&self) -> impl Iterator<Item = &Block> {
        self.slots.iter().flatten()
    }

    fn place(&mut self, slot: usize, block: Block) {
        let range = block.range();
        assert!(range.start.is_multiple_of(block.layout.align()));
        assert!((self.regions.iter()).any(|it| it.start <= range.start && range.end <= it.end));
        assert!(
            (self.live().map(Block::range))
                .all(|it| it.end <= range.start || range.end <= it.start)
        );
        block.stamp(block.layout.size());
        self.slots[slot] = Some(block);
    }

    /// Bytes are taken before any are given back.
    fn count(&mut self, allocations: u64, deallocations: u64, taken: usize, given: usize) {
        let it = &mut self.expected;
        it.allocations += allocations;
        it.deallocations += deallocations;
        it.peak_live_bytes = it.peak_live_bytes.max(it.live_bytes + taken);
        it.live_bytes = it.live_bytes + taken - given;
    }

    fn audit(&self) {
        assert_eq!(self.heap.check(), Ok(()));
        let (stats, mut expected) = (self.heap.stats(), self.expected);
        expected.live_blocks = self.live().count() as u64;
        expected.largest_free_bytes = stats.largest_free_bytes;
        let (mut longest, mut below) = (0, 0);
        for chunk in self.heap.chunks(Scale::RUNS) {
            assert!(
                self.regions
                    .contains(&(chunk.start..chunk.start + chunk.total_bytes))
            );
            assert!(core::mem::replace(&mut below, chunk.start) < chunk.start);
            expected.regions += 1;
            expected.total_bytes += chunk.total_bytes;
            expected.free_bytes += chunk.free_bytes;
            expected.metadata_bytes += chunk.metadata_bytes;
            longest = longest.max(chunk.largest_free_bytes);
        }
        assert_eq!(
            expected.regions,
            self.regions.iter().filter(|it| !it.is_empty()).count()
        );
        assert_eq!(stats.live_bytes, expected.live_bytes);
        if !CHECKED {
            assert_eq!(stats, expected);
            assert!((longest / 3 * 2..=longest).contains(&stats.largest_free_bytes));
            self.audit_pages();
        }
    }

    /// Each page of each region comes once, and is `Blocks` exactly if one of that region's touches it.
    fn audit_pages(&self) {
        let mut stretches = self.heap.page_map();
        for region in self.regions.iter().filter(|it| !it.is_empty()) {
            let mut next = region.start / PAGE * PAGE;
            while next < region.end {
                let stretch = stretches.next().unwrap();
                assert!(stretch.start == next && stretch.pages > 0);
                for page in (next..).step_by(PAGE).take(stretch.pages) {
                    let blocks = self
                        .live()
                        .map(Block::range)
                        .filter(|it| region.contains(&it.start));
                    let is_touched = { blocks }.any(|it| it.start < page + PAGE && page < it.end);
                    assert_eq!(stretch.state == PageState::Blocks, is_touched);
                }
                next += stretch.pages * PAGE;
            }
            assert!(next < region.end + PAGE);
        }
        assert_eq!(stretches.next(), None);
    }
}
