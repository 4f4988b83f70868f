//! The host's page protection and lazy memory, where it has any.

use std::alloc::Layout;

/// Zeros that get memory only where they are touched, or null. They may be less aligned than asked.
#[cfg(all(unix, not(miri)))]
pub(crate) fn map(layout: Layout) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping disturbs nothing.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), layout.size(), access, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return std::ptr::null_mut();
    }
    // One touch must not count as 2 MiB. This fails only where there are no huge pages.
    #[cfg(target_os = "linux")]
    // SAFETY: the range is the new mapping.
    unsafe {
        libc::madvise(start, layout.size(), libc::MADV_NOHUGEPAGE)
    };
    start.cast()
}

/// # Safety
/// [`map`] must have given `start` for `layout`, and nothing may use the bytes again.
#[cfg(all(unix, not(miri)))]
pub(crate) unsafe fn unmap(start: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(start.cast(), layout.size()) };
}

#[cfg(not(all(unix, not(miri))))]
pub(crate) fn map(layout: Layout) -> *mut u8 {
    assert!(layout.size() > 0);
    // SAFETY: the layout is not empty.
    unsafe { std::alloc::alloc_zeroed(layout) }
}

#[cfg(not(all(unix, not(miri))))]
pub(crate) use std::alloc::dealloc as unmap;

/// Protects pages of `page_size`, or lifts the protection, unless the host's pages are larger.
#[cfg(all(unix, not(miri)))]
pub(crate) fn set_access(start: *mut u8, len: usize, page_size: usize, allowed: bool) {
    let access = if allowed {
        libc::PROT_READ | libc::PROT_WRITE
    } else {
        libc::PROT_NONE
    };
    // SAFETY: the call only reads a setting.
    if unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize <= page_size {
        // SAFETY: the pages belong to a test's region, which is made usable before it is freed.
        assert_eq!(unsafe { libc::mprotect(start.cast(), len, access) }, 0);
    }
}

#[cfg(not(all(unix, not(miri))))]
pub(crate) fn set_access(_: *mut u8, _: usize, _: usize, _: bool) {}
