//! What a replacement for `linked_list_allocator` must preserve.

use std::alloc::GlobalAlloc;
use std::mem::MaybeUninit;
use std::panic::catch_unwind;

use runheap::{Heap, LockedHeap, NoAdvice, align_down_size, align_up, align_up_size};
use runheap_model::{GRANULE, KIB, MIB, Region, WORD};

use crate::fixture::{Fixture, layout};

fn leaked(len: usize) -> &'static mut [MaybeUninit<u8>] {
    Box::leak(Box::new_uninit_slice(len))
}

#[test]
fn empty_heaps_are_constants_and_refuse_every_request() {
    static LOCKED: LockedHeap = LockedHeap::empty();
    let mut heap = const { Heap::empty() };
    assert_eq!((heap.size(), heap.used(), heap.free()), (0, 0, 0));
    assert!(heap.bottom().is_null() && heap.top().is_null());
    assert_eq!(heap.allocate_first_fit(layout(1)), Err(()));
    // SAFETY: the size is not zero.
    assert!(unsafe { LOCKED.alloc(layout(1)) }.is_null());
}

#[test]
fn a_heap_is_small_and_can_move_to_another_thread_with_blocks_live() {
    assert!(size_of::<Heap>() <= 128);
    let mut fixture = Fixture::new(64 * KIB);
    let block = fixture.take(100);
    let mut fixture = std::thread::spawn(move || {
        let blocks = fixture.fill(48);
        fixture.free_all(blocks);
        fixture
    })
    .join()
    .unwrap();
    fixture.free(block);
    fixture.assert_sound();
}

#[test]
fn an_unaligned_kibibyte_is_useful() {
    for offset in 0..GRANULE {
        let mut fixture = Fixture::over(Region::new(offset, KIB, 0), NoAdvice);
        assert!(fixture.fill(32).len() * 32 >= 896);
    }
}

