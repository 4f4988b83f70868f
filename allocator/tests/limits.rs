//! Budgets, the reserve, and requests that fail on purpose.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, thread};

use runheap::limits::{Budget, Failing, Limited, LimitedByTag, Reason, Reserved};
use runheap::tags::{ByOwner, Owner, Tag};
use runheap_model::tags::{Block, layout, locked, origin, rig};

const GRANULE: usize = 2 * size_of::<usize>();

fn ask(heap: &(dyn GlobalAlloc + Sync), size: usize) -> Option<Block<'_>> {
    Block::try_new(heap, layout(size), false)
}

#[test]
fn a_budget_is_charged_exactly_what_is_live_whoever_refuses() {
    let (heap, budget) = (locked(8 << 10), Budget::new("net", 0));
    let limited = Limited::new(&heap, &budget);
    let cost = |layout: Layout| layout.size().max(layout.align()).next_multiple_of(GRANULE);
    let mut random = fastrand::Rng::with_seed(1);
    let mut blocks: [Option<Block>; 12] = Default::default();
    let (mut by_budget, mut by_heap) = (0, 0);
    for _ in 0..20_000 {
        budget.set_limit_bytes(random.usize(2000..12_000));
        let (place, size) = (&mut blocks[random.usize(..12)], random.usize(1..2000));
        let (old, align) = (place.as_ref()).map_or((0, 1 << random.u32(..9)), |it| {
            (cost(it.layout), it.layout.align())
        });
        let (new, used) = (
            Layout::from_size_align(size, align).unwrap(),
            budget.used_bytes(),
        );
        let is_over = cost(new) > old && used - old + cost(new) > budget.limit_bytes();
        let is_met = match place {
            Some(_) if random.bool() => {
                *place = None;
                continue;
            }
            Some(block) => block.resize(size),
            None => {
                *place = Block::try_new(&limited, new, random.bool());
                place.is_some()
            }
        };
        assert!(!(is_over && is_met));
        (by_budget, by_heap) = (
            by_budget + usize::from(is_over),
            by_heap + usize::from(!is_over && !is_met),
        );
        assert_eq!(budget.refusals(), by_budget);
        assert_eq!(
            budget.used_bytes(),
            blocks.iter().flatten().map(|it| cost(it.layout)).sum()
        );
        if is_over {
            let text = format!(
                "{size} bytes were refused: net had {used} of its {}",
                budget.limit_bytes()
            );
            assert_eq!(budget.last_refusal().unwrap().to_string(), text);
        }
    }
    assert!(by_budget > 100 && by_heap > 100);
}

#[test]
fn threads_together_get_a_budget_to_the_byte() {
    let (heap, budget) = (locked(4 << 20), Budget::new("all", 5000 * 64));
    let limited = Limited::new(&heap, &budget);
    let blocks = thread::scope(|threads| {
        let fill = || iter::from_fn(|| ask(&limited, 64)).collect::<Vec<_>>();
        [(); 4]
            .map(|()| threads.spawn(fill))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(
        (blocks.iter().flatten().count(), budget.refusals()),
        (5000, 4)
    );
    drop(blocks);
    assert_eq!(budget.used_bytes(), 0);
}

#[test]
fn one_process_cannot_drain_the_heap_and_is_credited_whoever_frees() {
    static PROCESSES: [Budget; 2] = [const { Budget::new("process", 16 << 10) }; 2];
    fn budget_of(owner: Option<&Owner>) -> Option<&'static Budget> {
        PROCESSES.get(owner?.task?.0 as usize)
    }

    let tagged = &*Box::leak(Box::new(rig::<ByOwner<8, 1>>()));
    let heap = LimitedByTag::new(tagged, budget_of);
    let within = |task| tagged.tags().enter(Tag::new().task(task, "shell"));
    let used = || PROCESSES.each_ref().map(Budget::used_bytes);

    let first = within(0);
    let driver = tagged.tags().enter(origin("net"));
    let page = Block::try_new(&heap, Layout::from_size_align(4096, 4096).unwrap(), true);
    let mut blocks: Vec<_> = iter::from_fn(|| ask(&heap, 1024)).collect();
    assert_eq!((blocks.len(), PROCESSES[0].refusals()), (12, 1));
    drop((driver, first));

    let kernels = ask(&heap, 100 << 10);
    let second = within(1);
    assert!(kernels.is_some() && blocks[0].resize(2048) && !blocks[1].resize(15 << 10));
    assert_eq!(used(), [15 << 10, 2048]);
    drop((blocks, page, kernels, second));
    assert_eq!(used(), [0, 0]);
}

#[test]
fn only_a_marked_request_gets_or_lengthens_a_block_of_the_reserve() {
    let (main, reserve) = (locked(16 << 10), locked(16 << 10));
    let heap = Reserved::new(&main, &reserve);
    let marked = heap.marked();
    let reason = || heap.last_refusal().map(|it| it.reason);

    let mut early = ask(&marked, 500).unwrap();
    let others: Vec<_> = iter::from_fn(|| ask(&heap, 16)).collect();
    assert_eq!(
        (reserve.used(), heap.refusals(), reason()),
        (0, 1, Some(Reason::Unmarked))
    );
    assert!(early.resize(2000) && reserve.owns(early.start));
    assert!(ask(&marked, 20_000).is_none());
    assert_eq!((heap.refusals(), reason()), (2, Some(Reason::ReserveSpent)));

    let (block, old) = (early.start.as_ptr(), early.layout);
    std::mem::forget(early);
    // SAFETY: the block is live, with the layout that it is given each time.
    unsafe {
        assert!(heap.realloc(block, old, 3000).is_null());
        let block = heap.realloc(block, old, 1000);
        drop(others);
        let block = heap.realloc(block, layout(1000), 3000);
        assert_eq!((reserve.used(), *block.add(999)), (0, 0xff));
        heap.dealloc(block, layout(3000));
    }
    assert_eq!(
        (main.used(), main.check(), reserve.check()),
        (0, Ok(()), Ok(()))
    );
}

#[test]
fn the_nth_request_alone_fails_and_changes_nothing() {
    static REFUSED: AtomicUsize = AtomicUsize::new(0);
    const HOOK: fn(Layout) = |layout| REFUSED.store(layout.size(), Relaxed);
    let inner = locked(16 << 10);
    let heap = Failing::new(&inner);
    heap.on_refusal(&HOOK);
    for (nth, refused, bytes) in [
        (0, 0, 50),
        (1, 10, 50),
        (2, 20, 30),
        (3, 30, 30),
        (4, 30, 50),
    ] {
        let mut first = Block::new(&heap, 10);
        heap.fail_nth(nth);
        drop(ask(&heap, 10));
        let second = Block::try_new(&heap, layout(20), true);
        assert_eq!((first.resize(30), second.is_some()), (nth != 3, nth != 2));
        assert_eq!((heap.requests(), heap.live_bytes()), (3, bytes));
        assert_eq!(REFUSED.load(Relaxed), refused);
        heap.fail_nth(0);
    }
    assert_eq!(
        (heap.live_blocks(), heap.live_bytes(), inner.used()),
        (0, 0, 0)
    );
}
