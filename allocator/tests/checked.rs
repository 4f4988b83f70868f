//! The feature `checked`: each misuse through each kind of heap, and programs that have none.
#![cfg(unix)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use runheap::MisuseKind::{self, *};
use runheap::tags::{ByOwner, Context, Tag, Tagged, Tags};
use runheap::{
    Corruption, CpuSlot, Cpus, Heap, HeapCell, LockedHeap, Misuse, SmpHeap, Spin, Stats,
};
use runheap_arch::hosted::{HostedHeap, Mmap, Mprotect};

/// The sizes that an unchecked heap would cache, put in slabs, pad, and cut as they are.
const SIZES: [usize; 6] = [1, 24, 64, 1000, 20_000, 3 << 20];

/// Bytes of the header before each block.
const HEADER: usize = if usize::BITS == 64 { 48 } else { 32 };

thread_local! {
    static REPORTS: RefCell<Vec<Misuse>> = const { RefCell::new(Vec::new()) };
    static SCOPE: Cell<usize> = const { Cell::new(0) };
}

/// The handler and `HostedHeap` are the whole process's, so tests take turns with them.
static TURN: Mutex<()> = Mutex::new(());

fn turn() -> impl Drop {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    runheap::set_misuse_handler(Some(|misuse| {
        REPORTS.with_borrow_mut(|all| all.push(*misuse))
    }));
    turn
}

#[track_caller]
fn reported(kind: MisuseKind, address: *mut u8) -> Misuse {
    let reports = REPORTS.take();
    let seen: Vec<_> = reports.iter().map(|it| (it.kind, it.address)).collect();
    assert_eq!(seen, [(kind, address.addr())]);
    reports[0]
}

struct OneSlot(CpuSlot);

// SAFETY: each heap that has one is used by one thread, which has no handlers.
unsafe impl Cpus for OneSlot {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        f(Some(&self.0))
    }
}

trait Subject: GlobalAlloc {
    /// Empties the quarantine, and gives pages back.
    fn purge(&self);
    fn audit(&self) -> (Stats, Result<(), Corruption>);
}

macro_rules! subject {
    ($type:ty, $this:ident => $heap:expr) => {
        impl Subject for $type {
            fn purge(&self) {
                let $this = self;
                $heap.purge();
            }
            fn audit(&self) -> (Stats, Result<(), Corruption>) {
                let $this = self;
                let stats = $heap.stats();
                (stats, $heap.check())
            }
        }
    };
}

subject!(HeapCell, this => this.borrow_mut());
subject!(LockedHeap, this => this);
subject!(LockedHeap<Spin, Mprotect, Mmap>, this => this);
subject!(SmpHeap<OneSlot>, this => this);
subject!(HostedHeap, this => this);

fn bare(bytes: usize) -> Heap {
    Heap::from_slice(Box::leak(Box::new_uninit_slice(bytes)))
}

fn locked(bytes: usize) -> LockedHeap {
    let heap = LockedHeap::empty();
    *heap.lock() = bare(bytes);
    heap
}

fn smp(bytes: usize) -> SmpHeap<OneSlot> {
    let heap = SmpHeap::new(OneSlot(CpuSlot::new()));
    let region = Box::leak(Box::<[u8]>::new_uninit_slice(bytes));
    // SAFETY: the region is leaked, and so the heap's alone.
    unsafe { heap.add_region(region.as_mut_ptr().cast(), bytes) }.unwrap();
    heap
}

