//! Page advice for a Unix process.

use core::ptr::NonNull;

use runheap::{Contents, PageAdvice, Refused};

use super::os;

/// Advice that takes idle pages out of the process's resident size at once. They come back as
/// zeros when they are next touched, with no system call.
///
/// It [governs](PageAdvice#words) private anonymous mappings, such as those of
/// [`Mmap`](super::Mmap), and nothing else: not a `static`, and not shared memory. Linux gets
/// `madvise(MADV_DONTNEED)`. Other systems treat that as a hint, and so may an emulator of Linux,
/// which one trial finds out. There a fresh mapping replaces the pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Madvise;

// SAFETY: `discard` touches only the pages that it is given, leaves them mapped, and makes them
// zero, which they stay since nothing touches a volatile page.
unsafe impl PageAdvice for Madvise {
    fn page_size(&self) -> usize {
        os::page_size()
    }

    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused> {
        // SAFETY: the caller gives up the contents of pages that this advice governs.
        unsafe { os::discard(pages, os::READ_WRITE) }
    }

    unsafe fn make_non_volatile(&self, _: NonNull<[u8]>) -> Result<Contents, Refused> {
        Ok(Contents::Zero)
    }
}

/// Strict advice: as [`Madvise`], and any touch of a [volatile](PageAdvice#words) page, which is a
/// use after free, raises `SIGSEGV` (`SIGBUS` on macOS).
///
/// Each stretch of volatile pages is a mapping to the system, which limits their number
/// (`vm.max_map_count` on Linux). At that limit advice is refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mprotect;

// SAFETY: as for `Madvise`. Access is taken only from volatile pages, and given back before they
// are called non-volatile.
unsafe impl PageAdvice for Mprotect {
    fn page_size(&self) -> usize {
        os::page_size()
    }

    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused> {
        // SAFETY: the caller gives up pages that this advice governs, and will not touch them.
        unsafe {
            os::protect(pages, libc::PROT_NONE)
                .and_then(|()| os::discard(pages, libc::PROT_NONE))
                .inspect_err(|Refused| {
                    // The heap will take a refusal to mean that it can still use the pages.
                    if os::protect(pages, os::READ_WRITE).is_err() {
                        libc::abort();
                    }
                })
        }
    }

    unsafe fn make_non_volatile(&self, pages: NonNull<[u8]>) -> Result<Contents, Refused> {
        // SAFETY: the pages are mapped, and this forbids nothing.
        unsafe { os::protect(pages, os::READ_WRITE) }.map(|()| Contents::Zero)
    }
}
