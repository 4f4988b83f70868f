//! A mutex, a CPU and advice that tell a test what is done in each hold, and let it act between two.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

use lock_api::{GuardNoSend, RawMutex};
use runheap::{Contents, CpuSlot, Cpus, PageAdvice, Refused, Spin};
use runheap_arch::hosted::Madvise;

use crate::watch::{Watch, page_faults};

/// The holds of some calls, and the most work in any one of them, in pages.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holds {
    pub(crate) count: usize,
    pub(crate) most_touched: usize,
    pub(crate) most_advised: usize,
    pub(crate) all_advised: usize,
}

#[derive(Default)]
struct Meter {
    holds: Holds,
    watched: Option<Range<usize>>,
    /// These three are of the hold that is under way.
    watch: Option<Watch>,
    faults_before: usize,
    advised: usize,
}

thread_local! {
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
    static BETWEEN: Cell<Option<NonNull<dyn FnMut()>>> = const { Cell::new(None) };
}

/// Measures the holds of `work`. It counts each page of `watched` that a hold touches, or with none,
/// each page that a hold is the first to touch.
pub(crate) fn measure(watched: Option<Range<usize>>, work: impl FnOnce()) -> Holds {
    METER.set(Some(Meter {
        watched,
        ..Meter::default()
    }));
    work();
    METER.take().unwrap().holds
}

/// Runs `work`, and `other` after each of its holds, as another thread or an interrupt might run.
pub(crate) fn interleave<T>(mut other: impl FnMut(), work: impl FnOnce() -> T) -> T {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            BETWEEN.set(None);
        }
    }
    let (other, _reset): (&mut dyn FnMut(), _) = (&mut other, Reset);
    // SAFETY: only the lifetime changes, and `Reset` forgets the pointer before that ends.
    let other = unsafe { std::mem::transmute::<&mut dyn FnMut(), NonNull<dyn FnMut()>>(other) };
    BETWEEN.set(Some(other));
    work()
}

fn with_meter(f: impl FnOnce(&mut Meter)) {
    METER.with_borrow_mut(|meter| meter.as_mut().map(f));
}

fn begin_hold() {
    with_meter(|meter| {
        meter.watch = meter.watched.clone().map(Watch::new);
        (meter.faults_before, meter.advised) = (page_faults(), 0);
    });
}

fn end_hold() {
    with_meter(|meter| {
        let faults = page_faults() - meter.faults_before;
        let (touched, holds) = (
            meter.watch.take().map_or(faults, Watch::end),
            &mut meter.holds,
        );
        holds.count += 1;
        holds.most_touched = holds.most_touched.max(touched);
        holds.most_advised = holds.most_advised.max(meter.advised);
        holds.all_advised += meter.advised;
    });
    if let Some(mut other) = BETWEEN.take() {
        // SAFETY: `interleave` is still running, and while the pointer is taken nobody else has it.
        (unsafe { other.as_mut() })();
        BETWEEN.set(Some(other));
    }
}

/// A lock for one thread, so it fails the test where another would wait.
pub(crate) struct MeteredLock(Spin);

// SAFETY: `Spin` does the locking.
unsafe impl RawMutex for MeteredLock {
    const INIT: Self = Self(Spin::INIT);

    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        assert!(self.try_lock(), "the lock was taken twice");
    }

    fn try_lock(&self) -> bool {
        self.0.try_lock().then(begin_hold).is_some()
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() };
        end_hold();
    }
}

/// One CPU. Each stretch with its interrupts masked is a hold.
#[derive(Default)]
pub(crate) struct MeteredCpu(Mutex<CpuSlot>);

// SAFETY: the slot belongs to this value, and is behind a mutex. What a test interleaves runs once
// that is unlocked, as an interrupt handler would. It unwinds only to end the test.
unsafe impl Cpus for MeteredCpu {
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        let slot = self.0.try_lock().expect("with_slot was re-entered");
        begin_hold();
        let result = f(Some(&slot));
        drop(slot);
        end_hold();
        result
    }
}

/// [`Madvise`], which governs any lazy region, with its pages counted.
pub(crate) struct MeteredAdvice;

// SAFETY: `Madvise` does the work.
unsafe impl PageAdvice for MeteredAdvice {
    fn page_size(&self) -> usize {
        Madvise.page_size()
    }

    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused> {
        with_meter(|meter| meter.advised += pages.len() / self.page_size());
        // SAFETY: the caller's promise.
        unsafe { Madvise.make_volatile(pages) }
    }

    unsafe fn make_non_volatile(&self, pages: NonNull<[u8]>) -> Result<Contents, Refused> {
        with_meter(|meter| meter.advised += pages.len() / self.page_size());
        // SAFETY: the caller's promise.
        unsafe { Madvise.make_non_volatile(pages) }
    }
}
