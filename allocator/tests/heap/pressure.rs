//! What a heap does before it fails: it takes purgeable buffers, then calls the hook.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr::NonNull;

use runheap::{AllocError, LockedHeap, Purgeable};
use runheap_model::{KIB, for_seeds};

use crate::fixture::layout;

/// Four of these fit in a heap, and five do not.
const BUFFER: usize = 6 * KIB;

fn new_heap() -> LockedHeap {
    let heap = LockedHeap::empty();
    heap.lock()
        .init_from_slice(Box::leak(Box::new_uninit_slice(28 * KIB)));
    heap
}

/// A buffer that is full of `byte`, and is the most recently used.
fn buffer_of(heap: &LockedHeap, byte: u8) -> Purgeable<'_> {
    let mut buffer = heap.purgeable(BUFFER).unwrap();
    buffer.pin().unwrap().fill(byte);
    buffer
}

fn survivors<const N: usize>(buffers: &mut [Purgeable<'_>; N]) -> [Option<u8>; N] {
    buffers.each_mut().map(|buffer| {
        let bytes = buffer.pin_if_survived()?;
        assert!(bytes.survived() && bytes.iter().all(|&byte| byte == bytes[0]));
        Some(bytes[0])
    })
}

#[test]
fn a_new_buffer_is_zero_and_an_unpinned_one_survives_without_pressure() {
    let heap = new_heap();
    let mut buffer = heap.purgeable(BUFFER).unwrap();
    let mut bytes = buffer.pin().unwrap();
    assert!(!bytes.survived() && *bytes == [0; BUFFER]);
    bytes.fill(7);
    drop(bytes);
    heap.purge();
    let bytes = buffer.pin().unwrap();
    assert!(bytes.survived() && *bytes == [7; BUFFER]);
}

#[test]
fn pressure_takes_the_least_recently_used_buffers_and_no_more() {
    let heap = new_heap();
    let mut buffers = [1, 2, 3, 4].map(|byte| buffer_of(&heap, byte));
    drop(buffers[0].pin());
    heap.allocate(layout(BUFFER)).unwrap();
    assert_eq!(survivors(&mut buffers), [Some(1), None, Some(3), Some(4)]);
    assert_eq!(heap.stats().failures, 0);
}

#[test]
fn a_lost_buffer_says_so_and_comes_back_zero() {
    let heap = new_heap();
    let mut buffers = [1, 2, 3, 4, 5].map(|byte| buffer_of(&heap, byte));
    let bytes = buffers[0].pin().unwrap();
    assert!(!bytes.survived() && *bytes == [0; BUFFER]);
}

#[test]
fn a_pinned_buffer_is_never_taken() {
    let heap = new_heap();
    let mut buffers = [1, 2, 3, 4].map(|byte| buffer_of(&heap, byte));
    let pinned = buffers.each_mut().map(|buffer| buffer.pin().unwrap());
    assert_eq!(heap.allocate(layout(BUFFER)), Err(AllocError::NoRoom));
    assert_eq!(
        heap.purgeable(BUFFER).unwrap().pin().unwrap_err(),
        AllocError::NoRoom
    );
    assert_eq!(heap.evict_purgeable(usize::MAX), 0);
    drop(pinned);
    assert_eq!(survivors(&mut buffers), [1, 2, 3, 4].map(Some));
}

#[test]
fn neither_a_hopeless_request_nor_a_resident_one_costs_a_buffer() {
    let heap = new_heap();
    let mut buffers = [1, 2, 3, 4].map(|byte| buffer_of(&heap, byte));
    assert!(heap.allocate(layout(28 * KIB)).is_err());
    assert!(heap.allocate_resident(layout(BUFFER)).is_err());
    assert_eq!(survivors(&mut buffers), [1, 2, 3, 4].map(Some));
}

#[test]
fn buffers_go_in_the_order_of_last_use_whatever_is_done_to_them() {
    for_seeds(20, |rng| {
        let heap = new_heap();
        let mut buffers: Vec<_> = (0..16).map(|len| heap.purgeable(len).unwrap()).collect();
        let mut order = VecDeque::new();
        for _ in 0..500 {
            let index = rng.usize(..buffers.len());
            let held = order.iter().position(|&other| other == index);
            match rng.u8(..6) {
                0 => {
                    let mut taken = 0;
                    while taken < index
                        && let Some(len) = order.pop_front()
                    {
                        taken += len;
                    }
                    assert_eq!(heap.evict_purgeable(index), taken);
                }
                1 => {
                    buffers[index] = heap.purgeable(index).unwrap();
                    order.retain(|&other| other != index);
                }
                _ => {
                    let mut bytes = buffers[index].pin().unwrap();
                    assert_eq!(bytes.survived(), held.is_some());
                    assert_eq!(
                        *bytes,
                        vec![if held.is_some() { index as u8 } else { 0 }; index]
                    );
                    bytes.fill(index as u8);
                    order.retain(|&other| other != index);
                    order.push_back(index);
                }
            }
        }
        drop(buffers);
        assert_eq!((heap.stats().live_bytes, heap.check()), (0, Ok(())));
    });
}

// A hook is a plain function, so it finds its test's heap through the thread.
thread_local! {
    static HEAP: &'static LockedHeap = Box::leak(Box::new(new_heap()));
    static CACHE: RefCell<Vec<NonNull<u8>>> = const { RefCell::new(Vec::new()) };
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

fn heap_with(hook: fn(Layout) -> bool) -> &'static LockedHeap {
    let heap = HEAP.with(|heap| *heap);
    heap.set_pressure_hook(Some(hook));
    heap
}

fn count_call(_: Layout) -> bool {
    CALLS.set(CALLS.get() + 1);
    false
}

#[test]
fn the_hook_can_drop_a_cache_until_the_request_fits() {
    let heap = heap_with(|wanted| {
        count_call(wanted);
        assert_eq!(wanted, layout(3 * BUFFER));
        let Some(block) = CACHE.with_borrow_mut(Vec::pop) else {
            return false;
        };
        // SAFETY: the cache holds live blocks of this layout.
        HEAP.with(|heap| unsafe { heap.dealloc(block.as_ptr(), layout(BUFFER)) });
        true
    });
    CACHE.set(
        (0..4)
            .map(|_| heap.allocate(layout(BUFFER)).unwrap())
            .collect(),
    );
    assert!(heap.allocate(layout(3 * BUFFER)).is_ok());
    assert_eq!((CALLS.get(), heap.stats().failures), (3, 0));
}

#[test]
fn the_hook_comes_after_the_buffers_and_only_when_it_is_set_and_allowed() {
    let heap = heap_with(count_call);
    let _buffers = [1, 2, 3, 4, 5].map(|byte| buffer_of(heap, byte));
    assert!(heap.allocate_resident(layout(BUFFER)).is_err());
    assert_eq!(CALLS.get(), 0);
    assert!(heap.allocate(layout(5 * BUFFER)).is_err());
    assert_eq!(CALLS.get(), 1);
    heap.set_pressure_hook(None);
    assert!(heap.allocate(layout(5 * BUFFER)).is_err());
    assert_eq!(CALLS.get(), 1);
}

#[test]
fn a_hook_that_always_claims_progress_is_called_eight_times() {
    let heap = heap_with(|wanted| !count_call(wanted));
    assert_eq!(heap.allocate(layout(5 * BUFFER)), Err(AllocError::NoRoom));
    assert_eq!((CALLS.get(), heap.stats().failures), (8, 1));
}

#[test]
fn a_request_that_the_hook_makes_does_not_call_it_again() {
    let heap =
        heap_with(|wanted| count_call(wanted) || HEAP.with(|heap| heap.allocate(wanted).is_ok()));
    assert_eq!(heap.allocate(layout(5 * BUFFER)), Err(AllocError::NoRoom));
    assert_eq!((CALLS.get(), heap.stats().failures), (1, 2));
}
