//! Page advice: idle pages go back to the platform, and return just before they are used.
//!
//! ```text
//!            allocate                free                 purge
//!   clean ------------> in use <---------------> dirty ----------> volatile
//!                          ^       allocate                           |
//!                          +------------------------------------------+
//!                                allocate: made non-volatile first
//! ```
//!
//! State belongs to pages, not to runs. Free neighbours merge whatever their state, and advice
//! covers the *idle* pages of a free run: the whole pages between its head and its foot.
//!
//! # Invariants
//! - **Idle**: only idle pages are dirty or volatile, and none is both.
//! - **Counted**: the ledger's totals are those of the page maps.

mod ledger;
mod pager;
mod policy;

use core::ptr::NonNull;

pub(crate) use self::ledger::{Ledger, Tally, idle_pages};
pub(crate) use self::pager::Pager;
pub use self::policy::PurgePolicy;
pub(crate) use self::sealed::Sealed;
use crate::chunk::Chunks;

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

/// [`NoAdvice`], or any [`PageAdvice`]: the bound for code that is generic over heaps.
pub trait Advice: sealed::Sealed {}

impl Advice for NoAdvice {}
impl<T: PageAdvice> Advice for T {}

#[allow(private_interfaces, reason = "users cannot name this trait")]
mod sealed {
    use super::{Chunks, Ledger, NoAdvice, PageAdvice, Pager};

    /// Gives a heap a [`Ledger`] only if it takes advice.
    pub trait Sealed {
        const IS_TAKEN: bool;
        type Ledger: Send;
        const NEW_LEDGER: Self::Ledger;
        fn ledger(ledger: &Self::Ledger) -> Option<&Ledger>;
        fn pager<'a>(
            &'a self,
            ledger: &'a mut Self::Ledger,
            chunks: &'a Chunks,
        ) -> Option<Pager<'a>>;
    }

    pub struct Opaque(Ledger);

    impl Sealed for NoAdvice {
        const IS_TAKEN: bool = false;
        type Ledger = ();
        const NEW_LEDGER: () = ();

        #[inline]
        fn ledger((): &()) -> Option<&Ledger> {
            None
        }

        #[inline]
        fn pager<'a>(&'a self, (): &'a mut (), _: &'a Chunks) -> Option<Pager<'a>> {
            None
        }
    }

    impl<T: PageAdvice> Sealed for T {
        const IS_TAKEN: bool = true;
        type Ledger = Opaque;
        const NEW_LEDGER: Opaque = Opaque(Ledger::NEW);

        #[inline]
        fn ledger(ledger: &Opaque) -> Option<&Ledger> {
            Some(&ledger.0)
        }

        #[inline]
        fn pager<'a>(&'a self, ledger: &'a mut Opaque, chunks: &'a Chunks) -> Option<Pager<'a>> {
            Some(Pager {
                platform: self,
                ledger: &mut ledger.0,
                chunks,
            })
        }
    }
}
