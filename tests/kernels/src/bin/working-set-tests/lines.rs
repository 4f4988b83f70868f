//! Cache-line mode: the hooks, and the shadow's fault handler.

use core::hint::black_box;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;
use core::{ptr, slice};

use runheap_arch::Boot;
use runheap_arch::working_set::{Config, Error, Probe, Snapshots};
use runheap_arch::x86_64::cpu;
use runheap_arch::x86_64::interrupts::{PageFault, on_page_fault};
use runheap_guest::test;
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::structures::paging::{FrameAllocator, Mapper, Page, PageTableFlags as Flags, Size4KiB};

use crate::{Field, MIB, PAGE, probed, start_heap, take_boot};

const TIB: usize = 1 << 40;
const LINE: usize = 64;

fn everywhere() -> Config {
    Config::new().snapshots(Snapshots::Off)
}

/// The lines of `field` that `work` touches, and those that it writes.
fn lines(probe: &mut Probe, field: &Field, work: impl FnOnce()) -> (usize, usize) {
    let measurement = probe.start(field.config()).unwrap();
    work();
    let report = measurement.finish();
    assert!(report.is_complete());
    (report.total_bytes() / LINE, report.written_bytes() / LINE)
}

fn map(boot: &mut Boot, address: usize) -> Field {
    let page = Page::<Size4KiB>::containing_address(VirtAddr::new(address as u64));
    let frame = boot.frames.allocate_frame().unwrap();
    let flags = Flags::PRESENT | Flags::WRITABLE | Flags::NO_EXECUTE;
    // SAFETY: nothing uses the page or the frame.
    let mapped = unsafe { boot.page_table.map_to(page, frame, flags, &mut boot.frames) };
    mapped.unwrap().flush();
    Field(address..address + PAGE)
}

#[test]
fn an_access_marks_each_line_that_it_overlaps() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, PAGE);
    macro_rules! check {
        ($($word:ty),*) => {$(
            let last_within = LINE - size_of::<$word>();
            for (offset, count) in [(last_within, 1), (last_within + 1, 2), (LINE, 1)] {
                let at = field.at::<$word>(offset);
                // SAFETY: the word is in the field.
                let write = || unsafe { black_box(at).write_unaligned(1) };
                assert_eq!(lines(&mut probe, &field, write), (count, count));
                // SAFETY: it has just been written.
                let read = || _ = black_box(unsafe { black_box(at).read_unaligned() });
                assert_eq!(lines(&mut probe, &field, read), (count, 0));
            }
        )*};
    }
    check!(u16, u32, u64, u128);
}

#[test]
fn memset_memcpy_and_memmove_count() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 2 * PAGE);
    for (offset, bytes, count) in [(60, 8, 2), (64, 64, 1), (1, 128, 3), (5, 0, 0)] {
        let (here, there) = (field.at::<u8>(offset), field.at::<u8>(PAGE + offset));
        // SAFETY: both stretches are in the field, and apart.
        unsafe {
            let set = || here.write_bytes(7, black_box(bytes));
            assert_eq!(lines(&mut probe, &field, set), (count, count));
            let copy = || ptr::copy_nonoverlapping(here, there, black_box(bytes));
            assert_eq!(lines(&mut probe, &field, copy), (2 * count, count));
            let shift = || ptr::copy(black_box(there), here, black_box(bytes));
            assert_eq!(lines(&mut probe, &field, shift), (2 * count, count));
            assert!(slice::from_raw_parts(here, bytes).iter().all(|&b| b == 7));
        }
    }
}

#[test]
fn a_comparison_is_right_and_counts_as_far_as_its_first_difference() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 2 * PAGE);
    // SAFETY: the field is ours, and is filled first.
    let (left, right) = unsafe {
        field.at::<u8>(0).write_bytes(1, 2 * PAGE);
        slice::from_raw_parts_mut(field.at::<u8>(0), 2 * PAGE).split_at_mut(PAGE)
    };
    let equal = || assert!(black_box(&*left) == black_box(&*right));
    assert_eq!(lines(&mut probe, &field, equal), (2 * PAGE / LINE, 0));
    right[2 * LINE] = 200;
    let less = || assert!(black_box(&*left) < black_box(&*right));
    assert_eq!(lines(&mut probe, &field, less), (6, 0));
    assert!(black_box(&*right) > black_box(&*left));
}