/// Runs `test` on each kind of heap, which must be sound and empty afterwards.
fn on_each_heap(test: impl Fn(&dyn Subject)) {
    const BYTES: usize = 32 << 20;
    let _turn = turn();
    // SAFETY: `Mprotect` governs what `Mmap` maps. A read of a volatile page then faults.
    let guarded = unsafe { LockedHeap::<Spin, _, _>::with_parts(Mprotect, Mmap::new()) };
    let heaps: [&dyn Subject; 5] = [
        &HeapCell::new(bare(BYTES)),
        &locked(BYTES),
        &smp(BYTES),
        &guarded,
        &HostedHeap::new(),
    ];
    for heap in heaps {
        test(heap);
        let (stats, verdict) = heap.audit();
        assert_eq!(
            (stats.live_bytes, verdict, REPORTS.take()),
            (0, Ok(()), vec![])
        );
        heap.purge();
    }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// Runs `test` on a live block of each size in each heap. Its neighbours stay live.
fn on_each_block(test: impl Fn(&dyn Subject, *mut u8, Layout)) {
    on_each_heap(|heap| {
        for layout in SIZES.map(layout) {
            // The first block is cut down from a long one, so that the others come right after it.
            // SAFETY: the sizes are not zero, and each block is freed once, with its layout.
            unsafe {
                let whole = self::layout(3 * layout.size() + 1024);
                let below = heap.alloc(whole);
                let below = heap.realloc(below, whole, layout.size());
                let [block, above] = [(); 2].map(|()| heap.alloc(layout));
                block.write_bytes(1, layout.size());
                test(heap, block, layout);
                heap.dealloc(below, layout);
                heap.dealloc(above, layout);
            }
            heap.purge();
        }
    });
}

#[test]
fn a_double_free_is_caught_in_quarantine_and_long_after() {
    // SAFETY: the heap turns each misuse away, and the block is freed once.
    on_each_block(|heap, block, layout| unsafe {
        heap.dealloc(block, layout);
        heap.dealloc(block, layout);
        assert_eq!(
            reported(DoubleFree, block).block,
            Some((block.addr(), layout))
        );
        heap.purge();
        assert!(heap.realloc(block, layout, 9).is_null());
        reported(DoubleFree, block);
        let deep = block.add((layout.size() / 2) & !15);
        heap.dealloc(deep, layout);
        reported(DoubleFree, deep);
    });
}

#[test]
fn foreign_and_interior_pointers_are_caught() {
    // SAFETY: the heap turns each misuse away, and the block is freed once.
    on_each_block(|heap, block, layout| unsafe {
        let mut local = [0u8; 64];
        for foreign in [local.as_mut_ptr(), 16 as *mut u8, !15usize as *mut u8] {
            heap.dealloc(foreign, layout);
            reported(ForeignPointer, foreign);
        }
        for offset in [1, layout.size() / 2, layout.size()].map(|offset| offset.max(1)) {
            heap.dealloc(block.add(offset), layout);
            let misuse = reported(InteriorPointer, block.add(offset));
            assert_eq!(misuse.block, Some((block.addr(), layout)));
        }
        heap.dealloc(block, layout);
    });
}

#[test]
fn a_wrong_size_or_alignment_is_caught() {
    // SAFETY: the heap turns each misuse away, and the block is freed once.
    on_each_block(|heap, block, own| unsafe {
        for wrong in [
            layout(own.size() + 1),
            layout(1 << 30),
            own.align_to(16).unwrap(),
        ] {
            heap.dealloc(block, wrong);
            assert_eq!(reported(WrongLayout, block).given, Some(wrong));
        }
        heap.dealloc(block, own);
    });
}

#[test]
fn a_write_one_byte_outside_a_block_is_caught() {
    // SAFETY: the bytes are in the heap's region, and are put back before the block is freed.
    on_each_block(|heap, block, layout| unsafe {
        let end = block.add(layout.size());
        for (byte, kind, address) in [
            (end, WritePastEnd, end),
            (block.sub(1), WriteBeforeStart, block),
        ] {
            *byte ^= 1;
            assert!(heap.audit().1.is_err());
            heap.dealloc(block, layout);
            reported(kind, address);
            *byte ^= 1;
        }
        heap.dealloc(block, layout);
    });
}

#[test]
fn a_write_after_free_is_caught_by_the_next_request_or_before_reuse() {
    // SAFETY: the freed block is in quarantine, so its bytes are resident.
    on_each_block(|heap, block, own| unsafe {
        heap.dealloc(block, own);
        *block = 0;
        let next = heap.alloc(layout(1));
        reported(WriteAfterFree, block);
        let last = block.add(own.size() - 1);
        *last = 0;
        assert_eq!(heap.audit().1.unwrap_err().address, last.addr());
        heap.purge();
        heap.dealloc(next, layout(1));
        reported(WriteAfterFree, last);
    });
}

#[test]
fn a_broken_free_list_is_caught_before_it_is_followed_and_is_rebuilt() {
    for (word, junk) in [(0, 0x4141_4140), (1, 0), (1, usize::MAX), (2, 32), (2, !15)] {
        // SAFETY: the words are the head of a free run, which is resident.
        on_each_block(|heap, block, layout| unsafe {
            heap.dealloc(block, layout);
            heap.purge();
            block.sub(HEADER).cast::<usize>().add(word).write(junk);
            let again = heap.alloc(layout);
            reported(BrokenFreeList, block.sub(HEADER));
            assert_eq!(heap.audit().1, Ok(()));
            heap.dealloc(again, layout);
        });
    }
}

fn churn(heap: &dyn Subject, size_bits: u32) {
    let mut rng = fastrand::Rng::with_seed(size_bits.into());
    let mut live: Vec<(*mut u8, Layout)> = Vec::new();
    let mut met = 0;
    // SAFETY: each block is used within its size, and freed once with its layout.
    unsafe {
        let holds =
            |block: *mut u8, len, byte| std::slice::from_raw_parts(block, len) == vec![byte; len];
        for step in 0..3000 {
            let bits = rng.u32(1..size_bits);
            let size = rng.usize(1..=1 << bits);
            let (block, layout) = if live.len() < rng.usize(1..100) {
                let layout = Layout::from_size_align(size, 1 << rng.u32(..size_bits)).unwrap();
                let block = heap.alloc_zeroed(layout);
                assert!(block.is_null() || holds(block, size, 0));
                (block, layout)
            } else {
                let (block, old) = live.swap_remove(rng.usize(..live.len()));
                assert!(holds(block, old.size(), old.size() as u8));
                let moved = heap.realloc(block, old, size);
                assert!(!moved.is_null() || size > old.size());
                let new = Layout::from_size_align(size, old.align()).unwrap();
                let (block, layout) = if moved.is_null() {
                    (block, old)
                } else {
                    (moved, new)
                };
                assert!(holds(block, size.min(old.size()), old.size() as u8));
                (block, layout)
            };
            if !block.is_null() {
                met += 1;
                assert!(block.addr().is_multiple_of(layout.align()));
                block.write_bytes(layout.size() as u8, layout.size());
                live.push((block, layout));
            }
            if rng.u8(..3) == 0 && !live.is_empty() {
                let (block, layout) = live.swap_remove(rng.usize(..live.len()));
                heap.dealloc(block, layout);
            }
            if step % 500 == 0 {
                assert_eq!(heap.audit().1, Ok(()));
                heap.purge();
            }
        }
        live.into_iter()
            .for_each(|(block, layout)| heap.dealloc(block, layout));
    }
    let (stats, verdict) = heap.audit();
    assert_eq!(
        (stats.live_bytes, stats.live_blocks, verdict),
        (0, 0, Ok(()))
    );
    assert!(met > 500 && REPORTS.take().is_empty());
}

#[test]
fn correct_programs_get_no_report_in_heaps_large_or_small() {
    on_each_heap(|heap| churn(heap, 17));
    let _turn = turn();
    for (bytes, size_bits) in [(512, 6), (4096, 9), (100_000, 14)] {
        churn(&HeapCell::new(bare(bytes)), size_bits);
        churn(&locked(bytes), size_bits);
        churn(&smp(bytes), size_bits);
    }
}

#[test]
fn the_stated_region_and_the_stated_largest_block_are_enough() {
    for (size, align) in [(0, 1), (100, 8), (4096, 4096), (1, 1 << 16)] {
        let wanted = Layout::from_size_align(size, align).unwrap();
        let mut heap = bare(runheap::region_size_for(wanted).unwrap());
        let block = heap.allocate(wanted).unwrap();
        // SAFETY: it is live, and of this layout.
        unsafe { heap.deallocate(block, wanted) };
        heap.purge();
        let largest = heap.stats().largest_free_bytes;
        assert!(heap.allocate(layout(largest + 1)).is_err());
        assert!(heap.allocate(layout(largest)).is_ok());
    }
}

#[test]
fn a_free_that_cannot_wait_is_vetted_now_or_later() {
    let _turn = turn();
    let heap = smp(1 << 16);
    let [first, second] = [(); 2].map(|()| heap.allocate_nowait(layout(3)).unwrap());
    // SAFETY: the heap is thawed by the thread that froze it, and turns the misuse away.
    unsafe {
        heap.freeze();
        heap.deallocate_nowait(first, layout(3));
        heap.thaw();
        heap.deallocate_nowait(second, layout(3));
        heap.deallocate_nowait(second, layout(3));
    }
    reported(DoubleFree, second.as_ptr());
    assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
}

#[test]
fn by_default_a_misuse_panics_with_the_lock_released() {
    let _turn = turn();
    runheap::set_misuse_handler(None);
    for heap in [&locked(4096) as &dyn Subject, &smp(4096)] {
        // SAFETY: the heap turns the second free away.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| unsafe {
            let block = heap.alloc(layout(8));
            heap.dealloc(block, layout(8));
            heap.dealloc(block, layout(8));
        }));
        let message = outcome.unwrap_err().downcast::<String>().unwrap();
        assert!(message.starts_with("heap misuse: double free at 0x"));
        assert_eq!(heap.audit().1, Ok(()));
    }
    static HEAP: LockedHeap = LockedHeap::empty();
    runheap::set_misuse_handler(Some(|_| SCOPE.set(usize::from(!HEAP.is_locked()))));
    // SAFETY: the heap turns the pointer away.
    unsafe { HEAP.dealloc(NonNull::dangling().as_ptr(), layout(1)) };
    assert_eq!(SCOPE.take(), 1);
}

