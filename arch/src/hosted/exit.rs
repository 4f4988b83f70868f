//! A call as a thread ends. Unlike a thread-local's destructor, an allocator may set it up.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

pub(super) struct OnExit {
    /// The pthread key plus one, or zero.
    key: AtomicUsize,
    call: fn(),
}

impl OnExit {
    pub(super) const fn new(call: fn()) -> Self {
        Self {
            key: AtomicUsize::new(0),
            call,
        }
    }

    /// Has the call made when this thread ends. Returns whether it will be.
    pub(super) fn arm(&'static self) -> bool {
        // SAFETY: the key is live, and its destructor takes the value for what it is.
        self.key(|| ()).is_some_and(|key| unsafe {
            libc::pthread_setspecific(key, ptr::from_ref(self).cast()) == 0
        })
    }

    /// The key. A caller that finds none runs `first`, and makes one. It never waits, since a fork
    /// could leave it waiting.
    pub(super) fn key(&self, first: impl FnOnce()) -> Option<libc::pthread_key_t> {
        extern "C" fn destructor(this: *mut c_void) {
            // SAFETY: `arm` is all that sets the value, and to a `&'static OnExit`.
            (unsafe { &*this.cast::<OnExit>() }.call)();
        }

        if self.key.load(Acquire) == 0 {
            first();
            let mut key = 0;
            // SAFETY: `key` can be written. The key that loses the race has not been used.
            unsafe {
                if libc::pthread_key_create(&raw mut key, Some(destructor)) == 0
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
}
