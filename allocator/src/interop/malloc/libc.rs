//! What newlib and picolibc expect of their heap, beyond blocks.
//!
//! Every symbol of their own heaps is defined here, since a use of any one would link all of that heap.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};

use critical_section::Mutex;

use super::{free, memalign, reentrant};
use crate::base::PAGE;

/// The bytes that C has now, with its headers, and the most that it has had.
static USE: Mutex<Cell<(usize, usize)>> = Mutex::new(Cell::new((0, 0)));

pub(super) fn count(taken: usize, given: usize) {
    critical_section::with(|section| {
        let (now, most) = USE.borrow(section).get();
        let now = now.saturating_sub(given).saturating_add(taken);
        USE.borrow(section).set((now, most.max(now)));
    });
}

#[cfg(feature = "newlib")]
mod system {
    use core::ffi::{c_char, c_int, c_void};

    /// The start of `struct _reent`, which newlib-nano's shares.
    #[repr(C)]
    struct Context {
        errno: c_int,
        streams: [*mut c_void; 3],
    }

    unsafe extern "C" {
        safe fn __errno() -> *mut c_int;
        #[link_name = "fiprintf"]
        pub(super) fn print(stream: *mut c_void, format: *const c_char, ...) -> c_int;
    }

    pub(super) fn errno() -> Option<*mut c_int> {
        Some(__errno())
    }

    pub(super) fn stderr() -> *mut c_void {
        // SAFETY: `errno` is the first field of this thread's context.
        unsafe { (*__errno().cast::<Context>()).streams[2] }
    }
}

#[cfg(not(feature = "newlib"))]
mod system {
    use core::ffi::{c_char, c_int, c_void};

    unsafe extern "C" {
        #[link_name = "stderr"]
        safe static STDERR: *mut c_void;
        #[link_name = "fprintf"]
        pub(super) fn print(stream: *mut c_void, format: *const c_char, ...) -> c_int;
    }

    /// picolibc's is a thread-local, which stable Rust can name only in assembly.
    pub(super) fn errno() -> Option<*mut c_int> {
        #[allow(
            unused_mut,
            unused_assignments,
            reason = "only some architectures set it"
        )]
        let mut errno = core::ptr::null_mut::<c_int>();
        #[cfg(target_arch = "arm")]
        // SAFETY: it adds the thread pointer to the variable's offset from that.
        unsafe {
            unsafe extern "C" {
                safe fn __aeabi_read_tp() -> *mut c_int;
            }
            let offset: usize;
            core::arch::asm!("ldr {}, 2f", "b 3f", ".p2align 2", "2: .word errno(tpoff)", "3:", out(reg) offset);
            errno = __aeabi_read_tp().wrapping_byte_add(offset);
        }
        #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
        // SAFETY: likewise.
        unsafe {
            core::arch::asm!(
                "lui {0}, %tprel_hi(errno)",
                "add {0}, {0}, tp, %tprel_add(errno)",
                "addi {0}, {0}, %tprel_lo(errno)",
                out(reg) errno,
            );
        }
        (!errno.is_null()).then_some(errno)
    }

    pub(super) fn stderr() -> *mut c_void {
        STDERR
    }
}

pub(super) fn set_errno(code: c_int) {
    // SAFETY: it is this thread's `errno`.
    system::errno().inspect(|errno| unsafe { errno.write(code) });
}

/// # Safety
/// `context` must be null, or one of newlib's, which begins with its `errno`.
pub(super) unsafe fn copy_errno(context: *mut c_void) {
    if let Some(errno) = system::errno().filter(|_| cfg!(feature = "newlib") && !context.is_null())
    {
        // SAFETY: the caller's promise, and the other is this thread's.
        unsafe { *context.cast::<c_int>() = *errno };
    }
}

/// `struct mallinfo`. As in the library's own heap, the arena is what C has needed so far, and not all
/// that it could have.
#[repr(C)]
#[derive(Default)]
struct Info {
    arena: usize,
    /// `ordblks`, `smblks`, `hblks` and `hblkhd`.
    unknown: [usize; 4],
    usmblks: usize,
    fsmblks: usize,
    uordblks: usize,
    fordblks: usize,
    keepcost: usize,
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo() -> Info {
    let (now, most) = critical_section::with(|section| USE.borrow(section).get());
    Info {
        arena: most,
        usmblks: most,
        uordblks: now,
        fordblks: most - now,
        ..Info::default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    let (info, format) = (
        mallinfo(),
        c"max system bytes = %10lu\nin use bytes     = %10lu\n",
    );
    // SAFETY: the stream is the library's own, and a `long` is a word.
    unsafe { system::print(system::stderr(), format.as_ptr(), info.arena, info.uordblks) };
}

/// # Safety
/// `title` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn mstats(title: *const c_char) {
    // SAFETY: the caller's promise, and the stream is the library's own.
    unsafe { system::print(system::stderr(), c"%s\n".as_ptr(), title) };
    malloc_stats();
}

/// Freed blocks are the heap's at once, so there is never any memory to give back.
#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    0
}

/// There are no settings, so each is refused.
#[unsafe(no_mangle)]
extern "C" fn mallopt(_setting: c_int, _value: c_int) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut c_void {
    memalign(PAGE, size)
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut c_void {
    valloc(size.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX))
}

/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn cfree(bytes: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { free(bytes) }
}

reentrant! {
    _valloc_r => valloc(size: usize);
    _pvalloc_r => pvalloc(size: usize);
}

#[unsafe(no_mangle)]
extern "C" fn _mallinfo_r(_context: *mut c_void) -> Info {
    mallinfo()
}

#[unsafe(no_mangle)]
extern "C" fn _malloc_stats_r(_context: *mut c_void) {
    malloc_stats();
}

#[unsafe(no_mangle)]
extern "C" fn _malloc_trim_r(_context: *mut c_void, pad: usize) -> c_int {
    malloc_trim(pad)
}

#[unsafe(no_mangle)]
extern "C" fn _mallopt_r(_context: *mut c_void, setting: c_int, value: c_int) -> c_int {
    mallopt(setting, value)
}

/// # Safety
/// As for [`mstats`].
#[unsafe(no_mangle)]
unsafe extern "C" fn _mstats_r(_context: *mut c_void, title: *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { mstats(title) }
}

/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn _cfree_r(_context: *mut c_void, bytes: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { free(bytes) }
}