struct Threads;

// SAFETY: neither method unwinds.
unsafe impl Context for Threads {
    fn scope_word() -> usize {
        SCOPE.get()
    }
    fn set_scope_word(word: usize) {
        SCOPE.set(word);
    }
}

static TAGS: Tags<Threads, ByOwner> = Tags::new();

#[test]
fn a_report_names_the_owner_of_a_tagged_block() {
    let _turn = turn();
    let heap = Tagged::new(locked(1 << 16), &TAGS);
    let _scope = TAGS.enter(Tag::new().origin("net").kind("packet"));
    let names = |kind, address| {
        let misuse = reported(kind, address);
        assert_eq!(
            (misuse.owner(), misuse.block.unwrap().1),
            (Some("net/packet"), layout(40))
        );
        misuse.given
    };
    // SAFETY: the heap turns each misuse away, and the stray writes stay in its region.
    unsafe {
        let block = heap.realloc(heap.alloc(layout(20)), layout(20), 40);
        heap.dealloc(block, layout(1 << 30));
        assert_eq!(names(WrongLayout, block), Some(layout(1 << 30)));
        heap.dealloc(block.add(16), layout(40));
        assert_eq!(names(InteriorPointer, block.add(16)), None);
        heap.dealloc(16 as *mut u8, layout(40));
        assert_eq!(reported(ForeignPointer, 16 as *mut u8).given, None);
        heap.dealloc(block, layout(40));
        heap.dealloc(block, layout(40));
        names(DoubleFree, block);
        *block = 0;
        let other = heap.alloc(layout(40));
        names(WriteAfterFree, block);
        other.write_bytes(0, 80);
        heap.dealloc(other, layout(40));
        names(WritePastEnd, other.add(40));

        let unchecked = Tagged::new(System, &TAGS);
        let block = unchecked.realloc(unchecked.alloc(layout(20)), layout(20), 40);
        assert_eq!(
            unchecked
                .owner_of(NonNull::new(block).unwrap(), layout(40))
                .unwrap()
                .origin,
            "net"
        );
        unchecked.dealloc(block, layout(40));
    }
}