#[test]
fn size_is_the_bytes_handed_over_when_they_are_whole_pages() {
    let mut fixture = Fixture::over(Region::new(WORD, 4 * KIB, MIB), NoAdvice);
    for pages in 1..256 {
        assert_eq!(fixture.heap.size(), pages * 4 * KIB);
        assert_eq!(
            fixture.heap.bottom().wrapping_add(fixture.heap.size()),
            fixture.heap.top()
        );
        fixture.extend(4 * KIB);
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn bottom_size_and_top_follow_the_worked_example() {
    let mut fixture = Fixture::over(Region::new(1, 100, 27), NoAdvice);
    let base = fixture.region.start().addr() - 1;
    // Size counts whole words at once, where `linked_list_allocator` waits for two: it has 88, not
    // 96, after the first extension.
    for (by, size, top) in [
        (0, 88, 101),
        (3, 96, 104),
        (8, 104, 112),
        (1, 104, 113),
        (15, 120, 128),
    ] {
        fixture.extend(by);
        let heap = &fixture.heap;
        assert_eq!(
            (
                heap.bottom().addr() - base,
                heap.size(),
                heap.top().addr() - base
            ),
            (8, size, top)
        );
    }
}

#[test]
fn every_block_lies_between_bottom_and_top() {
    let mut fixture = Fixture::over(Region::new(3, 40 * KIB + 5, 0), NoAdvice);
    let (bottom, top) = (fixture.heap.bottom().addr(), fixture.heap.top().addr());
    let blocks = fixture.fill(1);
    assert!(blocks.len() > 2000);
    assert!(
        blocks
            .iter()
            .all(|block| (bottom..top).contains(&block.addr()))
    );
}

#[test]
fn used_is_the_sum_of_the_charges_and_free_is_the_rest() {
    for len in [KIB, 64 * KIB, 16 * MIB] {
        let mut fixture = Fixture::new(len);
        let (mut blocks, mut used) = (Vec::new(), 0);
        for (size, granules) in [
            (0, 1),
            (1, 1),
            (GRANULE, 1),
            (GRANULE + 1, 2),
            (6 * GRANULE + 4, 7),
        ] {
            blocks.push(fixture.take(size));
            used += granules * GRANULE;
            assert_eq!(
                (fixture.heap.used(), fixture.heap.free()),
                (used, len - used)
            );
        }
        fixture.free_all(blocks);
        assert_eq!((fixture.heap.used(), fixture.heap.free()), (0, len));
    }
}

#[test]
fn a_locked_heap_has_the_methods_of_its_mutex() {
    let region = Region::new(0, KIB, 0);
    // SAFETY: the region outlives the heap.
    let heap = unsafe { LockedHeap::new(region.start(), KIB) };
    let guard = heap.lock();
    assert!(heap.is_locked() && heap.try_lock().is_none());
    std::mem::forget(guard);
    // SAFETY: the guard is gone.
    unsafe { heap.force_unlock() };
    let inner: &mut Heap = &mut heap.try_lock().unwrap();
    assert_eq!(inner.size(), KIB);
}

#[test]
fn the_least_region_is_two_aligned_words() {
    let accepts = |offset, len| {
        let region = Region::new(offset, len, 0);
        let start = region.start();
        // SAFETY: the region outlives the heap.
        catch_unwind(|| unsafe { Heap::new(start, len) }.size()).ok()
    };
    assert_eq!(accepts(0, 2 * WORD), Some(2 * WORD));
    assert_eq!(accepts(0, 2 * WORD - 1), None);
    assert_eq!(accepts(1, 3 * WORD - 1), Some(2 * WORD));
    assert_eq!(accepts(1, 3 * WORD - 2), None);
    assert_eq!(accepts(1, 0), None);
}

#[test]
#[should_panic(expected = "already initialised")]
fn init_from_slice_panics_the_second_time() {
    Heap::from_slice(leaked(KIB)).init_from_slice(leaked(KIB));
}

#[test]
#[should_panic(expected = "extend an empty heap")]
fn extend_panics_on_an_empty_heap() {
    // SAFETY: no bytes are handed over.
    unsafe { Heap::empty().extend(0) };
}

#[test]
fn a_second_init_forgets_the_old_state() {
    let second = Region::new(0, KIB, 0);
    let mut fixture = Fixture::new(16 * MIB);
    let forgotten = [fixture.take(24), fixture.take(3000)];
    // SAFETY: the region outlives the heap.
    unsafe { fixture.heap.init(second.start(), KIB) };
    assert_eq!((fixture.heap.size(), fixture.heap.used()), (KIB, 0));
    let blocks = fixture.fill(24);
    assert!(
        blocks
            .iter()
            .all(|block| second.addresses().contains(&block.addr()))
    );
    forgotten.iter().for_each(|block| block.assert_intact());
    fixture.assert_sound();
}

#[test]
fn the_old_feature_names_are_accepted() {
    let manifest = include_str!("../../Cargo.toml");
    for name in [
        "use_spin",
        "use_spin_nightly",
        "spinning_top",
        "const_mut_refs",
        "alloc_ref",
    ] {
        assert!(manifest.contains(&format!("\n{name} = [")), "{name}");
    }
}

#[test]
fn the_rounding_functions_agree_with_the_originals() {
    use linked_list_allocator as original;
    assert_eq!(align_down_size(77, 0), original::align_down_size(77, 0));
    for (size, align) in (0..200).flat_map(|size| [1, 2, 16, 64].map(|align| (size, align))) {
        assert_eq!(
            align_down_size(size, align),
            original::align_down_size(size, align)
        );
        assert_eq!(
            align_up_size(size, align),
            original::align_up_size(size, align)
        );
        let pointer = std::ptr::without_provenance_mut(size);
        assert_eq!(align_up(pointer, align), original::align_up(pointer, align));
    }
    assert!(catch_unwind(|| align_down_size(8, 3)).is_err());
    assert!(catch_unwind(|| align_up(std::ptr::null_mut(), 0)).is_err());
}
