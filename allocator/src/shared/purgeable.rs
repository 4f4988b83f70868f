//! Purgeable memory: buffers that the heap may take back while they are not in use.
//!
//! Each buffer has a small record, a block of the heap that outlives its bytes. The records of
//! unpinned buffers that still have their bytes form a ring, in the order of last use.
//!
//! # Invariants
//! - **Guarded**: a record is used only under the lock of its heap's state.
//! - **Unpinned**: a buffer in the ring has its bytes, and nothing refers to them.

use core::alloc::Layout;
use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

use super::Shared;
use crate::error::AllocError;
use crate::units::GRANULE;

struct Record {
    /// The neighbours in the ring; null if the buffer is not in it.
    older: *mut Record,
    newer: *mut Record,
    bytes: Option<NonNull<u8>>,
    layout: Layout,
}

/// The ring, by its oldest record. Nothing points at this, so its heap can be moved.
pub(crate) struct Unpinned(*mut Record);

impl Unpinned {
    pub(super) const EMPTY: Self = Self(ptr::null_mut());

    /// # Safety
    /// `record` must be one of this heap's that is not in the ring, and keep *Unpinned*.
    unsafe fn push_newest(&mut self, record: *mut Record) {
        // SAFETY: by *Guarded*, the records are ours while `self` is.
        unsafe {
            if self.0.is_null() {
                self.0 = record;
                (*record).older = record;
            }
            let newest = (*self.0).older;
            ((*record).older, (*record).newer) = (newest, self.0);
            (*newest).newer = record;
            (*self.0).older = record;
        }
    }

    /// Takes `record` out of the ring if it is there, and returns its bytes if it has them.
    ///
    /// # Safety
    /// `record` must be one of this heap's.
    unsafe fn remove(&mut self, record: *mut Record) -> Option<NonNull<u8>> {
        // SAFETY: by *Guarded*, the records are ours while `self` is.
        unsafe {
            let Record {
                older,
                newer,
                bytes,
                ..
            } = *record;
            if !newer.is_null() {
                ((*older).newer, (*newer).older) = (newer, older);
                (*record).newer = ptr::null_mut();
                if self.0 == record {
                    self.0 = if newer == record {
                        ptr::null_mut()
                    } else {
                        newer
                    };
                }
            }
            bytes
        }
    }
}

/// Frees the bytes of the least recently used buffer, and returns how many they were.
pub(super) fn take_oldest(heap: &impl Shared) -> Option<usize> {
    let (bytes, layout) = heap.with_state(|state| {
        let oldest = NonNull::new(state.unpinned.0)?.as_ptr();
        // SAFETY: the record is in the ring, and the lock is held.
        unsafe {
            state.unpinned.remove(oldest);
            Some(((*oldest).bytes.take()?, (*oldest).layout))
        }
    })?;
    // SAFETY: `pin` allocated them with this layout, and by *Unpinned* nothing refers to them.
    unsafe { heap.deallocate_block(bytes, layout) };
    Some(layout.size())
}

/// What a buffer needs of its heap, whatever the heap's type.
trait Owner: Sync {
    fn with_ring(&self, f: &mut dyn FnMut(&mut Unpinned));
    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<u8>, AllocError>;
    /// # Safety
    /// As for [`Shared::deallocate_block`].
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout);
}

impl<H: Shared + Sync> Owner for H {
    fn with_ring(&self, f: &mut dyn FnMut(&mut Unpinned)) {
        self.with_state(|state| f(&mut state.unpinned));
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        self.allocate_block(layout, true)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.deallocate_block(block, layout) }
    }
}

/// A buffer whose contents the heap may throw away, whenever it is not pinned, to meet a request
/// that would otherwise fail. The least recently used goes first.
///
/// ```
/// # let heap = runheap::LockedHeap::empty();
/// # heap.lock().init_from_slice(Box::leak(Box::new_uninit_slice(1 << 16)));
/// # fn read_from_disk(bytes: &mut [u8]) { bytes.fill(7) }
/// let mut sector = heap.purgeable(512)?;
/// for _ in 0..3 {
///     let mut bytes = sector.pin()?;
///     if !bytes.survived() {
///         read_from_disk(&mut bytes);
///     }
///     assert_eq!(bytes[0], 7);
/// }
/// # Ok::<(), runheap::AllocError>(())
/// ```
pub struct Purgeable<'heap> {
    heap: &'heap dyn Owner,
    record: NonNull<Record>,
    layout: Layout,
}