#[test]
fn a_block_that_is_retagged_at_its_size_moves_so_that_its_fence_stays_whole() {
    let _turn = turn();
    let heap = Tagged::new(locked(4096), &TAGS);
    // SAFETY: the block is used within its size, and the heap turns the second free away.
    unsafe {
        let block = heap.alloc(layout(8));
        block.cast::<u64>().write(7);
        let _scope = TAGS.enter(Tag::new().origin("fs"));
        let moved = heap.realloc(block, layout(8), 8);
        assert_ne!(moved, block);
        assert_eq!((moved.cast::<u64>().read(), heap.check()), (7, Ok(())));
        heap.dealloc(moved, layout(8));
        heap.dealloc(moved, layout(8));
        assert_eq!(reported(DoubleFree, moved).owner(), Some("fs"));
    }
}

#[test]
fn a_report_on_chunks_stops_at_a_broken_link() {
    let mut heap = bare(1 << 16);
    let layout = Layout::new::<[u64; 8]>();
    let [block, _above] = [(); 2].map(|()| heap.allocate(layout).unwrap());
    let is_partial = |heap: &Heap| heap.chunks(runheap::Scale::RUNS).any(|it| it.is_partial);
    // SAFETY: the block is freed once, and the word is then the link of a free run.
    unsafe {
        heap.deallocate(block, layout);
        heap.purge();
        assert!(!is_partial(&heap));
        block.sub(HEADER).cast::<usize>().write(0x4141_4140);
    }
    assert!(is_partial(&heap));
}

