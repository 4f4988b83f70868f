//! Turns events into frames, and counts those that are lost.
//!
//! # Invariants
//! - **Locked**: the fields change only within the sink's lock, and all but `missed` only while `busy`
//!   is set. They are atomic so that a sink whose lock is wrong can do no more than garble the stream.
//! - **Resumable**: after a frame that was refused, the next one that is sent is a `Sync`.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};

use super::Sink;
use super::wire::{self, END, ESCAPE, MAX_EXTRA, MAX_NUMBERS, Note, Op, START, SYNC_EVERY};
use crate::base::*;

/// Each byte of a number may need an escape.
pub(super) const MAX_FRAME_BYTES: usize = 4 + 2 * MAX_NUMBERS * usize::BITS.div_ceil(7) as usize;

type Numbers = [usize; MAX_NUMBERS];

#[derive(Debug)]
pub(super) struct Stream<S> {
    busy: AtomicBool,
    hash: AtomicU32,
    /// The last call's address, in words.
    last: AtomicUsize,
    /// Events that were sent or refused.
    tried: AtomicUsize,
    refused: AtomicUsize,
    /// Events that interrupted another.
    missed: AtomicUsize,
    /// `missed`, as the last `Sync` gave it.
    told: AtomicUsize,
    until_sync: AtomicUsize,
    pub(super) sink: S,
}

/// The sink is safe code, and may panic. A global allocator must not unwind, so this ABI aborts.
#[inline(always)]
pub(super) extern "C" fn callers(sink: &impl Sink, frames: &mut [usize; MAX_EXTRA]) -> usize {
    sink.callers(frames)
}

/// Likewise.
#[inline(always)]
extern "C" fn lock(sink: &impl Sink, f: impl FnOnce()) {
    sink.lock(f);
}

#[inline(always)]
fn add(counter: &AtomicUsize, amount: usize) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl<S: Sink> Stream<S> {
    pub(super) const fn new(sink: S) -> Self {
        Self {
            busy: AtomicBool::new(false),
            hash: AtomicU32::new(0),
            last: AtomicUsize::new(0),
            tried: AtomicUsize::new(0),
            refused: AtomicUsize::new(0),
            missed: AtomicUsize::new(0),
            told: AtomicUsize::new(0),
            until_sync: AtomicUsize::new(0),
            sink,
        }
    }

    pub(super) fn lost(&self) -> usize {
        (self.refused.load(Relaxed)).wrapping_add(self.missed.load(Relaxed))
    }

    /// Whether a `Sync` is due.
    #[inline(always)]
    pub(super) fn owes_news(&self) -> bool {
        self.until_sync.load(Relaxed) == 0 || self.told.load(Relaxed) != self.missed.load(Relaxed)
    }

    /// A `block` of zero was refused.
    #[inline(never)]
    pub(super) fn call(
        &self,
        op: Op,
        block: usize,
        old: usize,
        size: usize,
        align: usize,
        callers: &[usize],
    ) {
        let (op, address, moved) = match (block, old) {
            (0, _) => (Op::Refused, old, 0),
            (_, 0) => (op, block, 0),
            _ => (op, block, block ^ old),
        };
        // `trailing_zeros` would bring a table, or a call, on a Cortex-M0.
        let mut log2 = 0;
        while align >> log2 > 1 {
            log2 += 1;
        }
        self.event(|| {
            let words = address / WORD;
            let step = words.wrapping_sub(self.last.load(Relaxed)).cast_signed();
            self.last.store(words, Relaxed);
            let zigzag = (step << 1 ^ step >> (usize::BITS - 1)).cast_unsigned();
            let numbers = [zigzag, size, address % WORD + (log2 & !7), moved];
            self.extra(callers, usize::MAX) && self.frame(wire::head(op, log2 as u8 % 8), numbers)
        });
    }

    pub(super) fn note(&self, note: Note, [first, second]: [usize; 2], extra: &[usize]) {
        let head = wire::head(Op::Note, note as u8);
        self.event(|| self.extra(extra, 0) && self.frame(head, [first, second, 0, 0]));
    }

    pub(super) fn flush(&self) {
        self.exclusively(0, || _ = self.sync());
    }

    /// Sends one event, whose frames `send` writes.
    #[inline(always)]
    fn event(&self, send: impl FnOnce() -> bool) {
        self.exclusively(1, || {
            match (!self.owes_news() || self.sync()) && send() {
                true => add(&self.until_sync, usize::MAX),
                false => add(&self.refused, 1),
            }
            add(&self.tried, 1);
        });
    }

    /// Runs `f`, unless the caller has interrupted it. So many `events` are then lost.
    #[inline(always)]
    pub(super) fn exclusively(&self, events: usize, f: impl FnOnce()) {
        lock(&self.sink, || {
            if self.busy.load(Relaxed) {
                return add(&self.missed, events);
            }
            // A handler that comes in before this store has finished by then.
            self.busy.store(true, Relaxed);
            compiler_fence(SeqCst);
            f();
            compiler_fence(SeqCst);
            self.busy.store(false, Relaxed);
        });
    }

    #[inline(always)]
    fn sync(&self) -> bool {
        let missed = self.missed.load(Relaxed);
        self.told.store(missed, Relaxed);
        self.hash.store(0, Relaxed);
        self.last.store(0, Relaxed);
        self.until_sync.store(SYNC_EVERY, Relaxed);
        let events = self.tried.load(Relaxed).wrapping_add(missed);
        let head = wire::head(Op::Note, Note::Sync as u8);
        let seal = wire::seal(wire::VERSION, WORD, events);
        self.frame(head, [wire::VERSION, WORD, events, seal])
    }

    /// Sends `numbers`, each XOR the bits of the one before that are in `mask`.
    #[inline(always)]
    fn extra(&self, numbers: &[usize], mask: usize) -> bool {
        numbers.chunks(MAX_NUMBERS).all(|piece| {
            let (mut sent, mut before) = ([0; MAX_NUMBERS], 0);
            for (place, &number) in sent.iter_mut().zip(piece) {
                *place = number ^ mem::replace(&mut before, number & mask);
            }
            self.frame(wire::head(Op::Extra, piece.len() as u8), sent)
        })
    }

    #[inline(never)]
    fn frame(&self, head: u8, numbers: Numbers) -> bool {
        let (mut bytes, mut len) = ([START; MAX_FRAME_BYTES], 1);
        let mut put = |byte| {
            if let Some(place) = bytes.get_mut(len) {
                (*place, len) = (byte, len + 1);
            }
        };
        put(head);
        let mut hash = wire::hash(self.hash.load(Relaxed), head);
        let mut rest = &numbers[..];
        while let [before @ .., 0] = rest {
            rest = before;
        }
        for &(mut number) in rest {
            loop {
                let mut byte = number as u8 & 0x7f;
                number >>= 7;
                byte |= u8::from(number != 0) << 7;
                hash = wire::hash(hash, byte);
                if byte >= ESCAPE {
                    put(ESCAPE);
                    byte &= 0x7f;
                }
                put(byte);
                if number == 0 {
                    break;
                }
            }
        }
        put(wire::check(hash));
        put(END);
        self.hash.store(hash, Relaxed);

        let is_sent = self.sink.write(bytes.get(..len).unwrap_or_default());
        if !is_sent {
            // INVARIANT: *Resumable*.
            self.until_sync.store(0, Relaxed);
        }
        is_sent
    }
}
