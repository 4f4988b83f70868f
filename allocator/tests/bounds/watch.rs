//! Counts the pages that a thread reads or writes, by protecting them and catching each fault.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr};

thread_local! {
    static WATCHED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static TOUCHED: Cell<usize> = const { Cell::new(0) };
}

/// The host's page size, and the handler that there was before.
static HOST: OnceLock<(usize, libc::sigaction)> = OnceLock::new();

fn host() -> &'static (usize, libc::sigaction) {
    HOST.get_or_init(|| {
        // SAFETY: zeros are a valid `sigaction`.
        let [mut ours, mut theirs]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // SAFETY: the handler has the form that the flags say.
        let result = unsafe { libc::sigaction(libc::SIGSEGV, &ours, &mut theirs) };
        assert_eq!(result, 0);
        // SAFETY: the call only reads a setting.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        (page_size as usize, theirs)
    })
}

extern "C" fn on_fault(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a fault's record.
    let addr = unsafe { (*info).si_addr() }.addr();
    let (start, end) = WATCHED.get();
    if (start..end).contains(&addr) {
        TOUCHED.set(TOUCHED.get() + 1);
        protect(addr..addr + 1, libc::PROT_READ | libc::PROT_WRITE);
    } else {
        // SAFETY: that was the handler before. The fault is a true one, and recurs for it.
        unsafe { libc::sigaction(libc::SIGSEGV, &host().1, ptr::null_mut()) };
    }
}

fn protect(bytes: Range<usize>, access: c_int) {
    let start = bytes.start - bytes.start % host().0;
    let first = ptr::without_provenance_mut(start);
    // SAFETY: the pages are a test's own, and the handler lifts the protection at any touch.
    let result = unsafe { libc::mprotect(first, bytes.end - start, access) };
    assert_eq!(result, 0);
}

/// A watch on part of a lazy region that only this thread uses. It ends when it is dropped.
pub(crate) struct Watch(Range<usize>);

impl Watch {
    pub(crate) fn new(bytes: Range<usize>) -> Self {
        let page_size = host().0;
        let bytes = bytes.start / page_size * page_size..bytes.end.next_multiple_of(page_size);
        WATCHED.set((bytes.start, bytes.end));
        TOUCHED.set(0);
        protect(bytes.clone(), libc::PROT_NONE);
        Self(bytes)
    }

    /// Ends the watch, and returns how many pages were touched.
    pub(crate) fn end(self) -> usize {
        drop(self);
        TOUCHED.get()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        protect(self.0.clone(), libc::PROT_READ | libc::PROT_WRITE);
        WATCHED.set((0, 0));
    }
}

/// How many pages of `bytes` are touched by `work`.
pub(crate) fn pages_touched(bytes: Range<usize>, work: impl FnOnce()) -> usize {
    let watch = Watch::new(bytes);
    work();
    watch.end()
}

/// This thread's page faults so far: one for each page of lazy memory that it was first to touch.
pub(crate) fn page_faults() -> usize {
    // SAFETY: zeros are a valid `rusage`.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: the pointer is to a whole one.
    let result = unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    assert_eq!(result, 0);
    usage.ru_minflt as usize
}