#[test]
fn a_header_that_an_earlier_heap_left_is_not_believed() {
    let _turn = turn();
    let memory = Box::leak(Box::<[u8]>::new_uninit_slice(1 << 16));
    let (start, len) = (memory.as_mut_ptr().cast(), memory.len());
    let (mut heap, layout) = (Heap::empty(), Layout::new::<[u64; 8]>());
    // SAFETY: the memory is leaked, and the stale block is only passed to a heap that vets it.
    unsafe {
        heap.init(start, len);
        let [_, _, stale] = [(); 3].map(|()| heap.allocate(layout).unwrap());
        heap.init(start, len);
        heap.allocate(layout).unwrap();
        heap.deallocate(stale, layout);
        reported(DoubleFree, stale.as_ptr());
    }
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn a_realloc_to_the_same_size_takes_no_bytes_of_the_block_for_an_owners_name() {
    // SAFETY: the block is used within its size, and the heap turns the second free away.
    on_each_block(|heap, block, own| unsafe {
        // The block ends as a tagged one would if the owner's name travelled in it, with a mark.
        let mark = u64::from_ne_bytes(*b"\x89owner\x00\xfe");
        if let Some(label) = own.size().checked_sub(36).map(|offset| block.add(offset)) {
            let place = label.add(24).cast::<u64>();
            place.write_unaligned(label.addr() as u64 ^ mark);
        }
        let before = std::slice::from_raw_parts(block, own.size()).to_vec();
        assert_eq!(heap.realloc(block, own, own.size()), block);
        assert!(std::slice::from_raw_parts(block, own.size()) == before);
        heap.dealloc(block, own);
        heap.dealloc(block, own);
        assert_eq!(reported(DoubleFree, block).owner(), None);
    });
}

/// A heap whose every `realloc` moves its block, once it is told to.
struct Restless(LockedHeap, Cell<bool>);

// SAFETY: every block is one of the heap's, and a `realloc` keeps the contents.
unsafe impl GlobalAlloc for Restless {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. The tests leave room for the new block.
        unsafe {
            if !self.1.get() {
                return self.0.realloc(block, old, size);
            }
            let moved = self.alloc(layout(size));
            moved.copy_from_nonoverlapping(block, size.min(old.size()));
            self.dealloc(block, old);
            moved
        }
    }
}

