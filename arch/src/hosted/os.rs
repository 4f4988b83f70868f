//! The system calls. None of them allocates.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use runheap::Refused;

pub(super) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` only reads a constant, and every Unix has this one.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps `len` bytes of zeros, which get their memory when they are first touched.
pub(super) fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: without `MAP_FIXED` the system picks addresses that nothing uses.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, PRIVATE, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Gives a mapping `len` bytes, perhaps elsewhere, with its contents.
///
/// # Safety
/// `pages` must be all that [`map`] gave. Unless this fails, they must never be used again.
#[cfg(target_os = "linux")]
pub(super) unsafe fn remap(pages: NonNull<[u8]>, len: usize) -> Option<NonNull<[u8]>> {
    // SAFETY: the caller's promise, and the system picks addresses that nothing uses.
    let moved = unsafe { libc::mremap(start(pages), pages.len(), len, libc::MREMAP_MAYMOVE) };
    let moved = NonNull::new(moved.cast()).filter(|_| moved != libc::MAP_FAILED)?;
    Some(NonNull::slice_from_raw_parts(moved, len))
}

/// # Safety
/// `pages` must be whole pages of a private anonymous mapping, never to be used again.
pub(super) unsafe fn unmap(pages: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    unsafe {
        // It fails if it would split a mapping past the limit on their number. The addresses are
        // then lost, but the memory need not be.
        if libc::munmap(start(pages), pages.len()) != 0 {
            let _ = discard(pages, libc::PROT_NONE);
        }
    }
}

/// # Safety
/// `pages` must be whole mapped pages, and nothing may use them in a way that `access` forbids.
pub(super) unsafe fn protect(pages: NonNull<[u8]>, access: c_int) -> Result<(), Refused> {
    // SAFETY: the caller's promise.
    succeeded(unsafe { libc::mprotect(start(pages), pages.len(), access) } == 0)
}

/// Takes `pages` out of the resident size at once, and leaves zeros. `access` is what they allow.
///
/// # Safety
/// `pages` must be whole pages of a private anonymous mapping, whose contents nothing needs.
pub(super) unsafe fn discard(pages: NonNull<[u8]>, access: c_int) -> Result<(), Refused> {
    let (start, len, is_advised) = (start(pages), pages.len(), advice_zeroes()?);
    // SAFETY: the caller's promise. Both calls change the contents of these pages and no others.
    succeeded(unsafe {
        match is_advised {
            true => libc::madvise(start, len, libc::MADV_DONTNEED) == 0,
            false => libc::mmap(start, len, access, PRIVATE | libc::MAP_FIXED, -1, 0) == start,
        }
    })
}

/// Whether `MADV_DONTNEED` frees pages at once, and leaves zeros. Only Linux promises that, and an
/// emulator of it, such as qemu-user, may report success and do nothing. So it is tried, once.
pub(super) fn advice_zeroes() -> Result<bool, Refused> {
    /// The answer plus one, or zero. A lock here could be inherited held through a `fork`.
    static KNOWN: AtomicU8 =
        AtomicU8::new(!cfg!(any(target_os = "linux", target_os = "android")) as u8);

    if KNOWN.load(Relaxed) == 0 {
        let page = NonNull::slice_from_raw_parts(map(page_size()).ok_or(Refused)?, page_size());
        // SAFETY: the page is new, and is not used once it is unmapped.
        let zeroes = unsafe {
            page.cast::<u8>().write_volatile(1);
            let advised =
                succeeded(libc::madvise(start(page), page.len(), libc::MADV_DONTNEED) == 0);
            let zeroes = advised.map(|()| page.cast::<u8>().read_volatile() == 0);
            libc::munmap(start(page), page.len());
            zeroes
        };
        // Under `mlockall` the advice is refused, which is no answer.
        KNOWN.store(1 + u8::from(zeroes?), Relaxed);
    }
    Ok(KNOWN.load(Relaxed) == 2)
}

/// Has each running thread of the process execute a full fence. Only Linux can.
pub(super) fn barrier() -> Result<(), Refused> {
    #[cfg(target_os = "linux")]
    {
        let call = |command: c_int| {
            // SAFETY: neither command touches memory.
            succeeded(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0)
        };
        call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).or_else(|Refused| {
            call(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)?;
            call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
        })
    }
    #[cfg(not(target_os = "linux"))]
    Err(Refused)
}

/// Lets another thread run.
pub(super) fn give_way() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sched_yield() };
}

fn start(pages: NonNull<[u8]>) -> *mut c_void {
    pages.as_ptr().cast()
}

fn succeeded(ok: bool) -> Result<(), Refused> {
    ok.then_some(()).ok_or(Refused)
}
