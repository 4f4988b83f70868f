//! One frame allocator, for every CPU and its timer's handler at once.

use alloc::vec::Vec;
use core::iter;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use fastrand::Rng;
use runheap::frames::{FRAME_BYTES, Request, SharedFrames};
use runheap_arch::{IrqSpin, cpu, interrupts, timer};
use runheap_guest::test;
use spin::{Mutex, Once};

use crate::{CPUS, count, started};

/// Each CPU goes on until it has had so many ticks, and has made so many requests itself.
const TICKS: usize = 40;
const REQUESTS: usize = 4000;

static FRAMES: SharedFrames<IrqSpin> = SharedFrames::new(|| cpu::current().index());
/// For each frame, whether it has been handed out.
static IS_TAKEN: Once<Vec<AtomicBool>> = Once::new();
/// The runs that are held, each with who took it. Whoever puts one here frees the one that was there.
static SHELF: [Mutex<Option<Run>>; 64] = [const { Mutex::new(None) }; 64];
static FOREIGN_FREES: AtomicUsize = AtomicUsize::new(0);

struct Run {
    frames: Range<u64>,
    taken_on: cpu::CpuId,
}

impl Run {
    fn take(request: Request) -> Self {
        let first = FRAMES.allocate(request).unwrap() / FRAME_BYTES;
        let run = Self {
            frames: first..first + request.count(),
            taken_on: cpu::current(),
        };
        run.mark(true);
        run
    }

    fn free(self) {
        self.mark(false);
        FOREIGN_FREES.fetch_add(usize::from(self.taken_on != cpu::current()), Relaxed);
        let Range { start, end } = self.frames;
        // SAFETY: the run was allocated, and nothing uses its memory.
        unsafe { FRAMES.free(start * FRAME_BYTES, end - start) }.unwrap();
    }

    fn mark(&self, is_taken: bool) {
        for frame in self.frames.clone() {
            // Only the allocator's own locks order one holder's marks before the next's.
            let was_taken = IS_TAKEN.wait()[frame as usize].swap(is_taken, Relaxed);
            assert_ne!(was_taken, is_taken, "frame {frame:#x} has two holders");
        }
    }
}

/// Takes a run, and frees one that any CPU or handler may have taken.
fn exchange(random: &mut Rng) {
    let run = Run::take(match random.u8(..32) {
        0 => Request::LARGE,
        // Longer than a large frame, so the search holds every lock.
        1 => Request::frames(random.u64(513..600)),
        2..6 => Request::frames(random.u64(1..40)).aligned(FRAME_BYTES << random.u8(..5)),
        6..8 => Request::FRAME.below(1 << 32),
        _ => Request::FRAME,
    });
    // A handler must not wait for the code that it interrupted.
    let old = match SHELF[random.usize(..SHELF.len())].try_lock() {
        Some(mut place) => place.replace(run),
        None => Some(run),
    };
    old.into_iter().for_each(Run::free);
}

#[test]
fn cpus_and_their_timer_handlers_never_get_the_same_frame() {
    let mut boot = started();
    FRAMES.init(boot.frames.into_map()).unwrap();
    let before = FRAMES.stats();
    let frames = (before.end_address / FRAME_BYTES) as usize;
    IS_TAKEN.call_once(|| {
        iter::repeat_with(AtomicBool::default)
            .take(frames)
            .collect()
    });

    let ticks = interrupts::on_timer(|_| {
        let tick = count().fetch_add(1, SeqCst);
        let mut random = Rng::with_seed(!(tick * CPUS + cpu::current().index()) as u64);
        (0..4).for_each(|_| exchange(&mut random));
    });
    boot.cpus.run_on_each(|| {
        let mut random = Rng::with_seed(cpu::current().index() as u64);
        timer::start(Duration::from_millis(2)).unwrap();
        let mut requests = 0;
        while requests < REQUESTS || count().load(SeqCst) < TICKS {
            exchange(&mut random);
            requests += 1;
            if requests % 1000 == 0 {
                FRAMES.check().unwrap();
            }
        }
        timer::stop();
    });
    drop(ticks.unwrap());
    // A last tick may still be in its handler. Its CPU takes a call only once that has returned.
    cpu::call_on_each(|| ());

    assert!(FOREIGN_FREES.load(Relaxed) > 0);
    let held = Vec::from_iter(SHELF.iter().filter_map(|it| it.lock().take()));
    let held_frames: u64 = held.iter().map(|it| it.frames.end - it.frames.start).sum();
    assert_eq!(FRAMES.stats().free_frames, before.free_frames - held_frames);
    held.into_iter().for_each(Run::free);
    FRAMES.check().unwrap();
    let after = FRAMES.stats();
    assert_eq!(
        (after.free_frames, after.free_large_frames),
        (before.free_frames, before.free_large_frames)
    );
}
