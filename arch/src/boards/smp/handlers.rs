//! Lists of handlers that can be read anywhere, with no lock.

use core::marker::PhantomData;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{error, fmt, mem, ptr};

/// Up to `N` functions. Each entry is null or a `fn(&A) -> R`.
pub(crate) struct Handlers<A, R, const N: usize>([AtomicPtr<()>; N], PhantomData<fn(&A) -> R>);

impl<A, R, const N: usize> Handlers<A, R, N> {
    pub(crate) const fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; N], PhantomData)
    }

    pub(crate) fn add(&'static self, handler: fn(&A) -> R) -> Result<Registration, HandlerError> {
        let claim = |entry: &&AtomicPtr<()>| {
            let claimed =
                entry.compare_exchange(ptr::null_mut(), handler as *mut (), Release, Relaxed);
            claimed.is_ok()
        };
        let entry = self.0.iter().find(claim);
        entry.map(Registration).ok_or(HandlerError::Full)
    }

    /// Calls each handler as the iterator reaches it.
    pub(crate) fn call(&self, argument: &A) -> impl Iterator<Item = R> {
        self.0.iter().filter_map(move |entry| {
            // SAFETY: only `add` stores anything but null, and it stores a function of this type.
            let handler: Option<fn(&A) -> R> = unsafe { mem::transmute(entry.load(Acquire)) };
            Some(handler?(argument))
        })
    }
}

/// A handler's place. Dropping it removes the handler, though a call on another CPU may still be
/// under way.
#[derive(Debug)]
#[must_use = "dropping this removes the handler; call `keep` to leave it in place"]
pub struct Registration(&'static AtomicPtr<()>);

impl Registration {
    /// Leaves the handler in place for good.
    pub fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.store(ptr::null_mut(), Release);
    }
}

/// Why a handler was not added, or an interrupt not sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum HandlerError {
    /// A vector has room for one handler, and any other event for eight.
    Full,
    /// The vector is outside the PC's `FREE_VECTORS`.
    ReservedVector,
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "there is no room for another handler",
            Self::ReservedVector => "the vector is reserved",
        })
    }
}

impl error::Error for HandlerError {}
