//! Sends each call of an allocator to the host, which finds leaks, draws the heap and sizes it.
//!
//! ```text
//! alloc, dealloc, realloc ─▶ Recorder ─▶ any GlobalAlloc
//!                               │ a few bytes a call
//!                               ▼
//!                             Sink ─▶ a serial line, RTT or a Buffer ─▶ `runheap boot` or `listen`
//! ```
//!
//! ```
//! use core::alloc::{GlobalAlloc, Layout};
//! use std::sync::Mutex;
//! use runheap::LockedHeap;
//! use runheap::record::{Recorder, Sink};
//!
//! struct Uart;
//! static LOCK: Mutex<()> = Mutex::new(());
//! static SENT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
//!
//! impl Sink for Uart {
//!     fn lock(&self, f: impl FnOnce()) {
//!         let _held = LOCK.lock();
//!         f();
//!     }
//!     fn write(&self, frame: &[u8]) -> bool {
//!         SENT.lock().unwrap().extend(frame);
//!         true
//!     }
//! }
//!
//! static HEAP: Recorder<LockedHeap, Uart> = Recorder::new(LockedHeap::empty(), Uart);
//! HEAP.lock().init_from_slice(Box::leak(Box::new_uninit_slice(4096)));
//!
//! HEAP.mark("start");
//! // SAFETY: the size is not zero.
//! unsafe { HEAP.alloc(Layout::new::<[u8; 100]>()) };
//! assert!(HEAP.lost() == 0 && SENT.lock().unwrap().len() < 64);
//! ```
//!
//! It needs no compare-and-swap. `docs/recording.md` has the commands and the costs.

#[cfg(feature = "critical-section")]
mod buffer;
#[cfg(all(feature = "replay", target_has_atomic = "8"))]
#[doc(hidden)]
pub mod replay;
mod stream;
#[doc(hidden)]
pub mod wire;

use core::ops::Deref;

#[cfg(feature = "critical-section")]
pub use self::buffer::Buffer;
use self::stream::Stream;
use self::wire::{Note, Op};
use crate::base::*;
use crate::layers::wrappers::{Owns, stands_for};

/// Where a [`Recorder`]'s bytes go. A panic in a method aborts the program.
///
/// With the feature `critical-section`, a `fn(&[u8]) -> bool` is one, and so is a `Buffer`.
/// `runheap_arch::ToRunner` is the line to the runner.
pub trait Sink {
    /// Runs `f`, which writes, while no other CPU or task is within this method.
    ///
    /// The heap is never called from here. A handler that interrupts `f`, and allocates, must get
    /// through without waiting: its event is counted as lost. Masking interrupts does all that.
    fn lock(&self, f: impl FnOnce());

    /// Takes all of `frame` unchanged and returns true, or takes none of it. The frame is then
    /// counted as lost. It has at most 84 bytes, or 44 on a 32-bit target.
    ///
    /// Text, and the runner's other frames, may go between two frames.
    fn write(&self, frame: &[u8]) -> bool;

    /// Writes an address within each call that led here, innermost first, and returns how many.
    /// By default there are none, and the host can't say which line asked for a block.
    #[inline(always)]
    fn callers(&self, frames: &mut [usize]) -> usize {
        let _ = frames;
        0
    }
}

#[cfg(feature = "critical-section")]
impl Sink for fn(&[u8]) -> bool {
    #[inline]
    fn lock(&self, f: impl FnOnce()) {
        critical_section::with(|_| f());
    }

    #[inline]
    fn write(&self, frame: &[u8]) -> bool {
        self(frame)
    }
}

/// A heap whose every call goes to a [`Sink`] too: a `#[global_allocator]`.
///
/// It dereferences to the heap, for `init`, `stats` and the rest. What is allocated or freed that way
/// is not recorded. A line has room for one recorder.
///
/// A free is sent before it happens and an allocation after, with no lock held across the heap's call.
/// So calls that overlap in time, on two CPUs or in a handler, may be recorded in the other order.
#[derive(Debug)]
pub struct Recorder<H, S = fn(&[u8]) -> bool> {
    heap: H,
    stream: Stream<S>,
}

impl<H, S: Sink> Recorder<H, S> {
    /// Records the calls of `heap`, from the first.
    pub const fn new(heap: H, sink: S) -> Self {
        let stream = Stream::new(sink);
        Self { heap, stream }
    }

    /// The heap underneath.
    pub const fn heap(&self) -> &H {
        &self.heap
    }

    /// The sink.
    pub const fn sink(&self) -> &S {
        &self.stream.sink
    }

    /// Names this moment, so that the host can say what grew from one mark to the next. A name is cut
    /// to 64 bytes.
    pub fn mark(&self, name: &str) {
        let mut words = [0; wire::MAX_EXTRA];
        let pieces = name.as_bytes().chunks(4);
        let count = pieces.len().min(words.len());
        for (word, piece) in words.iter_mut().zip(pieces) {
            *word = (piece.iter().rev()).fold(0, |word, &byte| word << 8 | usize::from(byte));
        }
        self.stream.note(Note::Mark, [0; 2], &words[..count]);
    }

    /// Says where the heap's memory is. The host's map then shows the part that was never used, and
    /// its sizes are for a region that starts at this address.
    pub fn region(&self, start: usize, len: usize) {
        self.stream.note(Note::Region, [start, len], &[]);
    }

    /// Tells the host how many events there have been. It otherwise hears of a loss only with the next
    /// event that gets through, so call this at the end if the sink can refuse.
    pub fn flush(&self) {
        self.stream.flush();
    }

    /// How many events were not sent: the sink refused them, or they interrupted the recorder.
    pub fn lost(&self) -> usize {
        self.stream.lost()
    }

    /// Sends what came of a request. `old` is the block that it was to resize, or null.
    #[inline(always)]
    fn answered(&self, op: Op, block: *mut u8, old: *mut u8, size: usize, align: usize) -> *mut u8 {
        let mut frames = [0; wire::MAX_EXTRA];
        let depth = stream::callers(self.sink(), &mut frames);
        let frames = frames.get(..depth).unwrap_or(&frames);
        (self.stream).call(op, block.addr(), old.addr(), size, align, frames);
        block
    }
}

// SAFETY: every call goes to the heap unchanged. The sink is called only where a panic aborts.
unsafe impl<H: GlobalAlloc, S: Sink> GlobalAlloc for Recorder<H, S> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let (block, none) = (unsafe { self.heap.alloc(layout) }, ptr::null_mut());
        self.answered(Op::Alloc, block, none, layout.size(), layout.align())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let (block, none) = (unsafe { self.heap.alloc_zeroed(layout) }, ptr::null_mut());
        self.answered(Op::Zeroed, block, none, layout.size(), layout.align())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.stream.call(Op::Free, block.addr(), 0, 0, 1, &[]);
        // SAFETY: the caller's promise.
        unsafe { self.heap.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { self.heap.realloc(old, layout, size) };
        self.answered(Op::Resize, block, old, size, layout.align())
    }
}

impl<H, S> Deref for Recorder<H, S> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.heap
    }
}

inspect!([H: Inspect, S] Recorder<H, S>, Deref::deref);
stands_for!([S] Recorder<H, S>, heap);
