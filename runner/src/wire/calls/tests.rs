//! The real recorder's bytes, through the real decoder.

#![expect(unsafe_code, reason = "an allocator's calls are unsafe")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::ptr;

use runheap::record::{Recorder, Sink};

use super::*;
use crate::wire::{Deframer, Piece, Splitter};

/// Answers each request with the address that it is told, which nobody uses.
#[derive(Default)]
struct Puppet(Cell<usize>);

// SAFETY: the tests only pass its addresses on.
unsafe impl GlobalAlloc for Puppet {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        ptr::without_provenance_mut(self.0.get())
    }

    unsafe fn alloc_zeroed(&self, _: Layout) -> *mut u8 {
        ptr::without_provenance_mut(self.0.get())
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}

    unsafe fn realloc(&self, _: *mut u8, _: Layout, _: usize) -> *mut u8 {
        ptr::without_provenance_mut(self.0.get())
    }
}

#[derive(Default)]
struct Tape {
    bytes: RefCell<Vec<u8>>,
    callers: RefCell<Vec<usize>>,
    /// It refuses every frame with this many frames between.
    refusing: Option<usize>,
    frames: Cell<usize>,
}

impl Sink for Tape {
    fn lock(&self, f: impl FnOnce()) {
        f();
    }

    fn write(&self, frame: &[u8]) -> bool {
        self.frames.set(self.frames.get() + 1);
        let takes = (self.refusing).is_none_or(|every| !self.frames.get().is_multiple_of(every));
        self.bytes
            .borrow_mut()
            .extend(frame.iter().filter(|_| takes));
        takes
    }

    fn callers(&self, frames: &mut [usize]) -> usize {
        let callers = self.callers.borrow();
        frames[..callers.len()].copy_from_slice(&callers);
        callers.len()
    }
}

/// Random events with numbers of every length: the bytes, what they should say, and how many were lost.
fn record(seed: u64, count: usize, refusing: Option<usize>) -> (Vec<u8>, Vec<Said>, usize) {
    let tape = Tape {
        refusing,
        ..Tape::default()
    };
    let recorder = Recorder::new(Puppet::default(), tape);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut events = Vec::new();
    for _ in 0..count {
        let (kind, depth) = (random.u8(..7), random.usize(..40).saturating_sub(23));
        let align = 1_usize << random.u32(..40);
        let mut number = || (random.usize(..) >> random.u32(..usize::BITS)).max(1);
        let (address, old, size) = (number(), number(), number() / 4 + 1);
        let callers: Vec<_> = (0..depth).map(|_| number()).collect();
        let answer = if address.is_multiple_of(5) {
            0
        } else {
            address
        };
        recorder.heap().0.set(answer);
        recorder.sink().callers.replace(callers.clone());

        let layout = Layout::from_size_align(size, align).unwrap();
        let block = ptr::without_provenance_mut(old);
        let request = |old: Option<usize>, is_zeroed: bool| {
            Said::Request(Request {
                old: old.map(|it| it as u64),
                address: (answer != 0).then_some(answer as u64),
                size: size as u64,
                align: align as u64,
                is_zeroed: is_zeroed && answer != 0,
                callers: callers.iter().map(|&it| it as u64).collect(),
            })
        };
        let (name, start, len) = ("größe ".repeat(depth % 9), old as u64, size as u64);
        // SAFETY: a puppet does nothing with its arguments.
        events.push(unsafe {
            match kind {
                0 => (recorder.alloc(layout), request(None, false)).1,
                1 => (recorder.alloc_zeroed(layout), request(None, true)).1,
                2 => {
                    (
                        recorder.realloc(block, layout, size),
                        request(Some(old), false),
                    )
                        .1
                }
                3 => (recorder.mark(&name), Said::Mark(name)).1,
                4 => (recorder.region(old, size), Said::Region { start, len }).1,
                _ => {
                    (
                        recorder.dealloc(block, layout),
                        Said::Free { address: start },
                    )
                        .1
                }
            }
        });
    }
    recorder.flush();
    recorder.flush();
    (recorder.sink().bytes.take(), events, recorder.lost())
}

fn decode(bytes: &[u8]) -> Vec<Said> {
    let (mut deframer, mut decoder) = (Deframer::default(), Decoder::default());
    let mut said = Vec::new();
    for piece in deframer.feed(bytes).into_iter().chain(deframer.finish()) {
        if let Piece::Call(frame) = piece {
            said.extend(decoder.take(&frame).unwrap());
        }
    }
    said.extend(
        Some(decoder.unaccounted())
            .filter(|&it| it > 0)
            .map(Said::Lost),
    );
    said
}

/// How many events were lost, having checked that each of the others is in its place.
#[track_caller]
fn lost_among(said: &[Said], events: &[Said]) -> usize {
    let (mut at, mut lost) = (0, 0);
    assert_eq!(said[0], Said::Began { word_bytes: 8 });
    for event in &said[1..] {
        match event {
            Said::Lost(count) => (at, lost) = (at + *count as usize, lost + *count as usize),
            _ => at += (assert_eq!(event, &events[at]), 1).1,
        }
    }
    assert_eq!(at, events.len());
    lost
}

#[test]
fn every_event_arrives_as_it_was_sent() {
    let (bytes, events, lost) = record(1, 20_000, None);
    assert_eq!((lost, lost_among(&decode(&bytes), &events)), (0, 0));
}

#[test]
fn both_ends_count_the_same_losses_when_the_sink_refuses() {
    for every in [3, 7, 100] {
        let (bytes, events, lost) = record(2, 3000, Some(every));
        assert!(lost > 0);
        assert_eq!(lost_among(&decode(&bytes), &events), lost);
    }
}

#[test]
fn a_listener_that_joins_at_any_byte_knows_how_much_it_has_missed() {
    let (bytes, events, _) = record(3, 300, None);
    for start in (1..bytes.len() / 2).step_by(7) {
        let lost = lost_among(&decode(&bytes[start..]), &events);
        assert!(lost > 0 && lost.is_multiple_of(wire::SYNC_EVERY), "{start}");
    }
}

#[test]
fn no_dropped_or_changed_byte_passes_for_a_whole_recording() {
    let (bytes, events, _) = record(4, 70, None);
    for at in 0..bytes.len() {
        let (mut shorter, mut changed) = (bytes.clone(), bytes.clone());
        shorter.remove(at);
        changed[at] ^= 1 << (at % 8);
        for damaged in [shorter, changed] {
            let said = decode(&damaged);
            let owns_up = said.iter().any(|it| matches!(it, Said::Lost(_)));
            assert!(owns_up || said[1..] == events, "{at}");
        }
    }
}

#[test]
fn a_reset_begins_another_recording_and_a_newer_format_is_refused() {
    let (bytes, ..) = record(5, 10, None);
    let once = decode(&bytes);
    assert_eq!(decode(&bytes.repeat(2))[once.len()..], once);

    let body = [
        wire::head(Op::Note, Note::Sync as u8),
        2,
        4,
        0,
        wire::seal(2, 4, 0) as u8,
    ];
    let check = wire::check(body.into_iter().fold(0, wire::hash));
    let error = Decoder::default().take(&[&body[..], &[check]].concat());
    assert!(error.unwrap_err().to_string().contains("format 2"));
}
