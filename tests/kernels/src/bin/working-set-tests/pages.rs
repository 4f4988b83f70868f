//! Page mode, which works in both builds.

use runheap_arch::working_set::{Config, Mode, Probe, Snapshots, snapshot};
use runheap_guest::test;
use x86_64::VirtAddr;
use x86_64::structures::paging::mapper::{MappedFrame, TranslateResult};
use x86_64::structures::paging::{PageTableFlags as Flags, Translate};

use crate::{Field, MIB, PAGE, probed, take_boot};

#[test]
fn large_pages_are_split_and_keep_their_frames_and_rights() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 8 * MIB);
    let address = VirtAddr::from_ptr(field.at::<u8>(5 * MIB + 123));
    let mapping = || match boot.page_table.translate(address) {
        TranslateResult::Mapped {
            frame,
            offset,
            flags,
        } => (
            matches!(frame, MappedFrame::Size4KiB(_)),
            frame.start_address() + offset,
            flags - Flags::HUGE_PAGE - Flags::ACCESSED - Flags::DIRTY,
        ),
        _ => panic!("it is not mapped"),
    };
    let (was_small, frame, rights) = mapping();
    field.write(7 * MIB);

    let measurement = probe.start(field.config().mode(Mode::Pages)).unwrap();
    field.read(4 * MIB);
    field.write(5 * MIB);
    let report = measurement.finish();
    assert_eq!(report.total_bytes(), 2 * PAGE);
    assert_eq!(report.written_bytes(), PAGE);
    assert_eq!((was_small, mapping()), (false, (true, frame, rights)));
}

#[test]
fn counting_everywhere_adds_only_the_kernels_own_few_pages() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, MIB);
    let config = Config::new().mode(Mode::Pages);
    let measurement = probe.start(config.snapshots(Snapshots::OnCall)).unwrap();
    (0..MIB).step_by(PAGE).for_each(|at| field.read(at));
    snapshot();
    let report = measurement.finish();
    assert!(report.is_complete());
    let own_pages = (report.total_bytes() - MIB) / PAGE;
    assert!((3..50).contains(&own_pages), "{own_pages}");
}

#[test]
fn a_large_page_that_could_not_be_split_counts_whole_and_the_report_says_so() {
    let mut boot = take_boot();
    let mut probe = Probe::new(&mut boot, Probe::MIN_BYTES + 8 * PAGE).unwrap();
    // The probe touches its own memory, which must not share a large page with the field.
    boot.frames.take_region(2 * MIB).unwrap();
    let field = Field::new(&mut boot, 8 * MIB);
    let measurement = probe.start(field.config().mode(Mode::Pages)).unwrap();
    field.read(4 * MIB);
    let report = measurement.finish();
    assert_eq!(
        (report.is_complete(), report.total_bytes()),
        (false, 2 * MIB)
    );
}
