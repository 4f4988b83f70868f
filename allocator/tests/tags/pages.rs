//! Blocks that are whole pages, which have no trailer.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::Mutex;
use std::{iter, thread};

use runheap::CHECKED;
use runheap::limits::Failing;
use runheap::tags::{ByOwner, Cpu, Query};
use runheap_model::tags::{Block, CPU, CPUS, locked, origin, smp, summary, tagged};

const PAGE: usize = 4096;

fn pages(count: usize, align: usize) -> Layout {
    Layout::from_size_align(count * PAGE, align * PAGE).unwrap()
}

fn capacity(heap: &(dyn GlobalAlloc + Sync), layout: Layout) -> usize {
    Vec::from_iter(iter::from_fn(|| Block::try_new(heap, layout, false))).len()
}

#[test]
fn tagged_pages_fit_within_a_fiftieth_of_untagged_ones() {
    for (bytes, layout) in [
        (512 << 10, pages(1, 1)),
        (4 << 20, pages(1, 1)),
        (4 << 20, pages(3, 1)),
        (16 << 20, pages(4, 4)),
        (64 << 20, pages(1, 1)),
        (64 << 20, pages(128, 1)),
    ] {
        let heap = tagged::<ByOwner<8, 1>, _>(locked(bytes));
        let (with, without) = (capacity(&heap, layout), capacity(heap.heap(), layout));
        assert!(
            CHECKED || 100 * with >= 98 * without,
            "{layout:?}: {with} of {without}"
        );
        assert_eq!((heap.used(), heap.check()), (0, Ok(())));
    }
}

#[test]
fn pages_keep_their_owners_while_cpus_race_and_the_table_comes_and_goes() {
    const ORIGINS: [&str; 3] = ["a", "b", "c"];
    let inner = smp(16 << 20);
    let heap = tagged::<ByOwner<8, CPUS>, _>(Failing::new(&inner));
    let shelves = [const { Mutex::new(None::<(Block, &str)>) }; 2];
    let work = |cpu| {
        CPU.set(Cpu::Exclusive(cpu));
        let mut random = fastrand::Rng::with_seed(cpu as u64);
        for _ in 0..3000 {
            let name = random.choice(ORIGINS).unwrap();
            let _scope = heap.tags().enter(origin(name));
            let new = random.bool().then(|| {
                let mut block =
                    Block::try_new(&heap, pages(1, 1 << random.u32(..6)), false).unwrap();
                let sizes = [100, PAGE - 4, PAGE - 3, PAGE, PAGE + 1, 2 * PAGE];
                assert!(random.bool() || block.resize(random.choice(sizes).unwrap()));
                (block, name)
            });
            let old =
                std::mem::replace(&mut *random.choice(&shelves).unwrap().lock().unwrap(), new);
            if let Some((old, name)) = old {
                // SAFETY: the block is live.
                let owner = unsafe { heap.owner_of(old.start, old.layout) };
                assert_eq!(&*owner.unwrap().origin, name);
            }
        }
    };
    thread::scope(|threads| (0..CPUS).for_each(|cpu| drop(threads.spawn(move || work(cpu)))));
    drop(shelves);
    assert_eq!(summary(heap.tags(), Query::new()), "");
    assert_eq!((heap.live_blocks(), inner.check()), (0, Ok(())));
}

#[test]
fn a_page_gets_a_trailer_if_the_heap_refuses_the_table_its_memory() {
    let inner = locked(1 << 20);
    let heap = tagged::<ByOwner<8, 1>, _>(Failing::new(&inner));
    let _scope = heap.tags().enter(origin("net"));
    heap.heap().fail_nth(2 * usize::from(!CHECKED));
    let blocks = [(); 2].map(|()| Block::try_new(&heap, pages(1, 1), true).unwrap());
    assert_eq!(summary(heap.tags(), Query::new()), "net/=8192");
    drop(blocks);
    assert_eq!(
        (summary(heap.tags(), Query::new()), inner.used()),
        (String::new(), 0)
    );
}

#[test]
fn pages_cross_between_the_calls_that_wait_and_those_that_do_not() {
    let heap = tagged::<ByOwner, _>(smp(1 << 20));
    let layout = pages(1, 1);
    let blocks = [
        heap.allocate_nowait_tagged(layout),
        heap.allocate_tagged(layout),
    ];
    assert_eq!(summary(heap.tags(), Query::new()), "system/=8192");
    let [first, second] = blocks.map(Result::unwrap);
    // SAFETY: each block is live, and is freed once.
    unsafe {
        heap.dealloc(first.as_ptr(), layout);
        heap.deallocate_nowait_tagged(second, layout);
    }
    assert_eq!(
        (summary(heap.tags(), Query::new()), heap.used()),
        (String::new(), 0)
    );
}
