//! The soak on every CPU, for the argument `seconds`, with all that can cut in at once: timer
//! handlers that allocate and run decay, pages that are unmapped when idle, and the profiler's NMIs.

#![no_std]
#![no_main]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use defmt::Display2Format;
use runheap::SmpHeap;
use runheap_arch::paging::PagedMemory;
use runheap_arch::profiler::Config;
use runheap_arch::x86_64::{cpu, interrupts, profiling, timer};
use runheap_arch::{Boot, Clock, Frames, KernelCpus};
use runheap_soak::{Table, Trend};
use spin::Once;
use x86_64::VirtAddr;
use x86_64::structures::paging::OffsetPageTable;

type Memory = PagedMemory<OffsetPageTable<'static>, Frames>;
static MEMORY: Memory = Memory::new();

#[global_allocator]
static HEAP: SmpHeap<KernelCpus, &Memory, &Memory> =
    // SAFETY: `MEMORY` governs the pages that it maps.
    unsafe { SmpHeap::with_parts(KernelCpus::new(), &MEMORY, &MEMORY) };

static TABLE: Once<Table> = Once::new();
static TICKS: AtomicU64 = AtomicU64::new(0);

const TICK: Duration = Duration::from_millis(10);

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let seconds = runheap_guest::argument("seconds").and_then(|word| word.parse().ok());
    let length = Duration::from_secs(seconds.expect("give the argument seconds=N"));
    let clock = Clock::calibrate().expect("no clock");
    boot.start_cpus().unwrap();
    let (mut cpus, start) = (boot.cpus, VirtAddr::new(0x4000_0000_0000));
    // SAFETY: the tables are active, the addresses are unused, and `boot` started the CPUs.
    unsafe { MEMORY.init(boot.page_table, boot.frames, start, 1 << 40) };
    // A touch of a volatile page then faults.
    MEMORY.set_strict(true);

    let table = TABLE.call_once(|| Table::new(1 << 13));
    let handler = interrupts::on_timer(|_| {
        let tick = TICKS.fetch_add(1, Relaxed);
        TABLE.wait().interrupt(!tick);
        if tick.is_multiple_of(64) {
            HEAP.decay();
        }
    });
    handler.unwrap().keep();
    let mut config = Config::default();
    config.timer_hertz = 97;
    let (mut trend, mut cycles, mut elapsed) = (Trend::default(), 0, Duration::ZERO);
    let mut cycle = |number: u64| {
        cpus.run_on_each(|| {
            timer::start(TICK).unwrap();
            table.cycle(number << 8 | cpu::current().index() as u64, 10_000);
            timer::stop();
        });
        profiling::flush().unwrap();
        HEAP.check().unwrap();
        trend.sample(&HEAP.stats());
    };
    let soak = || {
        while elapsed < length {
            elapsed += clock.time(|| cycle(cycles)).1;
            cycles += 1;
        }
    };
    profiling::profile(config, soak).expect("cannot profile");

    let stats = HEAP.stats();
    defmt::info!(
        "{} operations in {} cycles on {} CPUs, with {} interrupts, {} pages purged, {} refaulted",
        stats.allocations + stats.deallocations,
        cycles,
        cpu::online().count(),
        TICKS.load(Relaxed),
        stats.pages.purged_pages,
        stats.pages.refaulted_pages,
    );
    assert!(TICKS.load(Relaxed) > 0 && stats.pages.refaulted_pages > 0);
    let levels = trend.levels().expect("the run was too short to judge");
    defmt::info!("{}", Display2Format(&levels));
    assert!(levels.are_flat(), "fragmentation crept");
}
