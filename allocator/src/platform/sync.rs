//! All that CPUs share goes through these types, so that loom can stand in for them.

#[cfg(all(test, loom))]
pub(crate) use self::modelled::*;
#[cfg(not(all(test, loom)))]
pub(crate) use self::real::*;

pub(crate) struct UnsafeCell<T> {
    value: core::cell::UnsafeCell<T>,
    #[cfg(all(test, loom))]
    accesses: Lazy<(), loom::cell::UnsafeCell<()>>,
}

impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            value: core::cell::UnsafeCell::new(value),
            #[cfg(all(test, loom))]
            accesses: Lazy::new(()),
        }
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, f: impl FnOnce(*mut T) -> R) -> R {
        #[cfg(all(test, loom))]
        let _writing = self.accesses.get_mut();
        f(self.value.get())
    }
}

#[cfg(not(all(test, loom)))]
mod real {
    pub(crate) use core::hint::spin_loop;
    pub(crate) use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
}

#[cfg(all(test, loom))]
mod modelled {
    use core::ops::Deref;
    use std::sync::OnceLock;

    pub(crate) use loom::hint::spin_loop;
    use loom::sync::atomic;

    pub(crate) type AtomicBool = Lazy<bool, atomic::AtomicBool>;
    pub(crate) type AtomicUsize = Lazy<usize, atomic::AtomicUsize>;
    pub(crate) type AtomicPtr<T> = Lazy<*mut T, atomic::AtomicPtr<T>>;

    /// One of loom's types, made on first use, since its constructors are not `const`. loom takes
    /// that for a write, so a test must use each one before it spawns threads.
    pub(crate) struct Lazy<V, L>(V, OnceLock<L>);

    // SAFETY: the first value is only ever copied, and loom's type is what is shared.
    unsafe impl<V, L: Send> Send for Lazy<V, L> {}
    // SAFETY: likewise.
    unsafe impl<V, L: Send + Sync> Sync for Lazy<V, L> {}

    impl<V, L> Lazy<V, L> {
        pub(crate) const fn new(first: V) -> Self {
            Self(first, OnceLock::new())
        }
    }

    impl AtomicBool {
        /// loom does not order a plain store after a swap that it raced with, so a waiter could read
        /// its own `true` for ever. A swap with the same ordering promises nothing more here.
        pub(crate) fn store(&self, value: bool, order: atomic::Ordering) {
            self.swap(value, order);
        }
    }

    impl<V: Copy, L: From<V>> Deref for Lazy<V, L> {
        type Target = L;

        fn deref(&self) -> &L {
            self.1.get_or_init(|| L::from(self.0))
        }
    }
}
