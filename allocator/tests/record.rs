//! The recorder's sinks. The runner's tests decode what it sends.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use runheap::record::wire::{self, END, Note, Op, START};
use runheap::record::{Buffer, Recorder, Sink};

fn churn(heap: &impl GlobalAlloc, pairs: usize) {
    for _ in 0..pairs {
        // SAFETY: the size is not zero, and the block is freed once.
        unsafe { heap.dealloc(heap.alloc(Layout::new::<u64>()), Layout::new::<u64>()) };
    }
}

/// How many calls `bytes` have, and the count in their last `Sync`, which is below 128.
fn census(bytes: &[u8]) -> (usize, u8) {
    let sync = wire::head(Op::Note, Note::Sync as u8);
    let frames = bytes.split_inclusive(|&byte| byte == END);
    let (syncs, calls): (Vec<_>, Vec<_>) = frames.partition(|frame| frame[1] == sync);
    (calls.len(), syncs.last().map_or(0, |it| it[4]))
}

#[test]
fn a_buffer_gives_whole_frames_and_owns_up_to_what_did_not_fit() {
    let heap = Recorder::new(System, Buffer::<128>::new());
    let mut bytes = Vec::new();
    let mut drain = || {
        heap.drain(|frames| {
            assert!(frames[0] == START && frames.ends_with(&[END]));
            bytes.extend(frames);
        });
    };
    for _ in 0..20 {
        churn(&heap, 1);
        drain();
    }
    assert_eq!(heap.lost(), 0);
    churn(&heap, 30);
    drain();
    assert!(heap.lost() > 20);
    assert_eq!(census(&bytes), (100 - heap.lost(), 100));
}

#[test]
fn a_call_that_interrupts_the_recorder_is_served_and_counted_as_lost() {
    static SENT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static INTERRUPTS: AtomicBool = AtomicBool::new(false);
    static HEAP: Recorder<System> = Recorder::new(System, |frame| {
        if INTERRUPTS.swap(false, Relaxed) {
            churn(&HEAP, 1);
        }
        SENT.lock().unwrap().extend(frame);
        true
    });
    churn(&HEAP, 2);
    INTERRUPTS.store(true, Relaxed);
    churn(&HEAP, 1);
    assert_eq!((HEAP.lost(), census(&SENT.lock().unwrap())), (2, (6, 7)));
}

#[test]
fn a_sink_that_claims_too_many_callers_does_no_harm() {
    struct Boastful(Mutex<usize>);

    impl Sink for Boastful {
        fn lock(&self, f: impl FnOnce()) {
            f();
        }

        fn write(&self, frame: &[u8]) -> bool {
            assert!(frame.len() <= 84 && frame.ends_with(&[END]));
            *self.0.lock().unwrap() += 1;
            true
        }

        fn callers(&self, frames: &mut [usize]) -> usize {
            frames.iter_mut().step_by(2).for_each(|it| *it = usize::MAX);
            usize::MAX
        }
    }

    let heap = Recorder::new(System, Boastful(Mutex::new(0)));
    churn(&heap, 1);
    assert_eq!(*heap.sink().0.lock().unwrap(), 1 + 4 + 2);
}
