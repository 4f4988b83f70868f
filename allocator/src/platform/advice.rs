//! How idle pages go back to the platform.

use crate::base::*;

/// The platform would not, or could not, do what it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

impl core::fmt::Display for Refused {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("the platform refused the advice")
    }
}

impl core::error::Error for Refused {}

/// What pages hold when they come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contents {
    /// Every byte is zero, so a zeroed request need not write to them.
    Zero,
    /// Anything at all.
    Unknown,
}

/// How a heap gives idle pages to its platform, and gets them back.
///
/// The heap calls this with its lock held. Each call names whole pages of one region, and a page
/// is never made volatile, or non-volatile, twice in a row.
///
/// # Words
/// A page is *idle* when it lies wholly inside free memory. An idle page is *clean* if it was never
/// used, and *dirty* if it was. To *purge* a dirty page is to make it *volatile*: the platform may
/// then take its memory at any time, and the heap does not touch it until it has asked for it back.
/// Other allocators say "decommitted". It has nothing to do with `read_volatile`.
///
/// Advice *governs* the memory whose pages it is able to take away and bring back, and each
/// implementation must say which memory that is. Advice that edits page tables, for example,
/// governs only what it has mapped. A heap with advice must be given no other memory.
///
/// # Safety
/// - Only volatile pages may lose their contents or their mapping. Once
///   [`make_non_volatile`](Self::make_non_volatile) succeeds, its pages can be read and written
///   again through the same pointers, and they are zero if it says so.
/// - After [`make_volatile`](Self::make_volatile) fails, all of its pages are as they were. After
///   `make_non_volatile` fails, all of its pages are still volatile.
/// - [`page_size`](Self::page_size) is a power of two that never changes.
/// - No method may unwind, or use the heap that called it.
pub unsafe trait PageAdvice {
    /// Bytes in a page. The heap works in at least 4 KiB.
    fn page_size(&self) -> usize;

    /// Lets the platform take the memory behind `pages`, now or later.
    ///
    /// # Safety
    /// `pages` must be whole pages that this advice governs, none of them volatile. Nothing may
    /// touch them until they are non-volatile again.
    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused>;

    /// Takes `pages` back for use.
    ///
    /// # Safety
    /// `pages` must be whole pages that this advice made volatile.
    unsafe fn make_non_volatile(&self, pages: NonNull<[u8]>) -> Result<Contents, Refused>;
}

// SAFETY: every call goes to an implementation that keeps the contract.
unsafe impl<T: PageAdvice + ?Sized> PageAdvice for &T {
    fn page_size(&self) -> usize {
        (**self).page_size()
    }

    unsafe fn make_volatile(&self, pages: NonNull<[u8]>) -> Result<(), Refused> {
        // SAFETY: the caller's promise.
        unsafe { (**self).make_volatile(pages) }
    }

    unsafe fn make_non_volatile(&self, pages: NonNull<[u8]>) -> Result<Contents, Refused> {
        // SAFETY: the caller's promise.
        unsafe { (**self).make_non_volatile(pages) }
    }
}

/// The default: the heap keeps all its pages, and spends no bytes or cycles on their state.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoAdvice;
