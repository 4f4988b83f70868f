//! The heaps' own calls on a tagged heap, with tags and without.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use runheap::AllocError;
use runheap::tags::{ByOwner, Off, Query};
use runheap_model::tags::{layout, origin, rig, smp, summary, tagged};

/// With its trailer, such a block is a granule longer.
const SIZE: usize = 64;

#[test]
fn a_block_from_any_tagged_call_is_counted_until_any_tagged_free() {
    let heap = tagged::<ByOwner, _>(smp(1 << 20));
    let _scope = heap.tags().enter(origin("net"));
    let blocks = || {
        // SAFETY: the size is not zero.
        let boxed = NonNull::new(unsafe { heap.alloc(layout(SIZE)) }).unwrap();
        let others = [
            heap.allocate_tagged(layout(SIZE)),
            heap.allocate_resident_tagged(layout(SIZE)),
            heap.allocate_nowait_tagged(layout(SIZE)),
        ];
        others.map(Result::unwrap).into_iter().chain([boxed])
    };
    let (first, second) = (blocks(), blocks());
    assert_eq!(summary(heap.tags(), Query::new()), "net/=512");
    // SAFETY: each block is live, and is freed once.
    unsafe {
        first.for_each(|block| heap.deallocate_nowait_tagged(block, layout(SIZE)));
        second.for_each(|block| heap.dealloc(block.as_ptr(), layout(SIZE)));
    }
    assert_eq!(summary(heap.tags(), Query::new()), "");
    assert_eq!((heap.used(), heap.check()), (0, Ok(())));
}

#[test]
fn a_tagged_call_that_fails_says_why_and_is_remembered() {
    let heap = rig::<ByOwner>();
    let too_much = layout(2 << 20);
    assert_eq!(heap.allocate_tagged(too_much), Err(AllocError::NoRoom));
    assert_eq!(heap.last_failure().unwrap().request, too_much);
    assert!(heap.allocate_resident_tagged(layout(0)).is_ok());
}

#[test]
fn with_tags_off_the_tagged_calls_add_nothing() {
    let heap = tagged::<Off, _>(smp(1 << 20));
    let block = heap.allocate_nowait_tagged(layout(SIZE)).unwrap();
    assert_eq!(heap.used(), SIZE);
    // SAFETY: the block is live.
    unsafe { heap.deallocate_nowait_tagged(block, layout(SIZE)) };
    assert_eq!(heap.used(), 0);
}

#[test]
#[expect(deprecated)]
fn the_heaps_own_names_stay_untagged() {
    let heap = tagged::<ByOwner, _>(smp(1 << 20));
    let blocks = [
        heap.allocate(layout(SIZE)),
        heap.allocate_resident(layout(SIZE)),
        heap.allocate_nowait(layout(SIZE)),
    ];
    assert_eq!(summary(heap.tags(), Query::new()), "");
    assert_eq!(heap.used(), 3 * SIZE);
    for block in blocks {
        // SAFETY: the block is live, and has no tag.
        unsafe { heap.deallocate_nowait(block.unwrap(), layout(SIZE)) };
    }
    assert_eq!((heap.used(), heap.check()), (0, Ok(())));
}
