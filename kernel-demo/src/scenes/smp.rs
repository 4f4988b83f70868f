//! Every CPU allocates, frees the others' blocks, and does both from its timer's interrupt too.

use alloc::boxed::Box;
use alloc::vec;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64};
use core::time::Duration;

use runheap_arch::cpu::{self, CpuId, MAX_CPUS};
use runheap_arch::{Boot, interrupts, timer};
use runheap_guest::records::smp::{Audit, CpuWork};
use runheap_guest::send;

use crate::HEAP;

// Each CPU goes on until it has had both.
const STEPS: u64 = 20_000;
const TICKS: u64 = 20;

/// Where CPUs leave blocks for each other. Each entry is null, or owns a `Box<Parcel>`.
static SHELF: [AtomicPtr<Parcel>; 1024] = [const { AtomicPtr::new(ptr::null_mut()) }; 1024];
static TALLIES: [Tally; MAX_CPUS] = [const { Tally::new() }; MAX_CPUS];
static DAMAGED: AtomicU64 = AtomicU64::new(0);

/// Two blocks: this one, and its words, each of which is the stamp.
struct Parcel {
    from: CpuId,
    stamp: u64,
    words: Box<[u64]>,
}

const BLOCKS_PER_PARCEL: u64 = 2;

/// One CPU's counts, in parcels.
#[repr(align(128))]
struct Tally {
    made: AtomicU64,
    made_in_interrupts: AtomicU64,
    freed: AtomicU64,
    freed_for_others: AtomicU64,
}

impl Tally {
    const fn new() -> Self {
        Self {
            made: AtomicU64::new(0),
            made_in_interrupts: AtomicU64::new(0),
            freed: AtomicU64::new(0),
            freed_for_others: AtomicU64::new(0),
        }
    }

    fn here() -> &'static Self {
        &TALLIES[cpu::current().index()]
    }
}

pub(super) fn run(boot: &mut Boot) {
    defmt::info!("CPUs that swap blocks: {}", cpu::online().count());
    let live_bytes = HEAP.stats().live_bytes;

    let ticks = interrupts::on_timer(|_| {
        step();
        Tally::here().made_in_interrupts.fetch_add(1, Relaxed);
    });
    let ticks = ticks.expect("no room for a timer handler");
    boot.cpus.run_on_each(|| {
        let tally = Tally::here();
        timer::start(Duration::from_millis(1)).expect("the timer did not start");
        while tally.made.load(Relaxed) < STEPS || tally.made_in_interrupts.load(Relaxed) < TICKS {
            step();
        }
        timer::stop();
    });
    drop(ticks);
    // A call is a handler too, so it comes only after any tick that is still under way.
    cpu::call_on_each(|| ());
    SHELF.iter().for_each(|place| exchange(place, None));

    for cpu in cpu::online() {
        let tally = &TALLIES[cpu.index()];
        let blocks = |parcels: &AtomicU64| BLOCKS_PER_PARCEL * parcels.load(Relaxed);
        send(&CpuWork {
            id: cpu.index() as u32,
            operations: blocks(&tally.made) + blocks(&tally.freed),
            foreign_frees: blocks(&tally.freed_for_others),
            interrupt_allocations: blocks(&tally.made_in_interrupts),
        });
    }
    HEAP.check().expect("the heap failed its audit");
    send(&Audit {
        possible_cpus: cpu::possible().len() as u32,
        damaged_blocks: DAMAGED.load(Relaxed),
        leaked_bytes: HEAP.stats().live_bytes.abs_diff(live_bytes) as u64,
    });
}

/// Puts a new parcel at a random place on the shelf.
fn step() {
    let from = cpu::current();
    let serial = Tally::here().made.fetch_add(1, Relaxed) * MAX_CPUS as u64 + from.index() as u64;
    // An odd factor keeps the stamps distinct, and the shift mixes their bits.
    let mixed = (serial + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let stamp = mixed ^ mixed >> 32;
    // Most are small. One in 32 is of up to 24 KiB, which is past what a CPU caches.
    let most_words = if stamp >> 59 == 0 { 3072 } else { 64 };
    let words = vec![stamp; 1 + (stamp >> 16) as usize % most_words].into();
    let parcel = Box::new(Parcel { from, stamp, words });
    exchange(&SHELF[stamp as usize % SHELF.len()], Some(parcel));
}

/// Leaves `new` at `place`, and checks and frees what was there.
fn exchange(place: &AtomicPtr<Parcel>, new: Option<Box<Parcel>>) {
    let old = place.swap(new.map_or(ptr::null_mut(), Box::into_raw), AcqRel);
    if old.is_null() {
        return;
    }
    // SAFETY: the shelf owned this box, and the swap gave it to this call alone.
    let old = unsafe { Box::from_raw(old) };
    if old.words.iter().any(|&word| word != old.stamp) {
        DAMAGED.fetch_add(1, Relaxed);
    }
    let tally = Tally::here();
    tally.freed.fetch_add(1, Relaxed);
    if old.from != cpu::current() {
        tally.freed_for_others.fetch_add(1, Relaxed);
    }
}
