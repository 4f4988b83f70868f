//! C's `malloc` and its family, on the program's `#[global_allocator]`.
//!
//! `free` is not told a size, so a block's `Layout` is kept just below the bytes that C gets:
//!
//! ```text
//! │ unused │ Layout │ C's bytes …
//! └─ its alignment ─┘
//! ```
//!
//! None of these sets `errno`, which belongs to the C library.

extern crate alloc;

use alloc::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use core::ffi::{c_int, c_void};
use core::ptr;

/// At least the alignment of `max_align_t`.
const MIN_ALIGN: usize = if cfg!(target_arch = "arm") { 8 } else { 16 };
const _: () = assert!(MIN_ALIGN >= size_of::<Layout>());

// The numbers that newlib, picolibc and musl agree on.
const ENOMEM: c_int = 12;
const EINVAL: c_int = 22;

/// The layout of a block that gives C `size` bytes, if `align` is a power of two and one exists.
fn layout_for(size: usize, align: usize) -> Option<Layout> {
    let align = align.is_power_of_two().then_some(align.max(MIN_ALIGN))?;
    // With no bytes of its own, C's pointer would be that of the next block.
    Layout::from_size_align(size.max(1).checked_add(align)?, align).ok()
}

/// Makes C's pointer from the block that `get` returns for `layout`. Null if either is missing.
///
/// # Safety
/// `layout` must be from [`layout_for`], and `get` must return null or a block with that layout.
unsafe fn wrap(layout: Option<Layout>, get: impl FnOnce(Layout) -> *mut u8) -> *mut c_void {
    let Some(layout) = layout else {
        return ptr::null_mut();
    };
    let block = get(layout);
    if block.is_null() {
        return ptr::null_mut();
    }
    // SAFETY: the block is longer than its alignment, which is enough to hold and align a `Layout`.
    unsafe {
        block.expose_provenance();
        let bytes = block.add(layout.align());
        bytes.cast::<Layout>().sub(1).write(layout);
        bytes.cast()
    }
}

/// The block behind one of C's pointers.
///
/// # Safety
/// `bytes` must be from [`wrap`], and not freed.
unsafe fn unwrap(bytes: *mut c_void) -> (*mut u8, Layout) {
    // SAFETY: `wrap` exposed the block, wrote the layout there, and put `bytes` that far into it.
    unsafe {
        let bytes = crate::base::widened(ptr::NonNull::new_unchecked(bytes.cast())).as_ptr();
        let layout = bytes.cast::<Layout>().sub(1).read();
        (bytes.sub(layout.align()), layout)
    }
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut c_void {
    // SAFETY: the layout is from `layout_for`, so its size is not zero.
    unsafe { wrap(layout_for(size, align), |layout| alloc(layout)) }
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
    unsafe { wrap(layout, |layout| alloc_zeroed(layout)) }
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
    if !bytes.is_null() {
        // SAFETY: the caller's promise.
        unsafe {
            let (block, layout) = unwrap(bytes);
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
        let (block, old) = unwrap(bytes);
        wrap(layout_for(size, old.align()), |new| {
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
    if bytes.is_null() {
        return 0;
    }
    // SAFETY: the caller's promise.
    let (_, layout) = unsafe { unwrap(bytes) };
    layout.size() - layout.align()
}

/// Defines the forms that newlib's own functions call. Without them, `strdup` or `printf` would
/// link newlib's heap, whose blocks would then be given to this `free`.
macro_rules! reentrant {
    ($($name:ident => $plain:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        /// # Safety
        /// As for the plain form.
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some of the plain forms are safe")]
        unsafe extern "C" fn $name(_context: *mut c_void, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller's promise.
            unsafe { $plain($($argument),*) }
        }
    )*};
}

reentrant! {
    _malloc_r => malloc(size: usize) -> *mut c_void;
    _calloc_r => calloc(count: usize, size: usize) -> *mut c_void;
    _memalign_r => memalign(align: usize, size: usize) -> *mut c_void;
    _realloc_r => realloc(bytes: *mut c_void, size: usize) -> *mut c_void;
    _free_r => free(bytes: *mut c_void);
    _malloc_usable_size_r => malloc_usable_size(bytes: *mut c_void) -> usize;
}
