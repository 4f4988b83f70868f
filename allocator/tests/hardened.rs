//! The feature `hardened`: bad pointers through each kind of heap, and stray writes all over one.
#![cfg(unix)]

use std::alloc::GlobalAlloc;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::ptr::NonNull;
use std::sync::{Barrier, Mutex, PoisonError};
use std::{env, iter, thread};

use runheap::MisuseKind::{self, *};
use runheap::tags::Cpu;
use runheap::{CHECKED, FirmwareHeap, Heap, HeapCell, Inspect, LockedHeap, Spin};
use runheap_arch::hosted::{HostedHeap, Mmap, Mprotect};
use runheap_model::tags::{CPU, layout, locked, region, smp};

/// Sizes that are cached, put in slabs, padded, cut as they are, and cut in pieces.
const SIZES: [usize; 6] = [1, 48, 1000, 20_000, 2 << 20, 5 << 20];
const GRANULE: usize = 2 * size_of::<usize>();

thread_local! {
    static REPORTS: RefCell<Vec<(MisuseKind, usize)>> = const { RefCell::new(Vec::new()) };
}

/// Any heap's call may report another's damaged cache, so tests take turns.
fn turn() -> impl Drop {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    runheap::set_misuse_handler(Some(|it| {
        REPORTS.with_borrow_mut(|all| all.push((it.kind, it.address)))
    }));
    // The last test may have left damage to report.
    take(&locked(4096), 1);
    REPORTS.take();
    turn
}

#[track_caller]
fn reported(kind: MisuseKind, address: *mut u8) {
    assert_eq!(REPORTS.take(), [(kind, address.addr())]);
}

fn firmware(bytes: usize) -> FirmwareHeap {
    let heap = FirmwareHeap::empty();
    heap.init_from_slice(region(bytes));
    heap
}

fn take(heap: &dyn GlobalAlloc, size: usize) -> *mut u8 {
    // SAFETY: no size is zero.
    NonNull::new(unsafe { heap.alloc(layout(size)) })
        .unwrap()
        .as_ptr()
}

/// Runs `test` for each size on each kind of heap, new and then with caches and slabs.
fn on_each_heap(test: impl Fn(&dyn GlobalAlloc, usize)) {
    fn on(heap: impl GlobalAlloc + Inspect, test: impl Fn(&dyn GlobalAlloc, usize)) {
        for count in [0, 3000] {
            for size in SIZES {
                let count = count.min((4 << 20) / size);
                let others: Vec<_> = (0..count).map(|_| take(&heap, size)).collect();
                // SAFETY: each is live, and is freed once.
                let free = |&block| unsafe { heap.dealloc(block, layout(size)) };
                others.iter().step_by(2).for_each(free);
                test(&heap, size);
                others.iter().skip(1).step_by(2).for_each(free);
            }
        }
        assert_eq!((REPORTS.take(), heap.check()), (vec![], Ok(())));
    }

    const BYTES: usize = 32 << 20;
    let _turn = turn();
    on(HeapCell::new(Heap::from_slice(region(BYTES))), &test);
    on(locked(BYTES), &test);
    on(smp(BYTES), &test);
    on(firmware(BYTES), &test);
    on(HostedHeap::new(), &test);
    // SAFETY: `Mprotect` governs what `Mmap` maps. A read of a volatile page then faults.
    on(
        unsafe { LockedHeap::<Spin, _, _>::with_parts(Mprotect, Mmap::new()) },
        &test,
    );
}

#[test]
fn a_second_free_or_a_realloc_is_caught_wherever_the_block_has_gone() {
    on_each_heap(|heap, size| {
        let blocks = [(); 3].map(|()| take(heap, size));
        // SAFETY: the checks turn each call after the first away.
        unsafe {
            for block in [blocks[1], blocks[0], blocks[2]] {
                heap.dealloc(block, layout(size));
                heap.dealloc(block, layout(size));
                assert!(heap.realloc(block, layout(size), size + 1).is_null());
                // A long block's chunk may have gone back to its source.
                let is_apt =
                    |it: &(_, _)| it.0 == DoubleFree || it.0 == ForeignPointer && size > 1 << 20;
                let reports = REPORTS.take();
                assert!(
                    reports.iter().all(is_apt) && reports.len() == 2,
                    "{size}: {reports:?}"
                );
            }
        }
    });
}

