//! A table that fills, and one that must not.

use runheap::tags::{ByOwner, BySite, Holding, Query, Tag};
use runheap_model::tags::{Block, STACK, origin, rig, summary};

#[test]
fn bytes_for_which_there_is_no_key_are_reported() {
    let heap = rig::<ByOwner<5, 1>>();
    let tags = heap.tags();
    let hold = |name| {
        let _scope = tags.enter(origin(name));
        Block::new(&heap, 100)
    };
    let missing = || {
        let missing = tags.histograms(Query::new()).unwrap().unattributed();
        (missing.blocks, missing.bytes)
    };
    let [a, _b, _c, d, _e] = ["a", "b", "c", "d", "e"].map(hold);
    assert_eq!(summary(tags, Query::new()), "a/=100 b/=100 c/=100");
    assert_eq!(missing(), (2, 200));
    let mut room = [Holding::EMPTY; 3];
    assert_eq!(tags.snapshot(&mut room).unwrap().unattributed_bytes(), 200);

    // A kind alone must not turn the unknown origin into `system`, even once there is room.
    let outer = tags.enter(origin("f"));
    drop((a, d));
    let inner = tags.enter(Tag::new().kind("x"));
    assert_eq!(tags.current(), None);
    drop((inner, outer));

    let _g = hold("g");
    assert_eq!(summary(tags, Query::new()), "b/=100 c/=100 g/=100");
    assert_eq!(missing(), (1, 100));
}

#[test]
fn a_block_whose_site_has_no_room_keeps_its_owner() {
    let heap = rig::<BySite<4, 1>>();
    let _scope = heap.tags().enter(origin("net"));
    let _blocks = [(&[1], 10), (&[2], 200)].map(|(stack, size)| {
        STACK.set(stack);
        Block::new(&heap, size)
    });
    assert_eq!(summary(heap.tags(), Query::new()), "net/=210");
    let groups = heap.tags().histograms(Query::new().per_site()).unwrap();
    let missing = groups.unattributed();
    assert_eq!((missing.bytes, missing.siteless_bytes), (0, 200));
}

#[test]
fn a_million_short_lived_tasks_do_not_fill_the_table() {
    let heap = rig::<ByOwner<8, 1>>();
    let tags = heap.tags();
    let mut leaks = Vec::new();
    // Each task's block outlives it, and is freed by the next.
    let mut last = Block::new(&heap, 1);
    for id in 0..1_000_000 {
        let _scope = tags.enter(Tag::new().task(id, ""));
        last = Block::new(&heap, 8);
        if id % 400_000 == 0 {
            leaks.push(Block::new(&heap, 1));
        }
    }
    assert_eq!(
        summary(tags, Query::new().per_task()),
        "#0/=1 #400000/=1 #800000/=1 #999999/=8"
    );
    drop(last);
}

#[test]
fn a_key_keeps_its_place_with_no_blocks() {
    let heap = rig::<ByOwner<4, 1>>();
    let key = heap.tags().key(origin("idle"));
    (0..100).for_each(|id| drop(heap.tags().enter(Tag::new().task(id, ""))));
    let _scope = key.enter();
    let _block = Block::new(&heap, 1);
    assert_eq!(summary(heap.tags(), Query::new()), "idle/=1");
}

#[test]
fn a_query_holds_nothing_between_steps_and_leaves_the_heap_alone() {
    let heap = rig::<ByOwner<4, 1>>();
    let hold = |name| {
        let _scope = heap.tags().enter(origin(name));
        Block::new(&heap, 1)
    };
    let blocks = ["a", "b"].map(hold);
    let mut groups = heap.tags().histograms(Query::new()).unwrap();
    let lock = heap.lock();
    assert_eq!(groups.next().unwrap().holder, "a");
    drop((lock, blocks));

    let _blocks = ["c", "d"].map(hold);
    assert_eq!(groups.next().unwrap().holder, "c");
    std::mem::forget(Box::new(groups));
    assert_eq!(summary(heap.tags(), Query::new()), "c/=1 d/=1");
}

#[test]
fn sites_whose_blocks_are_gone_do_not_fill_the_table() {
    let heap = rig::<BySite<8, 1>>();
    let _scope = heap.tags().enter(origin("net"));
    for address in 1..100 {
        STACK.set(vec![address].leak());
        let _block = Block::new(&heap, 10);
        let groups = heap.tags().histograms(Query::new().per_site()).unwrap();
        assert_eq!(groups.unattributed().siteless_bytes, 0, "site {address}");
    }
}
