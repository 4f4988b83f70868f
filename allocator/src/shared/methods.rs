//! The public methods that are the same on every shared heap.

/// Expands, inside an `impl` of a type that is [`Shared`](super::Shared), to those methods.
macro_rules! shared_methods {
    () => {
        /// Gives back all that can go now: cached blocks, dirty pages, and every empty chunk from
        /// the source. Returns the bytes of memory that went.
        pub fn purge(&self) -> usize {
            $crate::shared::purge(self)
        }

        /// One bounded step of decay, for a timer: see [`Heap::decay`](crate::Heap::decay).
        /// Returns the bytes of memory that went.
        pub fn decay(&self) -> usize {
            $crate::shared::decay(self)
        }

        /// A report on each chunk: see [`Heap::chunks`](crate::Heap::chunks). It works in bounded
        /// steps, between which other callers use the heap, and holds no lock between two chunks.
        pub fn chunks(&self, scale: $crate::Scale) -> impl Iterator<Item = $crate::ChunkReport> {
            $crate::shared::chunks(self, scale)
        }

        /// The state of every page: see [`Heap::page_map`](crate::Heap::page_map). It reads 2 MiB
        /// in each bounded step, between which other callers use the heap.
        pub fn page_map(&self) -> impl Iterator<Item = $crate::PageStretch> {
            $crate::shared::page_map(self)
        }

        /// Sets when pages go back without being asked. It means nothing without advice.
        pub fn set_purge_policy(&self, policy: $crate::PurgePolicy) {
            $crate::shared::Shared::for_each_heap(self, |heap| heap.set_purge_policy(policy));
        }

        /// Sets what to call before a request fails, or nothing.
        ///
        /// One request calls it up to eight times, for as long as it says that it freed something.
        /// It may use the heap, and a panic in it aborts the program. It is not called
        /// again by a request that it makes itself; and in a heap with no source, which can't tell
        /// its callers apart, by any request while it runs.
        pub fn set_pressure_hook(&self, hook: Option<$crate::PressureHook>) {
            $crate::shared::set_hook(self, hook);
        }

        /// Makes a purgeable buffer of `len` bytes. It takes them when it is first pinned.
        ///
        /// # Errors
        /// If there is no room for the buffer's record.
        pub fn purgeable(&self, len: usize) -> Result<$crate::Purgeable<'_>, $crate::AllocError>
        where
            Self: Sync,
        {
            $crate::Purgeable::new(self, len)
        }

        /// Takes unpinned buffers now, the least recently used first, until they come to `bytes`
        /// or there are none. Returns what they came to.
        pub fn evict_purgeable(&self, bytes: usize) -> usize {
            $crate::shared::evict(self, bytes)
        }
    };
}

pub(crate) use shared_methods;