#[test]
fn a_pointer_that_is_inside_a_block_or_in_no_region_is_caught_and_changes_nothing() {
    on_each_heap(|heap, size| {
        let (block, mut outside) = (take(heap, size), [0_u128; 4]);
        let offsets = [1, GRANULE, (size / 2) & !(GRANULE - 1), size - 1];
        // SAFETY: the block is live until the last call, and the checks turn the others away.
        unsafe {
            block.write_bytes(7, size);
            for offset in offsets.into_iter().filter(|it| (1..size).contains(it)) {
                heap.dealloc(block.add(offset), layout(1));
                reported(InteriorPointer, block.add(offset));
            }
            heap.dealloc(outside.as_mut_ptr().cast(), layout(size));
            reported(ForeignPointer, outside.as_mut_ptr().cast());
            assert!(
                std::slice::from_raw_parts(block, size)
                    .iter()
                    .all(|&byte| byte == 7)
            );
            heap.dealloc(block, layout(size));
        }
    });
}

#[test]
fn the_pointer_that_a_realloc_has_left_is_dead_and_one_that_it_failed_on_lives() {
    on_each_heap(|heap, size| {
        let [block, above] = [(); 2].map(|()| take(heap, size));
        // SAFETY: each block is live where it is freed for good, and the checks turn the rest away.
        unsafe {
            assert!(
                heap.realloc(block, layout(size), isize::MAX as usize / 2)
                    .is_null()
            );
            let moved = heap.realloc(block, layout(size), size + size / 2 + 100);
            if moved != block {
                heap.dealloc(block, layout(size));
                assert_eq!(REPORTS.take().len(), 1);
            }
            heap.dealloc(moved, layout(size + size / 2 + 100));
            heap.dealloc(above, layout(size));
        }
    });
}

#[test]
fn a_huge_block_keeps_its_mark_as_its_chunk_moves_and_loses_it_as_that_goes() {
    let (_turn, heap) = (turn(), HostedHeap::new());
    let (mut block, mut size) = (take(&heap, 40 << 20), 40 << 20);
    // SAFETY: the block is live until its first free, and the checks turn the second away.
    unsafe {
        for next in [200 << 20, 64 << 20].into_iter().filter(|_| !CHECKED) {
            (block, size) = (heap.realloc(block, layout(size), next), next);
        }
        heap.dealloc(block, layout(size));
        assert_eq!(REPORTS.take(), []);
        heap.purge();
        heap.dealloc(block, layout(size));
    }
    reported(ForeignPointer, block);
}