// SAFETY: the heap is `Sync`, and by *Guarded* the record is used only under its lock.
unsafe impl Send for Purgeable<'_> {}
// SAFETY: a shared reference gives only the length.
unsafe impl Sync for Purgeable<'_> {}

impl<'heap> Purgeable<'heap> {
    pub(crate) fn new(heap: &'heap (impl Shared + Sync), len: usize) -> Result<Self, AllocError> {
        let layout = Layout::from_size_align(len, GRANULE).map_err(|_| AllocError::NoRoom)?;
        let record = heap.allocate_block(Layout::new::<Record>(), false)?.cast();
        super::allow_reclaim(heap);
        let (older, newer) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the block is new, and laid out for a record.
        unsafe {
            record.write(Record {
                older,
                newer,
                bytes: None,
                layout,
            })
        };
        Ok(Self {
            heap,
            record,
            layout,
        })
    }

    /// The buffer's length in bytes.
    pub fn len(&self) -> usize {
        self.layout.size()
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Holds the buffer for use. If its contents are lost, or it is new, it gets zeros.
    ///
    /// # Errors
    /// If it needs memory, and the heap has none.
    pub fn pin(&mut self) -> Result<Pinned<'_>, AllocError> {
        Ok(match self.hold() {
            Some(bytes) => self.pinned(bytes, true),
            None => {
                let bytes = self.heap.allocate_zeroed(self.layout)?;
                // SAFETY: the record is this buffer's, and the lock is held.
                self.heap
                    .with_ring(&mut |_| unsafe { (*self.record.as_ptr()).bytes = Some(bytes) });
                self.pinned(bytes, false)
            }
        })
    }

    /// Holds the buffer for use only if its contents survived. This never allocates.
    pub fn pin_if_survived(&mut self) -> Option<Pinned<'_>> {
        self.hold().map(|bytes| self.pinned(bytes, true))
    }

    /// Puts the buffer out of the heap's reach, and returns its bytes if it has them.
    fn hold(&mut self) -> Option<NonNull<u8>> {
        let mut bytes = None;
        self.heap.with_ring(&mut |ring| {
            // SAFETY: the record is this heap's.
            bytes = unsafe { ring.remove(self.record.as_ptr()) };
        });
        bytes
    }

    fn pinned(&mut self, bytes: NonNull<u8>, survived: bool) -> Pinned<'_> {
        Pinned {
            bytes: NonNull::slice_from_raw_parts(bytes, self.len()),
            buffer: self,
            survived,
        }
    }
}

impl Drop for Purgeable<'_> {
    fn drop(&mut self) {
        // SAFETY: both blocks came from this heap with these layouts, and are out of the ring.
        unsafe {
            if let Some(bytes) = self.hold() {
                self.heap.deallocate(bytes, self.layout);
            }
            self.heap
                .deallocate(self.record.cast(), Layout::new::<Record>());
        }
    }
}

impl fmt::Debug for Purgeable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Purgeable")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// The bytes of a [`Purgeable`] buffer, aligned to two words. The heap leaves them alone until
/// this is dropped, and the buffer then counts as the most recently used.
#[derive(Debug)]
pub struct Pinned<'buffer> {
    /// Made from an exclusive borrow, so there is no other `Pinned` of the buffer.
    buffer: &'buffer Purgeable<'buffer>,
    bytes: NonNull<[u8]>,
    survived: bool,
}

// SAFETY: it is an exclusive borrow of bytes, and of a buffer that is `Send` and `Sync`.
unsafe impl Send for Pinned<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pinned<'_> {}

impl Pinned<'_> {
    /// Whether the bytes are as they were last left. If not, they are zero.
    pub fn survived(&self) -> bool {
        self.survived
    }
}

impl Deref for Pinned<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and out of the ring they are this buffer's alone.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Pinned<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: pinning took the record out of the ring, and the last borrow of the bytes ends.
        self.buffer
            .heap
            .with_ring(&mut |ring| unsafe { ring.push_newest(self.buffer.record.as_ptr()) });
    }
}
