//! Typed things in a pool.
#![allow(
    clippy::mut_from_ref,
    reason = "each call borrows bytes that no other has"
)]

use core::panic::Location;
use core::str;

use super::{Pool, Trace};
use crate::base::*;

impl<H: GlobalAlloc + ?Sized, T: Trace> Pool<'_, H, T> {
    /// Moves `value` into the pool. It will not be dropped.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate).
    #[inline]
    #[track_caller]
    pub fn alloc<V>(&self, value: V) -> Result<&mut V, AllocError> {
        let mut place = self.allocate(Layout::new::<V>())?.cast();
        // SAFETY: the bytes are new, fit for a `V`, and last as long as the pool is borrowed.
        unsafe {
            place.write(value);
            Ok(place.as_mut())
        }
    }

    /// Copies a slice.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate).
    #[inline]
    #[track_caller]
    pub fn alloc_slice<V: Copy>(&self, values: &[V]) -> Result<&mut [V], AllocError> {
        let start = self.allocate(Layout::for_value(values))?;
        let start = start.cast::<V>().as_ptr();
        // SAFETY: the bytes are new, fit for the slice, and last as long as the pool is borrowed.
        unsafe {
            copy_bytes(values.as_ptr().cast(), start.cast(), size_of_val(values));
            Ok(slice::from_raw_parts_mut(start, values.len()))
        }
    }

    /// Makes a slice of `len` values, each from its index. `make` may use the pool.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate), or if no slice can be that long.
    #[inline]
    #[track_caller]
    pub fn alloc_slice_with<V>(
        &self,
        len: usize,
        mut make: impl FnMut(usize) -> V,
    ) -> Result<&mut [V], AllocError> {
        let layout = Layout::array::<V>(len).map_err(|_| AllocError::NoRoom)?;
        let start = self.allocate(layout)?.cast::<V>();
        // SAFETY: the bytes are new, fit for the slice, and last as long as the pool is borrowed.
        // If `make` panics, they are never seen.
        unsafe {
            (0..len).for_each(|index| start.add(index).write(make(index)));
            Ok(slice::from_raw_parts_mut(start.as_ptr(), len))
        }
    }

    /// Copies a string.
    ///
    /// # Errors
    /// As for [`allocate`](Self::allocate).
    #[inline]
    #[track_caller]
    pub fn alloc_str(&self, text: &str) -> Result<&mut str, AllocError> {
        let bytes = self.alloc_slice(text.as_bytes())?;
        // SAFETY: they are a copy of a string.
        Ok(unsafe { str::from_utf8_unchecked_mut(bytes) })
    }

    /// Formats into the pool, as `format!` does: pass `format_args!(…)`. The arguments are
    /// formatted once, and may use the pool as they are.
    ///
    /// # Errors
    /// If there is no room, or an argument's formatting fails.
    #[track_caller]
    pub fn alloc_fmt(&self, arguments: fmt::Arguments<'_>) -> Result<&mut str, fmt::Error> {
        let mut text = Text {
            pool: self,
            site: Location::caller(),
            start: self.cursor.get(),
            len: 0,
            capacity: 0,
        };
        let result = fmt::write(&mut text, arguments);
        let kept = result.map_or(0, |()| text.len);
        // SAFETY: the bytes are the text's alone, and the first `len` are whole strings.
        unsafe {
            self.resize_latest(text.start, text.capacity, kept);
            let bytes = slice::from_raw_parts_mut(text.start.as_ptr(), kept);
            result.map(|()| str::from_utf8_unchecked_mut(bytes))
        }
    }
}

/// A string that is being written: `capacity` bytes of the pool, of which `len` are text.
struct Text<'pool, 'heap, H: GlobalAlloc + ?Sized, T> {
    pool: &'pool Pool<'heap, H, T>,
    site: &'static Location<'static>,
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
}

impl<H: GlobalAlloc + ?Sized, T: Trace> fmt::Write for Text<'_, '_, H, T> {
    #[inline]
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let len = self.len + piece.len();
        if len > self.capacity {
            let layout = |size| Layout::from_size_align(size, 1).map_err(|_| fmt::Error);
            let (exact, start) = (layout(len)?, self.start.addr().get());
            let is_latest =
                start + super::rounded(self.capacity) == self.pool.cursor.get().addr().get();
            // Text that has to move gets room to spare, so that it moves only a few times.
            let new = match is_latest && len <= self.pool.end.get() - start {
                true => exact,
                false => layout(len.max(2 * self.capacity))?,
            };
            // SAFETY: the bytes are the text's alone.
            let moved = unsafe {
                self.pool
                    .reallocate_at(self.start, self.capacity, new, self.site)
            };
            self.start = moved.map_err(|_| fmt::Error)?;
            self.capacity = super::rounded(new.size());
        }
        // SAFETY: there is room for the piece after the text, and nothing else refers to that room.
        unsafe {
            let end = self.start.as_ptr().add(self.len);
            end.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
        }
        self.len = len;
        Ok(())
    }
}