#[test]
fn of_two_cpus_that_free_one_block_at_once_exactly_one_is_caught() {
    let (_turn, heap, barrier) = (turn(), smp(16 << 20), Barrier::new(2));
    let blocks: Vec<_> = (0..5000)
        .map(|_| take(&heap, 32).expose_provenance())
        .collect();
    let free_all = |cpu| {
        CPU.set(Cpu::Exclusive(cpu));
        barrier.wait();
        for &block in &blocks {
            // SAFETY: one of the two calls is for a live block, and the checks turn the other away.
            unsafe { heap.dealloc(std::ptr::with_exposed_provenance_mut(block), layout(32)) };
        }
        REPORTS.take()
    };
    let reports = thread::scope(|threads| {
        [1, 2]
            .map(|cpu| threads.spawn(move || free_all(cpu)))
            .map(|it| it.join().unwrap())
    });
    let mut caught: Vec<_> = reports.concat().iter().map(|it| it.1).collect();
    let mut blocks = blocks.clone();
    caught.sort_unstable();
    blocks.sort_unstable();
    assert!(caught == blocks);
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn a_block_that_waits_to_be_freed_is_dead_at_once_and_its_link_is_not_trusted() {
    let (_turn, heap) = (turn(), smp(1 << 20));
    for size in [1, 100] {
        let [first, second] = [(); 2].map(|()| heap.allocate_nowait(layout(size)).unwrap());
        // SAFETY: each block is live at its first free, and the checks turn the others away.
        unsafe {
            heap.deallocate_nowait(first, layout(size));
            heap.deallocate_nowait(first, layout(size));
            reported(DoubleFree, first.as_ptr());
            heap.dealloc(first.as_ptr(), layout(size));
            reported(DoubleFree, first.as_ptr());
            heap.deallocate_nowait(second, layout(size));
            if !CHECKED {
                second.cast::<usize>().write(0x4141_4140);
                heap.purge();
                take(&heap, 50_000);
                reported(BrokenFreeList, second.as_ptr());
            }
        }
    }
}

/// Seeded calls on a heap over `runs`, with stray writes to all of that but the live blocks. Returns how
/// many were reported, having checked that no block was changed or handed out twice.
fn vandalise(heap: &dyn GlobalAlloc, runs: Range<*mut u8>, longest: u32, seed: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut live, mut order) = (BTreeMap::<*mut u8, usize>::new(), Vec::new());
    let (mut top, mut reports) = (runs.start, 0);
    let byte = |block: *mut u8| (block.addr() / GRANULE) as u8 | 1;
    // SAFETY: the callers name live blocks, all of whose bytes have been written.
    let is_whole = |block: *mut u8, len| unsafe {
        *std::slice::from_raw_parts(block, len) == *vec![byte(block); len]
    };
    for step in 0..12_000 {
        let size = 1 + (random.u32(..longest) >> random.u32(..12)) as usize;
        let size = if step / 500 % 2 == 0 { size } else { 24 };
        let is_filling = step / 1500 % 2 == 0;
        let old = (!order.is_empty() && random.u8(..10) < if is_filling { 3 } else { 7 })
            .then(|| order.swap_remove(random.usize(..order.len())))
            .map(|block| (block, live.remove(&block).unwrap()));
        assert!(
            old.is_none_or(|(block, len)| is_whole(block, len)),
            "{seed}: {step}"
        );
        // SAFETY: the old block is live, and no size is zero.
        let new = unsafe {
            match old {
                None => Some((heap.alloc(layout(size)), size)),
                Some((block, len)) if random.u8(..5) == 0 => {
                    match heap.realloc(block, layout(len), size) {
                        moved if moved.is_null() => old,
                        moved => Some((moved, size)),
                    }
                }
                Some((block, len)) => (heap.dealloc(block, layout(len)), None).1,
            }
        };
        if let Some((block, len)) = new.filter(|it| !it.0.is_null()) {
            let end = block.wrapping_add(len);
            let below = live.range(..end).next_back();
            assert!(
                below.is_none_or(|(other, len)| other.wrapping_add(*len) <= block),
                "{seed}: {step}"
            );
            // SAFETY: the block is live.
            unsafe { block.write_bytes(byte(block), len) };
            (top, _) = (top.max(end.min(runs.end)), live.insert(block, len));
            order.push(block);
        }
        if step > 3000 && step % 20 == 0 {
            // The heap's own words are few among free ones, so it aims for words that are not filler.
            let span = top.addr() - runs.start.addr();
            let words = iter::repeat_with(|| {
                runs.start
                    .wrapping_add(random.usize(..span) & !(GRANULE / 2 - 1))
            });
            let is_spare = |at: &*mut u8| {
                live.range(..=*at)
                    .next_back()
                    .is_none_or(|(it, len)| it.wrapping_add(*len) <= *at)
            };
            // SAFETY: the word lies in the region, all of which has been written.
            let is_filler = |at: &*mut u8| unsafe {
                *at.cast::<usize>() == usize::MAX / 255 * usize::from(**at)
            };
            if let Some(at) = words.take(300).filter(is_spare).find(|at| !is_filler(at)) {
                let victim = order
                    .get(random.usize(..=order.len()))
                    .map_or(0, |it| it.addr());
                // SAFETY: likewise, and it is in no live block.
                unsafe {
                    let was = *at.cast::<usize>();
                    let values = [
                        0,
                        !0,
                        victim,
                        was.wrapping_add(GRANULE),
                        was ^ 1,
                        random.usize(..),
                    ];
                    *at.cast() = random.choice(values).unwrap();
                }
            }
        }
        let seen = REPORTS.take();
        assert!(
            seen.iter().all(|it| it.0 == BrokenFreeList),
            "{seed}: {seen:?}"
        );
        reports += seen.len();
    }
    assert!(
        live.iter().all(|(&block, &len)| is_whole(block, len)),
        "{seed}"
    );
    reports
}

