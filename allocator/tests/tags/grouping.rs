//! Slots, groups and snapshots, by worked examples.

use runheap::tags::{ByOwner, BySite, Holding, Name, Off, Query, QueryError, Tag, Tags};
use runheap::{Scale, ScaleError};
use runheap_model::tags::{Block, STACK, Simulated, locked, origin, rig, summary, tagged};

#[test]
fn a_size_counts_in_the_slot_of_its_doubling() {
    let heap = tagged::<ByOwner<4, 1>, _>(locked(32 << 20));
    for (size, slot) in [
        (1, 0),
        (127, 0),
        (128, 1),
        (255, 1),
        (256, 2),
        (511, 2),
        (512, 3),
        ((8 << 20) - 1, 16),
        (8 << 20, 17),
        (20 << 20, 17),
    ] {
        let _block = Block::new(&heap, size);
        let group = heap.tags().histograms(Query::new()).unwrap().next();
        let mut expected = [0; 18];
        expected[slot] = 1;
        assert_eq!(group.unwrap().sizes.counts(), expected, "{size}");
        let range = Scale::BLOCKS.ranges().nth(slot).unwrap();
        assert!(range.contains(&(size as u64)));
    }
    assert_eq!(Scale::BLOCKS.slot(0), 0);
}

#[test]
fn a_scale_has_a_power_of_two_start_and_up_to_32_slots() {
    assert_eq!(Scale::new(128, 18), Ok(Scale::BLOCKS));
    assert_eq!(Scale::new(512, 14), Ok(Scale::RUNS));
    for start in [0, 3, 1 << 29] {
        assert_eq!(Scale::new(start, 1), Err(ScaleError::Start));
    }
    for width in [0, 33] {
        assert_eq!(Scale::new(1, width), Err(ScaleError::Width));
    }
    let widest = Scale::new(1 << 28, 32).unwrap();
    assert_eq!(widest.ranges().last(), Some(1 << 58..u64::MAX));
}

#[test]
fn two_tasks_are_one_group_until_they_are_asked_for() {
    let heap = rig::<ByOwner<8, 1>>();
    let _blocks = [(1, "P"), (2, "Q")].map(|(id, name)| {
        let _scope = heap.tags().enter(Tag::new().task(id, name));
        Block::new(&heap, 200)
    });
    let query = Query::new().scale(Scale::new(128, 3).unwrap());
    let show = |query| -> Vec<_> {
        let groups = heap.tags().histograms(query).unwrap();
        let line = |it: runheap::tags::Group| format!("{} {:?}", it.holder, it.sizes.counts());
        groups.map(line).collect()
    };
    assert_eq!(show(query), ["system [0, 2, 0]"]);
    assert_eq!(show(query.per_task()), ["P [0, 1, 0]", "Q [0, 1, 0]"]);
}

#[test]
fn a_device_outranks_a_task_and_equal_names_merge() {
    let heap = rig::<ByOwner<8, 1>>();
    let _blocks = [
        (origin("net"), 1),
        (origin("fs").task(7, "net"), 10),
        (origin("fs").task(u64::MAX, "").device("sda"), 100),
    ]
    .map(|(tag, size)| {
        let _scope = heap.tags().enter(tag);
        Block::new(&heap, size)
    });
    let (show, all) = (|query| summary(heap.tags(), query), Query::new());
    assert_eq!(show(all), "fs/=110 net/=1");
    assert_eq!(show(all.per_task()), "#18446744073709551615/=100 net/=11");
    assert_eq!(show(all.per_device()), "fs/=10 net/=1 sda/=100");
    assert_eq!(show(all.per_task().per_device()), "net/=11 sda/=100");
}

#[test]
fn a_long_name_is_cut_between_characters() {
    assert_eq!(Name::new(&"x".repeat(100)).len(), Name::MAX_LEN);
    assert_eq!(Name::new("aéééééééééééé"), "aééééééééééé");
    assert_eq!(Name::new("a\0b"), Name::new("a"));
}

#[test]
fn with_tags_off_nothing_is_spent_and_a_query_says_so() {
    assert_eq!(size_of::<Tags<Simulated, Off>>(), 0);
    let (heap, plain) = (rig::<Off>(), locked(1 << 20));
    let _scope = heap.tags().enter(origin("net"));
    let _blocks = [Block::new(&heap, 64), Block::new(&plain, 64)];
    assert_eq!(heap.stats().live_bytes, plain.stats().live_bytes);
    assert_eq!(runheap_model::tags::SCOPE.get(), 0);

    let error = heap.tags().histograms(Query::new()).unwrap_err();
    assert!(error.to_string().starts_with("tags are off"));
    assert_eq!(heap.tags().snapshot(&mut []).err(), Some(error));
}

#[test]
fn sites_are_refused_where_they_are_not_recorded_and_no_blocks_is_no_groups() {
    let tags = rig::<ByOwner<4, 1>>().tags();
    let refusal = tags.histograms(Query::new().per_site()).err();
    assert_eq!(refusal, Some(QueryError::SitesOff));
    assert_eq!(summary(tags, Query::new()), "");
}

#[test]
fn two_snapshots_differ_by_the_leak_and_by_what_was_freed() {
    let heap = rig::<BySite<16, 1>>();
    let at = |stack: &'static [usize], task, size| {
        let _scope = heap.tags().enter(origin("fs").kind("inode").task(task, ""));
        STACK.set(stack);
        Block::new(&heap, size)
    };
    let [mut first, mut second] = [[Holding::EMPTY; 4]; 2];
    let (mut steady, freed) = (at(&[0x10], 1, 5000), at(&[0x20], 1, 70));
    let before = heap.tags().snapshot(&mut first).unwrap();

    drop(freed);
    // Another task's block from the same site stands in for the first one's.
    drop(std::mem::replace(&mut steady, at(&[0x10], 2, 5000)));
    let _leaked = [3, 4, 5].map(|task| at(&[0x30, 0x40], task, 48));
    let after = heap.tags().snapshot(&mut second).unwrap();

    let changes: Vec<_> = after.since(&before).map(|it| it.to_string()).collect();
    assert_eq!(
        changes,
        [
            "-70 bytes in -1 blocks: fs/inode at 0x20",
            "+144 bytes in +3 blocks: fs/inode at 0x30 0x40"
        ]
    );
    let refusal = heap.tags().snapshot(&mut [Holding::EMPTY]).err();
    assert_eq!(refusal, Some(QueryError::NoRoom));
}
