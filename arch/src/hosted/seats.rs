//! Each thread's slot, kept where other threads can take its cache while it is idle.
//!
//! The seats lie in pages that are never unmapped, and not in thread-locals: those may be freed before
//! the heap hears that their thread has ended, or without its ever hearing.
//!
//! # Invariants
//! - **Gated**: a slot is used only by its seat's owner after `Gate::enter` has let it in, or by the
//!   holder of [`VISITOR`] once it has won the gate.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use core::time::Duration;
use core::{array, iter};
use std::time::Instant;

use runheap::CpuSlot;

use super::gate::Gate;
use super::os;

/// How long a visitor waits, in all, for threads that are in the middle of a call.
const PATIENCE: Duration = Duration::from_millis(10);

/// It has its cache lines to itself, and those that are fetched along with them.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Seat {
    slot: CpuSlot,
    gate: Gate,
    is_taken: AtomicBool,
    /// Whether its owner has vanished in the middle of a call.
    is_lost: AtomicBool,
}

/// A page of seats.
struct Row {
    seats: [Seat; 31],
    next: *const Row,
}

static ROWS: AtomicPtr<Row> = AtomicPtr::new(ptr::null_mut());

/// The lock of the one thread that may visit others' seats.
static VISITOR: AtomicBool = AtomicBool::new(false);

fn all() -> impl Iterator<Item = &'static Seat> + Clone {
    // SAFETY: a row is whole before it is listed, and stays for good.
    let row = |row: *const Row| unsafe { row.as_ref() };
    iter::successors(row(ROWS.load(Acquire)), move |it| row(it.next)).flat_map(|it| &it.seats)
}

fn add_row() -> Option<()> {
    let row: NonNull<Row> = os::map(size_of::<Row>())?.cast();
    let (seats, next) = (array::from_fn(|_| Seat::default()), ptr::null());
    // SAFETY: the page is new, and is this thread's alone until the exchange succeeds.
    unsafe {
        row.write(Row { seats, next });
        let link = |next: *mut Row| {
            (*row.as_ptr()).next = next;
            Some(row.as_ptr())
        };
        ROWS.fetch_update(Release, Relaxed, link).ok().map(drop)
    }
}

impl Seat {
    /// A seat that the caller owns until it [vacates](Self::vacate) it.
    pub(super) fn take() -> Option<&'static Self> {
        let take = |it: &&Self| !it.is_taken.load(Relaxed) && !it.is_taken.swap(true, Acquire);
        loop {
            match all().find(take) {
                None => add_row()?,
                seat => return seat,
            }
        }
    }

    /// # Safety
    /// The caller must own the seat, and does so no more.
    pub(super) unsafe fn vacate(&self) {
        self.is_taken.store(false, Release);
    }

    /// Runs `f` with the slot of any `seat`, unless a visitor has claimed that.
    ///
    /// # Safety
    /// The caller must own the seat, and not be inside this call already.
    #[inline(always)]
    pub(super) unsafe fn with_slot<T>(
        seat: Option<&Self>,
        f: impl FnOnce(Option<&CpuSlot>) -> T,
    ) -> T {
        let seat = seat.filter(|it| it.gate.enter());
        let result = f(seat.map(|it| &it.slot));
        seat.inspect(|it| it.gate.leave());
        result
    }
}

/// Runs `f` on the slot of each thread that is not in the middle of a call, or soon finishes it.
pub(super) fn for_each_slot(f: impl Fn(&CpuSlot)) {
    without_visitors(|| {
        let seats = all();
        let taken = seats
            .clone()
            .filter(|it| it.is_taken.load(Relaxed) && !it.is_lost.load(Relaxed));
        taken.for_each(|it| it.gate.claim());
        let (has_barrier, start) = (os::barrier().is_ok(), Instant::now());
        for Seat { slot, gate, .. } in seats.filter(|it| it.gate.is_claimed()) {
            while has_barrier && gate.is_inside() && start.elapsed() < PATIENCE {
                os::give_way();
            }
            if has_barrier && !gate.is_inside() {
                f(slot);
            }
            gate.unclaim();
        }
    });
}

/// For the child of a `fork`, where the other threads have stopped for good. The caches of those
/// that were between calls can still be taken.
pub(super) fn give_up_on_the_busy() {
    all().for_each(|it| it.is_lost.store(it.gate.is_inside(), Relaxed));
}

/// Runs `f` while no seat is claimed, but by `f` itself.
pub(super) fn without_visitors(f: impl FnOnce()) {
    bar_visitors();
    f();
    // SAFETY: they have just been barred.
    unsafe { admit_visitors() };
}

pub(super) fn bar_visitors() {
    while VISITOR.swap(true, Acquire) {
        os::give_way();
    }
}

/// # Safety
/// The caller must have barred them.
pub(super) unsafe fn admit_visitors() {
    VISITOR.store(false, Release);
}