#[test]
fn no_stray_write_outside_the_live_blocks_steers_a_heap_into_them() {
    // A checked heap has guards there, which its own tests damage.
    let _turn = turn();
    runheap_model::for_seeds(if CHECKED { 0 } else { 9 }, |random| {
        let seed = random.u64(..);
        let (bytes, longest) =
            [(32 << 20, 40_000), (1 << 20, 4000), (64 << 10, 300)][seed as usize % 3];
        let memory = || {
            let all = Box::leak(vec![0_u8; bytes].into_boxed_slice()).as_mut_ptr_range();
            // The maps and the bins are trusted. They are at one end or the other.
            let runs = all.start..all.end.wrapping_sub(bytes / 50 + 1024);
            (all.start, runs)
        };
        let (start, runs) = memory();
        let (locked, smp, firmware) = (LockedHeap::empty(), smp(200), FirmwareHeap::empty());
        // SAFETY: each region is leaked, and so one heap's alone.
        let reports = unsafe {
            locked.lock().init(start, bytes);
            let (start, smps) = memory();
            smp.add_region(start, bytes).unwrap();
            let (start, _) = memory();
            firmware.add_region(start, bytes).unwrap();
            let first = take(&firmware, 1);
            [
                vandalise(&locked, runs, longest, seed),
                vandalise(&smp, smps, longest, seed),
                vandalise(&firmware, first..start.add(bytes), longest, seed),
            ]
        };
        assert!(
            reports.iter().all(|&count| count > 0),
            "{seed}: {reports:?}"
        );
    });
}

#[test]
fn a_pointer_into_memory_that_was_never_used_is_foreign_whatever_its_marks_hold() {
    let _turn = turn();
    let (heap, bytes) = (LockedHeap::empty(), 16 << 20);
    let start = Box::leak(vec![0xff_u8; bytes].into_boxed_slice()).as_mut_ptr();
    // SAFETY: the region is leaked. The free is the fault under test.
    unsafe {
        heap.lock().init(start, bytes);
        let unused = take(&heap, 64).add(bytes / 2);
        heap.dealloc(unused, layout(64));
        reported(ForeignPointer, unused);
    }
}

/// Has `damage` write to the ends of a stack that has a block of 208 bytes on top, in a heap that is so
/// many percent full. Returns the reports of a request for that block, and then of a purge.
fn with_damaged_stack(percent: usize, damage: impl Fn(*mut usize)) -> [usize; 2] {
    const BYTES: usize = 1 << 20;
    let heap = LockedHeap::empty();
    let start =
        Box::leak(vec![0_usize; BYTES / size_of::<usize>()].into_boxed_slice()).as_mut_ptr();
    // SAFETY: the region is leaked, and is read only while the heap is not in a call.
    unsafe {
        heap.lock().init(start.cast(), BYTES);
        // A class gets no slots in the first thousand allocations.
        let burst = || {
            let blocks = [(); 8].map(|()| take(&heap, 208));
            blocks.map(|block| heap.dealloc(block, layout(208)))
        };
        (0..200).for_each(|_| _ = burst());
        while heap.used() < BYTES / 100 * percent {
            take(&heap, 20_000);
        }
        (0..200).for_each(|_| _ = burst());
        let block = take(&heap, 208);
        heap.dealloc(block, layout(208));

        let words = (0..BYTES / size_of::<usize>()).map(|at| start.add(at));
        let holding = |value| words.clone().filter(move |word| word.read() == value);
        let mut tops = holding(block.addr()).flat_map(|slot| holding(slot.add(1).addr()));
        damage(tops.next().unwrap());
    }
    take(&heap, 208);
    let first = REPORTS.take().len();
    heap.purge();
    take(&heap, 50_000);
    [first, REPORTS.take().len()]
}

#[test]
fn a_slot_that_is_zeroed_does_not_pass_for_an_empty_stack() {
    let _turn = turn();
    for percent in [1, 84].into_iter().filter(|_| !CHECKED) {
        // SAFETY: the first word of the ends points just above the slot.
        let zero = |ends: *mut usize| unsafe { ends.with_addr(*ends).sub(1).write(0) };
        assert_eq!(with_damaged_stack(percent, zero), [1, 0]);
    }
}

