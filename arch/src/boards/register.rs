//! Memory-mapped devices.

use core::marker::PhantomData;
use core::ptr;

/// A device's register.
///
/// # Invariants
/// Its address is that of a register of the board, and no value in it makes the device use RAM.
#[derive(Clone, Copy)]
pub(crate) struct Register<T>(usize, PhantomData<T>);

impl<T> Register<T> {
    /// # Safety
    /// The type's invariant must hold.
    pub(crate) const unsafe fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub(crate) fn read(self) -> T {
        // SAFETY: the type's invariant.
        unsafe { ptr::with_exposed_provenance::<T>(self.0).read_volatile() }
    }

    pub(crate) fn write(self, value: T) {
        // SAFETY: the type's invariant.
        unsafe { ptr::with_exposed_provenance_mut::<T>(self.0).write_volatile(value) }
    }
}
