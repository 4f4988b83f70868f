//! The running code, as tags see it, in a kernel of which nothing else is known.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use runheap::tags::Context;

use crate::backtrace;

static SCOPE: AtomicUsize = AtomicUsize::new(0);

/// The [`Context`] of any kernel or firmware that runs on one CPU: `Tags<OneCpu, _>`.
///
/// Call stacks come from [`backtrace`]. Blocks are counted atomically, so any handler may allocate.
/// Its blocks belong to the scope that it interrupted, unless it calls
/// [`Tags::switch`](runheap::tags::Tags::switch).
///
/// On several CPUs, the counts and the call stacks are still right. But the CPUs share one scope, so
/// owners are not.
#[derive(Clone, Copy, Debug)]
pub struct OneCpu;

// SAFETY: no method panics.
unsafe impl Context for OneCpu {
    #[inline]
    fn scope_word() -> usize {
        SCOPE.load(Relaxed)
    }

    #[inline]
    fn set_scope_word(word: usize) {
        SCOPE.store(word, Relaxed);
    }

    #[inline(always)]
    fn callers(frames: &mut [usize]) {
        for (frame, call) in frames.iter_mut().zip(backtrace()) {
            *frame = call;
        }
    }
}
