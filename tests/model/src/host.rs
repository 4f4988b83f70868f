//! The host's page protection, where it has any.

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
