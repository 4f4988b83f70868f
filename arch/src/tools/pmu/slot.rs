//! A value that an NMI handler can read while other code comes to replace it.
//!
//! # Invariants
//! - **Open**: while `OPEN` is set, the value is not written.
//! - **Counted**: a reader touches the value only if it saw `OPEN` as it counted itself in, and
//!   only until it counts itself out.

use core::cell::UnsafeCell;
use core::hint::spin_loop;
use core::mem;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const OPEN: usize = 1;
const WRITER: usize = 2;
const READER: usize = 4;

/// Readers never wait, not even for a writer that they have interrupted. Writers wait for them.
pub(crate) struct Slot<T> {
    state: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: by *Open* and *Counted*, CPUs either share the value or one has it alone, and may take it.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self::empty()
    }
}

impl<T> Slot<T> {
    pub(crate) const fn empty() -> Self {
        Self {
            state: AtomicUsize::new(0),
            value: UnsafeCell::new(None),
        }
    }

    /// Calls `reader` with the value, unless there is none or it is being replaced.
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&T) -> R) -> Option<R> {
        struct Counted<'a>(&'a AtomicUsize);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(READER, Release);
            }
        }

        let state = self.state.fetch_add(READER, Acquire);
        let _counted = Counted(&self.state);
        if state & OPEN == 0 {
            return None;
        }
        // SAFETY: this reader saw `OPEN`, and a writer waits until it has counted itself out.
        unsafe { &*self.value.get() }.as_ref().map(reader)
    }

    pub(crate) fn replace(&self, value: Option<T>) -> Option<T> {
        while self.state.fetch_or(WRITER, Acquire) & WRITER != 0 {
            spin_loop();
        }
        self.state.fetch_and(!OPEN, AcqRel);
        while self.state.load(Acquire) >= READER {
            spin_loop();
        }
        // SAFETY: `WRITER` keeps other writers out. Earlier readers have left, and by *Counted*
        // later ones leave the value alone.
        let old = mem::replace(unsafe { &mut *self.value.get() }, value);
        self.state.fetch_xor(WRITER | OPEN, Release);
        old
    }
}
