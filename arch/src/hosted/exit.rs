//! A call as a thread ends. Unlike a thread-local's destructor, an allocator may set it up.

use core::ffi::c_void;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

/// The call gets a value that the thread has left for it. That is all it may rely on: macOS frees a
/// thread's thread-locals first, and makes new ones for the call.
pub(super) struct OnExit {
    /// The pthread key plus one, or zero.
    key: AtomicUsize,
    call: unsafe extern "C" fn(*mut c_void),
}

impl OnExit {
    pub(super) const fn new(call: unsafe extern "C" fn(*mut c_void)) -> Self {
        Self {
            key: AtomicUsize::new(0),
            call,
        }
    }

    /// Has the call made with `value` when this thread ends. Returns whether it will be.
    ///
    /// # Safety
    /// That call must be sound.
    pub(super) unsafe fn arm(&self, value: NonNull<c_void>) -> bool {
        // SAFETY: the key is live, and the caller's promise.
        let set = |key| unsafe { libc::pthread_setspecific(key, value.as_ptr()) == 0 };
        self.key(|| ()).is_some_and(set)
    }

    /// What this thread has armed it with, if the call is yet to be made.
    pub(super) fn value(&self) -> Option<NonNull<c_void>> {
        // SAFETY: the key is live.
        NonNull::new(unsafe { libc::pthread_getspecific(self.key(|| ())?) })
    }

    /// The key. A caller that finds none runs `first`, and makes one. It never waits, since a fork
    /// could leave it waiting.
    pub(super) fn key(&self, first: impl FnOnce()) -> Option<libc::pthread_key_t> {
        if self.key.load(Acquire) == 0 {
            first();
            let mut key = 0;
            // SAFETY: `key` can be written. The key that loses the race has not been used.
            unsafe {
                if libc::pthread_key_create(&raw mut key, Some(self.call)) == 0
                    && (self.key)
                        .compare_exchange(0, key as usize + 1, AcqRel, Acquire)
                        .is_err()
                {
                    libc::pthread_key_delete(key);
                }
            }
        }
        let key = self.key.load(Acquire).checked_sub(1)?;
        Some(key as libc::pthread_key_t)
    }

    /// Makes the call now, if it is due, after `first`: a test's way to lose the thread-locals.
    #[cfg(test)]
    pub(super) fn fire_after(&self, first: impl FnOnce()) {
        let (key, value) = (self.key(|| ()).unwrap(), self.value().unwrap());
        // SAFETY: the key is live. As at a thread's end, its value is cleared, and then passed on.
        unsafe {
            libc::pthread_setspecific(key, core::ptr::null());
            first();
            (self.call)(value.as_ptr());
        }
    }
}
