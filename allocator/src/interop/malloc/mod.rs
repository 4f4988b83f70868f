//! C's `malloc` and its family, on the program's `#[global_allocator]`.
//!
//! `free` is not told a size, so a block's layout is kept just below the bytes that C gets:
//!
//! ```text
//! │ unused │ size │ alignment │ C's bytes …
//! └────── its alignment ──────┘
//! ```
//!
//! This file needs no C library. `libc` has all that does, such as `errno`.

extern crate alloc;

#[cfg(any(feature = "newlib", feature = "picolibc"))]
mod libc;

/// What `libc` is told of, when there is none.
#[cfg(not(any(feature = "newlib", feature = "picolibc")))]
mod libc {
    pub(super) fn count(_taken: usize, _given: usize) {}
    pub(super) fn set_errno(_code: core::ffi::c_int) {}
    pub(super) unsafe fn copy_errno(_context: *mut core::ffi::c_void) {}
}

use alloc::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use crate::base::widened;
use crate::guard::{Guard, Hooks};

/// At least the alignment of `max_align_t`.
const MIN_ALIGN: usize = if cfg!(target_arch = "arm") { 8 } else { 16 };
const _: () = assert!(MIN_ALIGN >= size_of::<[usize; 2]>());

// The numbers that newlib, picolibc and musl agree on.
const ENOMEM: c_int = 12;
const EINVAL: c_int = 22;

/// The layout of a block that gives C `size` bytes, or the number of the error.
fn layout_for(size: usize, align: usize) -> Result<Layout, c_int> {
    let align = align
        .is_power_of_two()
        .then_some(align.max(MIN_ALIGN))
        .ok_or(EINVAL)?;
    // With no bytes of its own, C's pointer would be that of the next block.
    Layout::from_size_align(size.max(1).saturating_add(align), align).or(Err(ENOMEM))
}

/// Makes C's pointer from the block that `get` returns for `layout`, in place of one of so many
/// `old_bytes`. Null if either is missing.
///
/// # Safety
/// `layout` must be from [`layout_for`], and `get` must return null or a block with that layout.
unsafe fn wrap(
    layout: Result<Layout, c_int>,
    old_bytes: usize,
    get: impl FnOnce(Layout) -> *mut u8,
) -> *mut c_void {
    let block = layout.and_then(|layout| {
        let block = NonNull::new(Guard::with_lead(layout, || get(layout)));
        Ok((block.ok_or(ENOMEM)?, layout))
    });
    let Ok((block, layout)) = block.map_err(libc::set_errno) else {
        return ptr::null_mut();
    };
    libc::count(layout.size(), old_bytes);
    block.as_ptr().expose_provenance();
    // SAFETY: the block is longer than its alignment, which is enough to hold and align two words.
    unsafe {
        let bytes = block.add(layout.align());
        (bytes.cast::<[usize; 2]>().sub(1)).write(Guard::lead(bytes.addr().get(), layout));
        bytes.as_ptr().cast()
    }
}

/// The block behind one of C's pointers. `None` for null, or if the checks have reported it.
///
/// # Safety
/// `bytes` must be null, or from [`wrap`] and not freed.
unsafe fn unwrap(bytes: *mut c_void) -> Option<(*mut u8, Layout)> {
    let bytes = widened(NonNull::new(bytes)?.cast());
    // SAFETY: `wrap` exposed the block, wrote the layout there, and put `bytes` that far into it.
    unsafe {
        let layout = Guard::read_lead(bytes)?;
        Some((bytes.as_ptr().wrapping_sub(layout.align()), layout))
    }
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    // SAFETY: the layout is from `layout_for`, so its size is not zero.
    unsafe { wrap(layout_for(size, align), 0, |layout| alloc(layout)) }
}

#[unsafe(no_mangle)]
extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
    aligned_alloc(align, size)
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    aligned_alloc(MIN_ALIGN, size)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    let layout = layout_for(count.saturating_mul(size), MIN_ALIGN);
    // SAFETY: the layout is from `layout_for`, so its size is not zero.
    unsafe { wrap(layout, 0, |layout| alloc_zeroed(layout)) }
}

/// # Safety
/// `out` must be valid to write.
#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<*mut c_void>() {
        return EINVAL;
    }
    let bytes = aligned_alloc(align, size);
    if bytes.is_null() {
        return ENOMEM;
    }
    // SAFETY: the caller's promise.
    unsafe { out.write(bytes) };
    0
}

/// # Safety
/// `bytes` must be null, or from this family and not freed.
#[unsafe(no_mangle)]
unsafe extern "C" fn free(bytes: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some((block, layout)) = unwrap(bytes) {
            libc::count(0, layout.size());
            dealloc(block, layout);
        }
    }
}

/// A size of zero leaves a block, so null always means that the old one is still the caller's.
///
/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(bytes: *mut c_void, size: usize) -> *mut c_void {
    if bytes.is_null() {
        return malloc(size);
    }
    // SAFETY: the caller's promise. The new layout is from `layout_for`, with the old alignment.
    unsafe {
        let Some((block, old)) = unwrap(bytes) else {
            return ptr::null_mut();
        };
        wrap(layout_for(size, old.align()), old.size(), |new| {
            alloc::alloc::realloc(block, old, new.size())
        })
    }
}

/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(bytes: *mut c_void, count: usize, size: usize) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe { realloc(bytes, count.saturating_mul(size)) }
}

/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(bytes: *mut c_void) -> usize {
    // SAFETY: the caller's promise.
    unsafe { unwrap(bytes) }.map_or(0, |(_, layout)| layout.size() - layout.align())
}

/// Defines the forms that newlib's own functions call. Without them, `strdup` or `printf` would
/// link newlib's heap, whose blocks would then be given to this `free`.
macro_rules! reentrant {
    ($($name:ident => $plain:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As for the plain form, and `context` must be null or one of newlib's.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(context: *mut c_void, $($argument: $type),*) -> *mut c_void {
            // SAFETY: the caller's promise.
            unsafe {
                let bytes = $plain($($argument),*);
                if bytes.is_null() {
                    $crate::interop::malloc::libc::copy_errno(context);
                }
                bytes
            }
        }
    )*};
}

#[cfg(any(feature = "newlib", feature = "picolibc"))]
use reentrant;

reentrant! {
    _malloc_r => malloc(size: usize);
    _calloc_r => calloc(count: usize, size: usize);
    _memalign_r => memalign(align: usize, size: usize);
    _realloc_r => realloc(bytes: *mut c_void, size: usize);
}

/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn _free_r(_context: *mut c_void, bytes: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { free(bytes) }
}

/// # Safety
/// As for [`free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn _malloc_usable_size_r(_context: *mut c_void, bytes: *mut c_void) -> usize {
    // SAFETY: the caller's promise.
    unsafe { malloc_usable_size(bytes) }
}
