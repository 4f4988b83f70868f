//! Bytes held against bytes touched.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;

use runheap::tags::Tag;
use runheap_arch::working_set::{Config, Probe, Report, Snapshots};
use runheap_guest::test;

use crate::{MIB, PAGE, TAGS, UNIT, probed, start_heap, take_boot};

#[repr(align(4096))]
struct Pages([u8; 8 * PAGE]);

fn under<T>(tag: Tag, make: impl FnOnce() -> T) -> T {
    let _scope = TAGS.enter(tag);
    black_box(make())
}

fn measure(probe: &mut Probe, work: impl FnOnce()) -> Report<'_> {
    let measurement = probe.start(Config::new().snapshots(Snapshots::Off));
    work();
    measurement.unwrap().finish()
}

/// The bytes that `origin` holds, and those that were touched.
fn holding(report: &mut Report<'_>, origin: &str) -> Option<(usize, usize)> {
    let mut all = report
        .holdings(&TAGS)
        .filter(|holding| holding.origin.as_deref() == Some(origin));
    let holding = all.next()?;
    assert_eq!(all.next(), None);
    Some((holding.held_bytes, holding.touched_bytes))
}

#[test]
fn an_origin_has_its_exact_bytes_over_all_its_kinds_and_those_that_were_touched() {
    let (mut boot, mut probe) = probed();
    start_heap(&mut boot);
    let (net, disk) = (Tag::new().origin("net"), Tag::new().origin("disk"));
    let mut ring = under(net.kind("ring"), || Box::new(Pages([0; _])));
    let _table = under(net.kind("table"), || Box::new(Pages([0; _])));
    let _names = [1, 15, 16, 17, 1000].map(|len| under(disk, || vec![1_u8; len]));

    let mut report = measure(&mut probe, || {
        for page in [1, 3, 5] {
            black_box(&mut ring).0[page * PAGE] = 1;
        }
    });
    assert_eq!(holding(&mut report, "net"), Some((16 * PAGE, 3 * UNIT)));
    assert_eq!(holding(&mut report, "disk"), Some((1049, 0)));
}

#[test]
fn freed_and_resized_blocks_are_followed() {
    let (mut boot, mut probe) = probed();
    start_heap(&mut boot);
    let gone = under(Tag::new().origin("gone"), || vec![1_u8; 5000]);
    let mut grown = under(Tag::new().origin("small"), || vec![1_u8; 100]);
    let mut report = measure(&mut probe, || {
        drop(gone);
        under(Tag::new().origin("grown"), || grown.reserve_exact(69_900));
        grown.resize(70_000, 2);
        black_box(&mut grown).fill(3);
    });
    assert_eq!(holding(&mut report, "grown"), Some((70_000, 70_000)));
    assert_eq!(report.holdings(&TAGS).count(), 1);
}

#[test]
fn blocks_that_had_no_key_are_held_by_nobody() {
    let (mut boot, mut probe) = probed();
    start_heap(&mut boot);
    let block = |task| {
        under(Tag::new().origin("tasks").task(task as u64, ""), || {
            vec![1_u8; 10]
        })
    };
    let _blocks: [_; 20] = core::array::from_fn(block);
    let mut report = measure(&mut probe, || {});
    let (known, _) = holding(&mut report, "tasks").unwrap();
    let unknown = report.holdings(&TAGS).find(|it| it.origin.is_none());
    assert_eq!(known + unknown.unwrap().held_bytes, 200);
}

#[test]
fn with_no_frames_for_a_block_the_heap_goes_on_and_the_report_says_so() {
    let mut boot = take_boot();
    let mut probe = Probe::new(&mut boot, Probe::MIN_BYTES + 8 * PAGE).unwrap();
    start_heap(&mut boot);
    let block = black_box(Vec::<u8>::with_capacity(MIB));
    let nowhere = Config::new().within(0..1).snapshots(Snapshots::Off);
    assert!(!probe.start(nowhere).unwrap().finish().is_complete());
    drop(block);
}
