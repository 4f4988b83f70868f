//! A vector in memory that the caller has lent.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};

use crate::base::*;

/// # Invariants
/// - **Lent**: `start` is aligned, and good for `capacity` items that are this value's alone for
///   `'a`. The first `len` of them are initialised.
pub(super) struct Store<'a, T: Copy> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    memory: PhantomData<&'a mut [T]>,
}

// SAFETY: by *Lent* it is as a `&mut [T]`.
unsafe impl<T: Copy + Send> Send for Store<'_, T> {}
// SAFETY: the same.
unsafe impl<T: Copy + Sync> Sync for Store<'_, T> {}

impl<'a, T: Copy> Store<'a, T> {
    pub(super) const EMPTY: Self = Self {
        start: NonNull::dangling(),
        len: 0,
        capacity: 0,
        memory: PhantomData,
    };

    /// Takes room for `capacity` items from the start of `memory`.
    pub(super) fn cut(memory: &mut &'a mut [MaybeUninit<u8>], capacity: usize) -> Option<Self> {
        let padding = memory.as_ptr().addr().wrapping_neg() % align_of::<T>();
        let bytes = capacity.checked_mul(size_of::<T>())?.checked_add(padding)?;
        let room = &mut memory.split_off_mut(..bytes)?[padding..];
        Some(Self {
            start: NonNull::from(room).cast(),
            capacity,
            ..Self::EMPTY
        })
    }

    /// How many more items fit.
    pub(super) fn spare(&self) -> usize {
        self.capacity - self.len
    }

    /// Puts `count` copies of `item` in place of the items in `old`. The caller has seen that they fit.
    pub(super) fn splice(&mut self, old: Range<usize>, count: usize, item: T) {
        // SAFETY: by *Lent*.
        let all: &mut [MaybeUninit<T>] =
            unsafe { slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.capacity) };
        assert!(old.start <= old.end);
        all.copy_within(old.end..self.len, old.start + count);
        all[old.start..][..count].fill(MaybeUninit::new(item));
        // INVARIANT: the items before `old` stay, `count` follow, and then those that were after it.
        self.len = self.len - old.len() + count;
    }

    /// Appends `items`, if they fit.
    pub(super) fn extend(&mut self, items: &[T]) -> Option<()> {
        (items.len() <= self.spare()).then(|| {
            for &item in items {
                self.splice(self.len..self.len, 1, item);
            }
        })
    }

    /// An item, for one who has it alone while others have the store.
    #[inline]
    pub(super) fn pointer(&self, index: usize) -> Option<NonNull<T>> {
        // SAFETY: by *Lent* the item is within the memory.
        (index < self.len).then(|| unsafe { self.start.add(index) })
    }
}

impl<T: Copy> Deref for Store<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: by *Lent*.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Copy> DerefMut for Store<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: by *Lent*.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