#[test]
fn a_tagged_block_is_followed_if_vetting_it_moves_it() {
    let _turn = turn();
    let heap = Tagged::new(Restless(locked(1 << 16), Cell::new(false)), &TAGS);
    // SAFETY: the blocks are used within their size, and each is freed once.
    unsafe {
        let [freed, resized] = [(); 2].map(|()| heap.alloc(layout(8)));
        resized.write(7);
        heap.1.set(true);
        heap.dealloc(freed, layout(8));
        let resized = heap.realloc(resized, layout(8), 100);
        assert_eq!(resized.read(), 7);
        heap.dealloc(resized, layout(100));
    }
    assert_eq!((REPORTS.take(), heap.0.stats().live_bytes), (vec![], 0));
}

struct NoSlots;

// SAFETY: it shows no slot.
unsafe impl Cpus for NoSlots {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        f(None)
    }
}

#[test]
fn an_audit_finds_nothing_wrong_with_blocks_whose_free_is_being_put_off() {
    let (_turn, heap) = (turn(), smp_with_no_slots());
    std::thread::scope(|scope| {
        let freeing = scope.spawn(|| {
            for _ in 0..20 {
                for block in [(); 200].map(|()| heap.allocate(layout(3)).unwrap()) {
                    // SAFETY: the block is live, and is freed once.
                    unsafe { heap.deallocate_nowait(block, layout(3)) };
                }
            }
            REPORTS.take()
        });
        while !freeing.is_finished() {
            assert_eq!(heap.check(), Ok(()));
        }
        assert_eq!(freeing.join().unwrap(), []);
    });
    assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
}

fn smp_with_no_slots() -> SmpHeap<NoSlots> {
    let heap = SmpHeap::new(NoSlots);
    let region = Box::leak(Box::<[u8]>::new_uninit_slice(1 << 20));
    // SAFETY: the region is leaked, and so the heap's alone.
    unsafe { heap.add_region(region.as_mut_ptr().cast(), 1 << 20) }.unwrap();
    heap
}

#[test]
fn a_block_whose_free_was_put_off_cannot_be_resized() {
    let (_turn, heap) = (turn(), smp_with_no_slots());
    let blocks = [(); 2].map(|()| heap.allocate(layout(100)).unwrap());
    // SAFETY: the heap is thawed as it was frozen, and the misuse is caught.
    unsafe {
        heap.freeze();
        (blocks.iter()).for_each(|&block| heap.deallocate_nowait(block, layout(100)));
        heap.thaw();
        assert!(heap.realloc(blocks[1].as_ptr(), layout(100), 50).is_null());
    }
    reported(DoubleFree, blocks[1].as_ptr());
    assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
}

#[test]
fn a_call_that_cannot_report_hides_no_later_misuse() {
    let (_turn, heap) = (turn(), smp_with_no_slots());
    // SAFETY: both misuses are of blocks in quarantine.
    unsafe {
        let [twice, written] = [(); 2].map(|()| heap.alloc(layout(100)));
        heap.dealloc(twice, layout(100));
        heap.dealloc(written, layout(100));
        written.write(1);
        heap.allocate_nowait(layout(8)).unwrap();
        heap.dealloc(twice, layout(100));
        reported(DoubleFree, twice);
        heap.alloc(layout(8));
        reported(WriteAfterFree, written);
    }
}

#[test]
fn a_full_heap_says_that_little_is_free() {
    let _turn = turn();
    let mut heap = bare(8192);
    while heap.allocate(layout(16)).is_ok() {}
    // The rest is the region's own header and maps.
    assert!(
        heap.used() < 8192 / 4 && heap.free() < 8192 / 16,
        "{}",
        heap.free()
    );
}
