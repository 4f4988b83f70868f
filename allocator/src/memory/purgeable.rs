//! Purgeable memory: buffers that the heap may take back while they are not in use.
//!
//! Each buffer has a small record, a block of the heap that outlives its bytes. The records of
//! unpinned buffers that still have their bytes form a ring, in the order of last use.
//!
//! # Invariants
//! - **Guarded**: a record is used only under the lock of its heap's state.
//! - **Unpinned**: a buffer in the ring has its bytes, and nothing refers to them.

use core::ops::{Deref, DerefMut};

use super::block::Block;
use crate::base::*;

struct Record {
    /// The neighbours in the ring; null if the buffer is not in it.
    older: *mut Record,
    newer: *mut Record,
    bytes: Option<Block>,
    /// The buffer's length, which its block's may be rounded up from.
    len: usize,
}

/// The ring, by its oldest record. Nothing points at this, so its heap can be moved.
pub(crate) struct Unpinned(*mut Record);

// SAFETY: by *Guarded*, whoever has the ring has its records.
unsafe impl Send for Unpinned {}

impl Unpinned {
    pub(crate) const EMPTY: Self = Self(ptr::null_mut());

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

    /// Takes `record` out of the ring if it is there, and gives the place of its bytes.
    ///
    /// # Safety
    /// `record` must be one of this heap's.
    unsafe fn remove(&mut self, record: *mut Record) -> &mut Option<Block> {
        // SAFETY: by *Guarded*, the records are ours while `self` is.
        unsafe {
            let Record { older, newer, .. } = *record;
            if !newer.is_null() {
                ((*older).newer, (*newer).older) = (newer, older);
                (*record).newer = ptr::null_mut();
                match (self.0 == record, newer == record) {
                    (true, true) => self.0 = ptr::null_mut(),
                    (true, false) => self.0 = newer,
                    (false, _) => {}
                }
            }
            &mut (*record).bytes
        }
    }

    /// Takes the bytes of the least recently used buffer, and gives its length.
    pub(crate) fn take_oldest(&mut self) -> Option<(Block, usize)> {
        let oldest = NonNull::new(self.0)?.as_ptr();
        // SAFETY: the record is in the ring.
        unsafe { Some((self.remove(oldest).take()?, (*oldest).len)) }
    }
}

/// What a buffer needs of its heap, whatever the heap's type.
///
/// # Safety
/// `with_ring` must give the same ring each time. `allocate_zeroed` must give a block of zeros
/// that has the layout.
pub(crate) unsafe trait Owner: Sync {
    fn with_ring(&self, f: &mut dyn FnMut(&mut Unpinned));
    fn allocate_zeroed(&self, layout: Layout) -> Tried<Block>;
    fn free(&self, block: Block);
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
    pub(crate) fn new(heap: &'heap dyn Owner, len: usize) -> Result<Self, AllocError> {
        let layout = Layout::from_size_align(len, GRANULE).map_err(|_| AllocError::NoRoom)?;
        let record = heap.allocate_zeroed(Layout::new::<Record>())?.into_raw();
        let record = record.cast::<Record>();
        // SAFETY: the block is laid out for a record, and its zeros are null neighbours.
        unsafe {
            (&raw mut (*record.as_ptr()).bytes).write(None);
            (*record.as_ptr()).len = len;
        }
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
                let block = self.heap.allocate_zeroed(self.layout)?;
                let (bytes, mut block) = (block.start, Some(block));
                self.with_bytes(|place| *place = block.take());
                self.pinned(bytes, false)
            }
        })
    }

    /// Holds the buffer for use only if its contents survived. This never allocates.
    pub fn pin_if_survived(&mut self) -> Option<Pinned<'_>> {
        self.hold().map(|bytes| self.pinned(bytes, true))
    }

    /// Puts the buffer out of the heap's reach, and runs `f` on the place of its bytes.
    fn with_bytes(&mut self, mut f: impl FnMut(&mut Option<Block>)) {
        // SAFETY: the record is this heap's.
        (self.heap).with_ring(&mut |ring| f(unsafe { ring.remove(self.record.as_ptr()) }));
    }

    fn hold(&mut self) -> Option<NonNull<u8>> {
        let mut bytes = None;
        self.with_bytes(|place| bytes = place.as_ref().map(|block| block.start));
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
        let mut bytes = None;
        self.with_bytes(|place| bytes = place.take());
        // SAFETY: `new` allocated the record, which is out of the ring and is not used again.
        let record = unsafe { Block::new(self.record.cast(), size_of::<Record>()) };
        (bytes.into_iter().chain([record])).for_each(|block| self.heap.free(block));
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
        let (heap, record) = (self.buffer.heap, self.buffer.record.as_ptr());
        // SAFETY: pinning took the record out of the ring, and the last borrow of the bytes ends.
        heap.with_ring(&mut |ring| unsafe { ring.push_newest(record) });
    }
}
