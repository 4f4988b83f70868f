//! Which tag a block gets.

use std::alloc::GlobalAlloc;

use runheap::tags::{ByOwner, Query, SavedScope, Tag, Tagged};
use runheap_model::tags::{Block, SCOPE, layout, locked, origin, rig, summary};

type Small = ByOwner<8, 1>;

#[test]
fn scopes_nest_and_fill_in_what_a_tag_leaves_out() {
    let tags = rig::<Small>().tags();
    let current = || tags.current().unwrap().to_string();
    assert_eq!(current(), "system");
    let task = tags.enter(Tag::new().task(7, "sshd"));
    let net = tags.enter(origin("net").kind("socket").device("eth0"));
    let packet = tags.enter(Tag::new().kind("packet"));
    assert_eq!(current(), "net/packet, task 7 (sshd), device eth0");
    let crypto = tags.enter(origin("crypto"));
    assert_eq!(current(), "crypto, task 7 (sshd), device eth0");
    drop((crypto, packet));
    assert_eq!(current(), "net/socket, task 7 (sshd), device eth0");
    drop((net, task));
    assert_eq!(current(), "system");
}

#[test]
fn a_task_takes_its_scopes_with_it() {
    let heap = rig::<Small>();
    let tags = heap.tags();
    let _scope = tags.enter(origin("net"));
    let first = tags.switch(SavedScope::NONE);
    let _other = Block::new(&heap, 1);
    let _moved = std::thread::scope(|threads| {
        let resume = || {
            tags.switch(first);
            Block::new(&heap, 20)
        };
        threads.spawn(resume).join().unwrap()
    });
    assert_eq!(summary(tags, Query::new()), "net/=20 system/=1");
}

#[test]
fn realloc_retags_in_place_too_and_leaves_the_tag_when_it_fails() {
    let heap = rig::<Small>();
    let tags = heap.tags();
    let mut block = Block::new(&heap, 98);
    let start = block.start;

    let _scope = tags.enter(origin("net"));
    assert!(block.resize(99));
    assert_eq!(block.start, start);
    assert_eq!(summary(tags, Query::new()), "net/=99");

    let _scope = tags.enter(origin("fs"));
    assert!(!block.resize(2 << 20) && !block.resize(isize::MAX as usize));
    assert_eq!(summary(tags, Query::new()), "net/=99");
    drop(block);
    assert_eq!(summary(tags, Query::new()), "");
}

#[test]
fn a_size_with_no_room_for_its_trailer_is_refused() {
    let heap = rig::<Small>();
    // SAFETY: the size is not zero.
    assert!(unsafe { heap.alloc(layout(isize::MAX as usize)) }.is_null());
}

#[test]
fn a_heap_under_a_tag_ignores_the_scope() {
    let heap = rig::<Small>();
    let parser = heap.under(origin("parser"));
    let _scope = heap.tags().enter(origin("net"));
    let mut block = Block::new(&parser, 10);
    assert!(block.resize(3000));
    let _other = Block::new(&heap, 1);
    assert_eq!(summary(heap.tags(), Query::new()), "net/=1 parser/=3000");
}

#[test]
fn heaps_may_share_a_table_and_another_tables_scope_means_nothing() {
    let (first, apart) = (rig::<Small>(), rig::<Small>());
    let second = Tagged::new(locked(4096), first.tags());
    let _scope = first.tags().enter(origin("net"));
    let _blocks = [&first, &second, &apart].map(|heap| Block::new(heap, 10));
    SCOPE.set(usize::MAX);
    let _stray = Block::new(&first, 1);
    assert_eq!(summary(first.tags(), Query::new()), "net/=20 system/=1");
    assert_eq!(summary(apart.tags(), Query::new()), "system/=10");
}

#[test]
fn a_scope_that_ends_too_soon_keeps_its_name() {
    let heap = rig::<ByOwner<4, 1>>();
    let tags = heap.tags();
    drop((tags.enter(origin("outer")), tags.enter(origin("inner"))));
    let _keys = [tags.key(origin("a")), tags.key(origin("b"))];
    let _block = Block::new(&heap, 1);
    assert_eq!(summary(tags, Query::new()), "outer/=1");
}