#[test]
fn it_counts_before_the_heap_exists_and_within_the_heap() {
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, MIB);
    let measurement = probe.start(everywhere()).unwrap();
    (0..MIB).step_by(LINE).for_each(|at| field.write(at));
    let bytes = measurement.finish().total_bytes();
    assert!((MIB..MIB + MIB / 100).contains(&bytes), "{bytes}");

    // No shadow is mapped for the heap yet, and only the heap's own code touches its region.
    let next = Field::new(&mut boot, PAGE).0.end;
    let region = Field(next..next + 4 * MIB);
    let (touched, written) = lines(&mut probe, &region, || {
        start_heap(&mut boot);
        black_box(alloc::vec::Vec::<u8>::with_capacity(MIB));
    });
    assert!(written > 2 && touched < MIB / LINE / 4, "{touched}");
}

#[test]
fn a_real_fault_reaches_the_kernels_handler_which_may_fault_on_the_shadow() {
    const ADDRESS: usize = 3 * TIB + 40;
    static MACHINE: Mutex<Option<Boot>> = Mutex::new(None);
    static FAULTS: AtomicUsize = AtomicUsize::new(0);

    fn page_in(fault: &PageFault) -> bool {
        assert_eq!(fault.address, ADDRESS);
        FAULTS.fetch_add(1, SeqCst);
        // This is the first access to that part of the address space.
        map(MACHINE.lock().as_mut().unwrap(), 9 * TIB).write(0);
        map(MACHINE.lock().as_mut().unwrap(), 3 * TIB);
        true
    }

    let (boot, mut probe) = probed();
    *MACHINE.lock() = Some(boot);
    let _handler = on_page_fault(page_in).unwrap();
    let field = Field(3 * TIB..10 * TIB);
    assert_eq!(lines(&mut probe, &field, || field.write(40)), (2, 2));
    assert_eq!(FAULTS.load(SeqCst), 1);
}

#[test]
#[should_panic(expected = "the kernel's handler was called")]
fn a_wild_pointer_into_the_shadow_is_a_real_fault() {
    let (_boot, mut probe) = probed();
    let _handler = on_page_fault(|_| panic!("the kernel's handler was called"));
    let _measurement = probe.start(everywhere()).unwrap();
    Field(0xffff_f100_0000_0000..usize::MAX).read(0);
}

#[test]
fn addresses_a_tebibyte_apart_cost_a_few_pages() {
    let (mut boot, mut probe) = probed();
    let [near, far] = [TIB, 2 * TIB].map(|address| map(&mut boot, address));
    let measurement = probe.start(Field(TIB..3 * TIB).config()).unwrap();
    near.write(0);
    far.write(0);
    let report = measurement.finish();
    assert_eq!((report.total_bytes(), report.shadow_pages()), (2 * LINE, 2));
    // Two leaves, two tables above each, and one that they share.
    assert_eq!(report.probe_bytes() - Probe::MIN_BYTES, 7 * PAGE);
}

#[test]
fn out_of_frames_at_any_depth_the_report_is_incomplete_and_the_kernel_goes_on() {
    let mut boot = take_boot();
    let mut probe = Probe::new(&mut boot, Probe::MIN_BYTES + 4 * PAGE).unwrap();
    // The first takes all the frames. The others each lack one more level of tables.
    let fields = [0, MIB, 1 << 30, TIB, 64 * TIB].map(|offset| map(&mut boot, TIB + offset));
    let all = Field(TIB..100 * TIB);
    for field in &fields[1..] {
        let measurement = probe.start(all.config()).unwrap();
        fields[0].write(0);
        field.write(0);
        let report = measurement.finish();
        assert_eq!((report.is_complete(), report.total_bytes()), (false, LINE));
    }
    assert_eq!(lines(&mut probe, &all, || fields[0].read(0)), (1, 0));
}

#[test]
fn a_cpu_can_start_while_everything_is_counted() {
    let (mut boot, mut probe) = probed();
    let measurement = probe.start(everywhere()).unwrap();
    boot.start_cpus().unwrap();
    assert_eq!(cpu::online().count(), 2);
    assert!(measurement.finish().is_complete());
}

#[test]
fn cpus_that_fault_on_the_same_shadow_lose_nothing() {
    const STRIDE: usize = 256 << 10;
    let (mut boot, mut probe) = probed();
    let field = Field::new(&mut boot, 200 * STRIDE);
    boot.start_cpus().unwrap();
    let arrived = AtomicUsize::new(0);
    let task = || {
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < 2 {}
        (0..200).for_each(|at| field.write(at * STRIDE + cpu::current().index() * LINE));
    };
    let both = || boot.cpus.run_on_each(task);
    assert_eq!(lines(&mut probe, &field, both), (400, 400));
}

#[test]
fn a_kernel_that_uses_the_shadows_addresses_is_told_so() {
    let (mut boot, mut probe) = probed();
    map(&mut boot, 0xffff_f200_0000_0000);
    let error = probe.start(everywhere()).unwrap_err();
    assert_eq!(error, Error::ShadowAddressesTaken);
}
