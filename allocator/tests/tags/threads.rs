//! Several CPUs at once, which free one another's blocks while keys come and go.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use runheap::tags::{BySite, Cpu, Query};
use runheap_model::tags::{Block, CPU, CPUS, STACK, origin, smp, tagged};

/// An origin's blocks all have one size, so a block under the wrong key shows.
const ORIGINS: [(&str, usize); 3] = [("a", 10), ("b", 200), ("c", 3000)];

#[test]
fn counts_stay_exact_while_cpus_race_and_a_query_runs() {
    // Little more than the keys that can be in use at once, so that entries are always reused.
    let heap = tagged::<BySite<26, CPUS>, _>(smp(4 << 20));
    let tags = heap.tags();
    let shelves = [const { Mutex::new(None::<Block>) }; 6];
    let done = AtomicBool::new(false);
    let work = |cpu| {
        CPU.set(Cpu::Exclusive(cpu));
        STACK.set(&[0x10]);
        let mut rng = fastrand::Rng::with_seed(cpu as u64);
        for _ in 0..20_000 {
            let (name, size) = rng.choice(ORIGINS).unwrap();
            let _scope = tags.enter(origin(name).task(rng.u64(..20), ""));
            let block = Block::new(&heap, size);
            let old = rng.choice(&shelves).unwrap().lock().unwrap().replace(block);
            if let Some(old) = old {
                // SAFETY: the block is live.
                let owner = unsafe { heap.owner_of(old.start, old.layout) }.unwrap();
                assert!(ORIGINS.contains(&(&owner.origin, old.layout.size())));
            }
        }
    };
    thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(Relaxed) {
                for group in tags.histograms(Query::new()).unwrap() {
                    let (_, size) = ORIGINS.iter().find(|it| group.holder == it.0).unwrap();
                    assert!(group.bytes.is_multiple_of(*size), "{group:?}");
                }
                thread::yield_now();
            }
        });
        let workers: Vec<_> = (0..CPUS)
            .map(|cpu| threads.spawn(move || work(cpu)))
            .collect();
        let results: Vec<_> = workers.into_iter().map(|it| it.join()).collect();
        done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });

    let blocks = shelves.map(|shelf| shelf.into_inner().unwrap().unwrap());
    let groups = tags.histograms(Query::new()).unwrap();
    let found = (groups.clone()).fold((0, 0), |sum, it| (sum.0 + it.blocks, sum.1 + it.bytes));
    assert_eq!(found, (6, blocks.iter().map(|it| it.layout.size()).sum()));
    drop(blocks);
    assert_eq!(groups.count(), 0);
}
