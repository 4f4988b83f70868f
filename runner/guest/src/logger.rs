//! defmt's global logger.
//!
//! # Invariants
//! - **Locked**: only the CPU that holds the platform's lock touches the statics here. They are
//!   atomic because an exception on that CPU may log too; it leaves `DEPTH` as it found it.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use crate::marks;
use crate::platform::{platform, write};
use crate::sender::introduce;
use crate::wire::{self, Checksum, MAX_DEPTH};

struct OpenFrame {
    token: AtomicUsize,
    checksum: AtomicU32,
}

/// How many log statements are under way. Those past `MAX_DEPTH` are dropped.
static DEPTH: AtomicUsize = AtomicUsize::new(0);
static FRAMES: [OpenFrame; MAX_DEPTH] = [const {
    OpenFrame {
        token: AtomicUsize::new(0),
        checksum: AtomicU32::new(0),
    }
}; MAX_DEPTH];

fn innermost() -> Option<&'static OpenFrame> {
    FRAMES.get(DEPTH.load(Relaxed).wrapping_sub(1))
}

#[defmt::global_logger]
struct Logger;

// SAFETY: by *Locked* no two CPUs are within the logger at once, and a nested statement has a
// frame of its own, both here and on the wire.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        marks::leave(marks::LOGGER);
        let token = platform().lock();
        // The index of a log's string is an address, and moves with the kernel.
        introduce();
        DEPTH.store(DEPTH.load(Relaxed) + 1, Relaxed);
        // The slot must be claimed before it is filled, or an exception could reuse it.
        compiler_fence(SeqCst);
        if let Some(frame) = innermost() {
            frame.token.store(token, Relaxed);
            frame
                .checksum
                .store(wire::open(wire::LOG, write).0, Relaxed);
        } else {
            // SAFETY: the token is from the `lock` above. The outer frames keep *Locked* true.
            unsafe { platform().unlock(token) };
        }
    }

    unsafe fn write(bytes: &[u8]) {
        if let Some(frame) = innermost() {
            let checksum = wire::append(Checksum(frame.checksum.load(Relaxed)), bytes, write);
            frame.checksum.store(checksum.0, Relaxed);
        }
    }

    unsafe fn flush() {}

    unsafe fn release() {
        let token = innermost().map(|frame| {
            wire::close(Checksum(frame.checksum.load(Relaxed)), write);
            frame.token.load(Relaxed)
        });
        DEPTH.store(DEPTH.load(Relaxed) - 1, Release);
        if let Some(token) = token {
            // SAFETY: defmt pairs each `release` with the latest `acquire`, whose token this is.
            unsafe { platform().unlock(token) };
        }
    }
}
