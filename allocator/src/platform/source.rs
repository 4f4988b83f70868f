//! Where a heap that grows gets its chunks.

use crate::base::*;

/// Memory that a [`ChunkSource`] hands to a heap.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub(crate) bytes: NonNull<[u8]>,
    pub(crate) zeroed: bool,
    pub(crate) lengthens: bool,
}

impl Grant {
    /// `len` bytes at `start`, of any alignment, that hold anything.
    pub const fn new(start: NonNull<u8>, len: usize) -> Self {
        Self {
            bytes: NonNull::slice_from_raw_parts(start, len),
            zeroed: false,
            lengthens: false,
        }
    }

    /// Says that every byte is zero.
    #[must_use]
    pub const fn zeroed(mut self) -> Self {
        self.zeroed = true;
        self
    }

    /// Says that the bytes may be joined to an earlier grant that ends where they begin. One block
    /// can then span both, and both go back together.
    ///
    /// They are not joined if the new one is for a block that gets [a chunk to
    /// itself](ChunkSource::resize), or if more than about 16 MiB of the earlier one is in use, or
    /// 2,000 times the new one's length. A 32-bit target halves those two limits, and so does the
    /// feature `hardened`, under which an [`SmpHeap`](crate::SmpHeap) may join none.
    #[must_use]
    pub const fn lengthening(mut self) -> Self {
        self.lengthens = true;
        self
    }
}

/// Gives a heap more memory when it is full, and takes back chunks that are empty.
///
/// The heap calls this with no lock held, so it may map pages, and may itself use the heap. Such a
/// nested request never comes back to the source: it is served from what the heap has, its
/// [reserve](Self::reserve_bytes) included, or it fails. Different callers may be inside at once.
///
/// # Safety
/// - A grant must be valid to read and write, and the heap's alone, until it is released. It must
///   be as long as was asked, and zero if it says so.
/// - If a grant is [`lengthening`](Grant::lengthening), the pointer of the earlier one must be
///   valid for its bytes too.
/// - What [`resize`](Self::resize) returns must be as it says, and takes the place of the grant.
/// - No method may unwind.
pub unsafe trait ChunkSource {
    /// Hands out at least `min_len` bytes, or refuses. The heap would like `wanted_len`, so that
    /// it need not ask often: about half of what it has. From a source that takes nothing back it
    /// would also like half as much again as it needs, which one that lengthens its grants may ignore.
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant>;

    /// Takes back one grant, or several that were joined. In a heap that takes advice, some of the
    /// pages may be [volatile](crate::PageAdvice#words).
    ///
    /// # Safety
    /// `chunk` must be exactly such bytes, and nothing may use them again.
    unsafe fn release(&self, chunk: NonNull<[u8]>);

    /// Whether [`release`](Self::release) gives anything back, as it does by default. If not, the heap
    /// never calls it, and keeps and reuses its empty chunks. Those serve far more requests if the
    /// grants are [`lengthening`](Grant::lengthening). The answer must always be the same.
    fn takes_back(&self) -> bool {
        true
    }

    /// Gives a grant another length, `min_len` or a little more, or refuses and leaves it as it was. The
    /// heap asks this for a block of 32 MiB or more that has a chunk to itself, and copies the block
    /// if it is refused, as it is by default.
    ///
    /// The new bytes may lie elsewhere, but at the same offset in a page of 4 KiB. They must begin
    /// with the old ones, as far as both go. The [reserve](Self::reserve_bytes) is not for this call.
    ///
    /// # Safety
    /// `chunk` must be exactly one grant, none of whose pages is volatile. Unless this refuses,
    /// nothing may use it again.
    unsafe fn resize(&self, chunk: NonNull<[u8]>, min_len: usize) -> Option<NonNull<[u8]>> {
        let _ = (chunk, min_len);
        None
    }

    /// Any number that tells the running thread from all others that may be inside the source: a
    /// task's or a CPU's, or a constant if there is only one. It is how the heap knows a nested
    /// request from another thread's.
    fn caller(&self) -> usize;

    /// Whether a request may come here while its [`caller`](Self::caller) is inside already. Say
    /// yes if the source never uses the heap: an interrupt handler can then grow the heap even when
    /// the code that it interrupted was doing so. Otherwise it is taken for a nested request.
    fn is_reentrant(&self) -> bool {
        false
    }

    /// Whether a grant costs next to nothing, as addresses do whose pages come when they are touched.
    /// CPUs that keep waiting for each other in an [`SmpHeap`](crate::SmpHeap) then each get chunks
    /// of their own. Otherwise the source is asked only when no free memory will do.
    fn is_plentiful(&self) -> bool {
        false
    }

    /// Bytes for the heap to set aside, once it has grown, for the requests that
    /// [`grow`](Self::grow) itself makes.
    fn reserve_bytes(&self) -> usize {
        0
    }
}

// SAFETY: every call goes to an implementation that keeps the contract.
unsafe impl<T: ChunkSource + ?Sized> ChunkSource for &T {
    fn grow(&self, min_len: usize, wanted_len: usize) -> Option<Grant> {
        (**self).grow(min_len, wanted_len)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { (**self).release(chunk) }
    }

    fn takes_back(&self) -> bool {
        (**self).takes_back()
    }

    unsafe fn resize(&self, chunk: NonNull<[u8]>, min_len: usize) -> Option<NonNull<[u8]>> {
        // SAFETY: the caller's promise.
        unsafe { (**self).resize(chunk, min_len) }
    }

    fn caller(&self) -> usize {
        (**self).caller()
    }

    fn is_reentrant(&self) -> bool {
        (**self).is_reentrant()
    }

    fn is_plentiful(&self) -> bool {
        (**self).is_plentiful()
    }

    fn reserve_bytes(&self) -> usize {
        (**self).reserve_bytes()
    }
}

/// The default: the heap has only the regions that it is given.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoSource;

/// [`NoSource`], or any [`ChunkSource`]: the bound for code that is generic over heaps.
pub trait Source: sealed::Sealed {}

impl Source for NoSource {}
impl<T: ChunkSource> Source for T {}

mod sealed {
    use super::{ChunkSource, NoSource};

    pub trait Sealed {
        fn get(&self) -> Option<&dyn ChunkSource>;
    }

    impl Sealed for NoSource {
        #[inline]
        fn get(&self) -> Option<&dyn ChunkSource> {
            None
        }
    }

    impl<T: ChunkSource> Sealed for T {
        #[inline]
        fn get(&self) -> Option<&dyn ChunkSource> {
            Some(self)
        }
    }
}