#[test]
fn no_plausible_word_passes_for_the_depth_of_a_stack() {
    let _turn = turn();
    let words: [fn(usize, usize) -> usize; 4] =
        [|_, next| next, |own, _| own - 1, |_, _| 0xffff, |_, _| 0];
    for word in words.into_iter().filter(|_| !CHECKED) {
        // SAFETY: the depth is the last of the four words of the ends, and the next class's follow.
        let write = |ends: *mut usize| unsafe { *ends.add(3) = word(*ends.add(3), *ends.add(7)) };
        assert_eq!(with_damaged_stack(1, write).iter().sum::<usize>(), 1);
    }
}

#[test]
fn the_marks_take_under_a_fiftieth_of_a_heap_and_nothing_of_a_block() {
    for bytes in [8 << 10, 1 << 20].into_iter().filter(|_| !CHECKED) {
        let heaps: [&dyn GlobalAlloc; 2] = [&locked(bytes), &firmware(bytes)];
        for heap in heaps {
            // SAFETY: the size is not zero.
            let blocks = iter::from_fn(|| NonNull::new(unsafe { heap.alloc(layout(GRANULE)) }));
            // A plain heap has a bit for each granule, and tables.
            let plain = bytes - bytes / (8 * GRANULE) - 400 - bytes / 1024;
            assert!(blocks.count() * GRANULE >= plain - bytes / 50);
        }
    }
}

#[cfg(feature = "wipe")]
#[test]
fn nothing_of_a_block_outlasts_its_free_or_its_move() {
    const SECRET: [u8; 8] = [0xa7; 8];
    let _turn = turn();
    let memory = Box::leak(vec![0_u8; 3 << 20].into_boxed_slice()).as_mut_ptr();
    let (locked, smp, firmware) = (LockedHeap::empty(), smp(200), FirmwareHeap::empty());
    // SAFETY: each third is one heap's alone, and each block is live until it is resized or freed.
    unsafe {
        locked.add_region(memory, 1 << 20).unwrap();
        smp.add_region(memory.add(1 << 20), 1 << 20).unwrap();
        firmware.add_region(memory.add(2 << 20), 1 << 20).unwrap();
        for heap in [&locked as &dyn GlobalAlloc, &smp, &firmware] {
            let mut random = fastrand::Rng::with_seed(1);
            let mut blocks = [(); 20].map(|()| (take(heap, 1), 1));
            for _ in 0..2000 {
                let ((block, len), size) = (
                    &mut blocks[random.usize(..20)],
                    1 + (random.usize(..20_000) >> random.u32(..8)),
                );
                (*block, *len) = (heap.realloc(*block, layout(*len), size), size);
                block.write_bytes(SECRET[0], size);
            }
            blocks
                .iter()
                .for_each(|&(block, len)| heap.dealloc(block, layout(len)));
        }
        // Purgeable buffers too: those that make room for the next, one that is evicted, and one dropped.
        let filled = || {
            let mut buffer = locked.purgeable(300_000).unwrap();
            buffer.pin().unwrap().fill(SECRET[0]);
            buffer
        };
        let buffers = [(); 5].map(|()| filled());
        assert!(locked.evict_purgeable(1) > 0);
        drop(buffers);
        let bytes = std::slice::from_raw_parts(memory, 3 << 20);
        assert!(!bytes.chunks(8).any(|it| it == SECRET));
    }
}

#[test]
fn with_no_handler_a_misuse_aborts_and_only_a_checked_build_unwinds() {
    const NAME: &str = "with_no_handler_a_misuse_aborts_and_only_a_checked_build_unwinds";
    if let Some(handler) = env::var_os(NAME) {
        runheap::set_misuse_handler((handler == "shipped").then_some(runheap::abort_on_misuse));
        let heap = locked(4096);
        let block = take(&heap, 8);
        // SAFETY: the checks turn the second call away.
        return (0..2).for_each(|_| unsafe { heap.dealloc(block, layout(8)) });
    }
    for (handler, aborts) in [("default", !CHECKED), ("shipped", true)] {
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child
            .args([NAME, "--nocapture"])
            .env(NAME, handler)
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("heap misuse: double free at 0x"));
        assert_eq!(output.status.signal(), aborts.then_some(libc::SIGABRT));
    }
}
