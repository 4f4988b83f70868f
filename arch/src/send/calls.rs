//! The line to the runner, as a recorder's sink.

use runheap::record::Sink;

/// Sends a [`Recorder`](runheap::record::Recorder)'s calls down the line to the runner, among the
/// kernel's text and logs. Each call waits until its bytes are written.
#[derive(Clone, Copy, Debug)]
pub struct ToRunner;

impl Sink for ToRunner {
    fn lock(&self, f: impl FnOnce()) {
        runheap_guest::with_line(f);
    }

    fn write(&self, frame: &[u8]) -> bool {
        runheap_guest::send_frame(frame);
        true
    }
}

/// As [`ToRunner`], with the call stack of each request, from [`backtrace`](crate::backtrace).
#[cfg(any(kernel_isa, cortex_m))]
#[derive(Clone, Copy, Debug)]
pub struct ToRunnerWithSites;

#[cfg(any(kernel_isa, cortex_m))]
impl Sink for ToRunnerWithSites {
    fn lock(&self, f: impl FnOnce()) {
        ToRunner.lock(f);
    }

    fn write(&self, frame: &[u8]) -> bool {
        ToRunner.write(frame)
    }

    /// It has a frame of its own, since the walk leaves out the function that it is in.
    #[inline(never)]
    fn callers(&self, frames: &mut [usize]) -> usize {
        let mut depth = 0;
        for (frame, call) in frames.iter_mut().zip(crate::backtrace()) {
            (*frame, depth) = (call, depth + 1);
        }
        depth
    }
}
