//! Work for one or two threads, on a heap that they share and that may outlive the work.

use std::{
    alloc::{self, GlobalAlloc, Layout},
    cell::Cell,
    hint::{self, black_box},
    ops::Range,
    sync::atomic::{
        AtomicPtr, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
    thread,
    time::Instant,
};

use runheap::{CpuSlot, Cpus};

use crate::{replay, script::Script};

#[derive(Clone, Copy)]
pub(crate) enum Job<'a> {
    /// The calling thread plays the script.
    Alone(&'a Script),
    /// This many new threads each play the script, with blocks of their own.
    Private(&'a Script, usize),
    /// One new thread allocates blocks of these sizes, and another frees them.
    Pipe(&'a [u16]),
}

impl Job<'_> {
    /// The nanoseconds from the first thread's start to the last one's end, over the timed calls of
    /// all. `None` if the heap had no room.
    pub(crate) fn run<A: GlobalAlloc + Sync>(self, heap: &A) -> Option<f64> {
        let timed = |script: &Script| script.ops().len() - script.warm_up();
        let (span, calls) = match self {
            Self::Alone(script) => (replay::play_and_clear(heap, script, || ())?, timed(script)),
            Self::Private(script, threads) => {
                let play = |_, ready: &dyn Fn()| replay::play_and_clear(heap, script, ready);
                (together(threads, play)?, threads * timed(script))
            }
            Self::Pipe(sizes) => {
                let (ring, batches) = (Ring::new(), sizes.len() / BATCH);
                let warm_up = batches / 4;
                let span = together(2, |index, ready| {
                    let end = [Ring::produce::<A>, Ring::consume::<A>][index];
                    // SAFETY: each end has one thread, which takes the batches in order, with the
                    // same heap and sizes as the other.
                    let pass = |batches| unsafe { end(&ring, black_box(heap), sizes, batches) };
                    pass(0..warm_up);
                    ready();
                    let start = Instant::now();
                    pass(warm_up..batches);
                    Some(start..Instant::now())
                });
                (span?, 2 * (batches - warm_up) * BATCH)
            }
        };
        Some((span.end - span.start).as_nanos() as f64 / calls as f64)
    }
}

thread_local! {
    /// This thread's place among those of a job, from one. The main thread has zero.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// The threads of a job, as CPUs.
#[derive(Default)]
pub(crate) struct Threads([OwnLines<CpuSlot>; 3]);

// SAFETY: the slots belong to this value, and threads that use a heap at once differ in number.
unsafe impl Cpus for Threads {
    #[inline(always)]
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        f(self.0.get(NUMBER.get()).map(|it| &it.0))
    }
}

/// Runs `work` on new threads, and returns the span that covers all of theirs. Each gets its index,
/// and a function to call once, which returns when all have called it.
fn together(
    threads: usize,
    work: impl Fn(usize, &dyn Fn()) -> Option<Range<Instant>> + Sync,
) -> Option<Range<Instant>> {
    let arrived = AtomicUsize::new(0);
    let ready = || {
        arrived.fetch_add(1, AcqRel);
        wait_until(|| arrived.load(Acquire) == threads);
    };
    let pinned = |index| {
        #[cfg(target_os = "linux")]
        pin(index);
        NUMBER.set(index + 1);
        work(index, &ready)
    };
    thread::scope(|scope| {
        let spawn = |index| scope.spawn(move || pinned(index));
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        let spans = threads.into_iter().map(|it| it.join().expect("no panic"));
        let spans: Vec<_> = spans.collect::<Option<_>>()?;
        Some(spans.iter().map(|it| it.start).min()?..spans.iter().map(|it| it.end).max()?)
    })
}

/// Keeps this thread on the `index`th of the CPUs that it may use, if there are that many.
#[cfg(target_os = "linux")]
fn pin(index: usize) {
    // SAFETY: a set of zeros is empty, its size is the one given, and each CPU is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        let mut allowed = (0..8 * size_of_val(&set)).filter(|&cpu| libc::CPU_ISSET(cpu, &set));
        if let Some(cpu) = allowed.nth(index) {
            libc::CPU_ZERO(&mut set);
            libc::CPU_SET(cpu, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &raw const set);
        }
    }
}

/// Spins, since sleeping would cost more than the calls that are timed. It yields now and then, in
/// case the other thread needs this CPU.
fn wait_until(done: impl Fn() -> bool) {
    const SPINS_BETWEEN_YIELDS: usize = 20_000;

    loop {
        for _ in 0..SPINS_BETWEEN_YIELDS {
            if done() {
                return;
            }
            hint::spin_loop();
        }
        thread::yield_now();
    }
}

const BATCH: usize = 256;
const RING_BATCHES: usize = 16;

#[derive(Default)]
#[repr(align(128))]
struct OwnLines<T>(T);

/// A queue of blocks from one thread to another, which synchronises once a batch.
///
/// # Invariants
/// - **In flight**: the batches in `freed..sent` hold live blocks, which are the consumer's.
struct Ring {
    batches: [OwnLines<[AtomicPtr<u8>; BATCH]>; RING_BATCHES],
    sent: OwnLines<AtomicUsize>,
    freed: OwnLines<AtomicUsize>,
}

impl Ring {
    fn new() -> Self {
        Self {
            batches: [const { OwnLines([const { AtomicPtr::new(std::ptr::null_mut()) }; BATCH]) };
                RING_BATCHES],
            sent: OwnLines(AtomicUsize::new(0)),
            freed: OwnLines(AtomicUsize::new(0)),
        }
    }

    /// A batch's places in the ring, each with its block's layout, which is not empty.
    #[inline(always)]
    fn places(
        &self,
        sizes: &[u16],
        batch: usize,
    ) -> impl Iterator<Item = (&AtomicPtr<u8>, Layout)> {
        let layout = |&size: &u16| Layout::from_size_align(size.max(1).into(), 8).expect("small");
        let layouts = sizes[batch * BATCH..][..BATCH].iter().map(layout);
        self.batches[batch % RING_BATCHES].0.iter().zip(layouts)
    }

    /// # Safety
    /// One thread calls this, for each batch in order.
    #[inline(never)]
    unsafe fn produce<A: GlobalAlloc>(&self, heap: &A, sizes: &[u16], batches: Range<usize>) {
        for batch in batches {
            wait_until(|| batch < self.freed.0.load(Acquire) + RING_BATCHES);
            for (place, layout) in self.places(sizes, batch) {
                // SAFETY: the layout is not empty.
                let block = unsafe { heap.alloc(layout) };
                if block.is_null() {
                    alloc::handle_alloc_error(layout);
                }
                // SAFETY: the block is live, and not empty.
                unsafe { block.write_volatile(1) };
                place.store(block, Relaxed);
            }
            self.sent.0.store(batch + 1, Release);
        }
    }

    /// # Safety
    /// One thread calls this, for each batch in order, with the producer's heap and sizes.
    #[inline(never)]
    unsafe fn consume<A: GlobalAlloc>(&self, heap: &A, sizes: &[u16], batches: Range<usize>) {
        for batch in batches {
            wait_until(|| batch < self.sent.0.load(Acquire));
            for (place, layout) in self.places(sizes, batch) {
                let block = place.load(Relaxed);
                // SAFETY: by *In flight* the block is live and ours. Its first byte was written.
                unsafe {
                    block.read_volatile();
                    heap.dealloc(block, layout);
                }
            }
            self.freed.0.store(batch + 1, Release);
        }
    }
}
