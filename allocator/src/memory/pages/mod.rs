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

pub(crate) use self::ledger::{Ledger, Tally, idle_pages};
pub(crate) use self::pager::Pager;
pub use self::policy::PurgePolicy;
pub(crate) use self::sealed::Sealed;
use super::chunk::Chunks;
use crate::platform::{NoAdvice, PageAdvice};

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

        fn ledger(_: &Self::Ledger) -> Option<&Ledger> {
            None
        }

        fn pager<'a>(&'a self, _: &'a mut Self::Ledger, _: &'a Chunks) -> Option<Pager<'a>> {
            None
        }
    }

    pub struct Opaque(Ledger);

    impl Sealed for NoAdvice {
        const IS_TAKEN: bool = false;
        type Ledger = ();
        const NEW_LEDGER: () = ();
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
