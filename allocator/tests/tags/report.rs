//! The report on a request that failed.

use std::alloc::{GlobalAlloc, Layout};
use std::iter;

use runheap::TryStats;
use runheap::tags::{ByOwner, Cause, Off, Tagged};
use runheap_model::tags::{Block, Rig, layout, locked, origin, rig, smp, tagged};

fn fill_then_fragment<H: GlobalAlloc + TryStats + Sync>(heap: &Rig<H, ByOwner<16, 1>>) {
    assert!(heap.last_failure().is_none());
    let _small: Vec<_> = (1..=10)
        .map(|size| {
            let _scope = heap.tags().enter(origin(&format!("driver{size}")));
            Block::new(heap, size)
        })
        .collect();
    let _scope = heap.tags().enter(origin("fs").kind("cache"));
    let page = || Block::try_new(heap, layout(20_000), false);
    let mut pages: Vec<_> = iter::from_fn(page).collect();

    let report = heap.last_failure().unwrap();
    assert_eq!(
        (report.request, report.cause),
        (layout(20_000), Cause::Full)
    );
    let bytes: Vec<_> = report.holders().iter().map(|it| it.bytes).collect();
    assert_eq!(bytes, [pages.len() * 20_000, 10, 9, 8, 7, 6, 5, 4]);
    let text = report.to_string();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(
        lines[0],
        "no memory for 20000 bytes, aligned to 1: the heap is full"
    );
    assert!(lines[2].ends_with(&format!(" {} blocks  fs/cache", pages.len())));

    pages.sort_by_key(|page| page.start);
    let _kept: Vec<_> = pages.into_iter().step_by(2).collect();
    assert_eq!(heap.last_failure().unwrap().cause, Cause::Refused);
    let aligned = Layout::from_size_align(100, 1 << 30).unwrap();
    for request in [layout(100_000), aligned] {
        assert!(Block::try_new(heap, request, false).is_none());
        let report = heap.last_failure().unwrap();
        assert_eq!((report.request, report.cause), (request, Cause::Fragmented));
    }
}

#[test]
fn a_report_tells_full_from_fragmented_and_names_the_largest_holders() {
    fill_then_fragment(&tagged(locked(1 << 20)));
    fill_then_fragment(&tagged(smp(1 << 20)));
}

#[test]
fn a_report_does_not_wait_for_a_lock_that_its_caller_holds() {
    let (locked, smp) = (rig::<ByOwner<4, 1>>(), tagged::<Off, _>(smp(4096)));
    let _block = Block::new(&locked, 100);
    let lock = locked.lock();
    let report = locked.explain(layout(1));
    drop(lock);
    assert_eq!((report.cause, report.stats), (Cause::Unknown, None));
    assert_eq!(report.holders()[0].origin, "system");

    smp.freeze();
    assert_eq!(smp.explain(layout(1)).cause, Cause::Unknown);
}

#[test]
fn with_tags_off_a_report_still_says_why() {
    let text = rig::<Off>().explain(layout(2 << 20)).to_string();
    assert!(text.contains("the heap is full") && text.contains("tags are off"));
}

#[test]
fn heaps_that_share_a_table_each_keep_their_own_last_failure() {
    let roomy = rig::<ByOwner<16, 1>>();
    let tight = Tagged::new(locked(4096), roomy.tags());
    assert!(Block::try_new(&tight, layout(8192), false).is_none());
    assert_eq!(tight.last_failure().unwrap().request, layout(8192));
    assert!(roomy.last_failure().is_none());
}
