//! The public methods that are the same on several front ends.

/// Expands, inside an `impl` of a type that is a [`View`](crate::heap::report::View), to its reports.
/// One that has a single arena also gets that one's figures.
macro_rules! view_methods {
    (one arena) => {
        /// Bytes charged for live blocks: see [`Heap::used`](crate::Heap::used).
        pub fn used(&self) -> usize {
            report::View::look(self, |arena| Some(arena.used())).unwrap_or(0)
        }

        /// Bytes in all regions, less [`used`](Self::used).
        pub fn free(&self) -> usize {
            report::View::look(self, |arena| Some(arena.unused())).unwrap_or(0)
        }

        /// The statistics: see [`Heap::stats`](crate::Heap::stats).
        pub fn stats(&self) -> Stats {
            report::in_steps(|counted| {
                report::View::look(self, |it| report::stats_step(it, counted))
            })
        }

        /// The audit: see [`Heap::check`](crate::Heap::check). Other callers wait for all of it.
        ///
        /// # Errors
        /// The first invariant that is found broken.
        pub fn check(&self) -> Result<(), Corruption> {
            report::View::look(self, |arena| report::audit(arena).err()).map_or(Ok(()), Err)
        }

        view_methods!();
    };
    () => {
        /// Whether `block` lies in one of the heap's regions.
        pub fn owns(&self, block: NonNull<u8>) -> bool {
            let addr = block.addr().get();
            report::View::look(self, |it| it.engine.owns(addr).then_some(())).is_some()
        }

        /// A report on each chunk: see [`Heap::chunks`](crate::Heap::chunks). Other callers use the
        /// heap between two chunks, and on a `LockedHeap` or `SmpHeap`, after each bounded step.
        pub fn chunks(&self, scale: Scale) -> impl Iterator<Item = ChunkReport> {
            report::chunks(self, scale)
        }

        /// The state of every page: see [`Heap::page_map`](crate::Heap::page_map). Other callers
        /// use the heap after each 2 MiB, which on a `LockedHeap` or `SmpHeap` is a bounded step.
        pub fn page_map(&self) -> impl Iterator<Item = PageStretch> {
            report::page_map(self)
        }
    };
}

/// Expands, inside an `impl` of a type that is [`Shared`](super::shared::Shared), to its methods.
macro_rules! shared_methods {
    () => {
        /// Gives the heap a region, of any alignment. Blocks never span two regions.
        ///
        /// # Errors
        /// If the region is too small or too large, wraps, or overlaps one that the heap has.
        ///
        /// # Safety
        /// Unless this fails, the bytes must be valid to read and write, and the heap's alone for as
        /// long as it or any of its blocks is in use. The heap's advice, if it takes any, must
        /// [govern](crate::PageAdvice#words) them.
        pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
            // SAFETY: the caller's promise.
            self.add(unsafe { Region::new(start, len, false) })
        }

        /// Gives the heap a region that is all zero, whose pages zeroed requests then leave alone.
        ///
        /// # Errors
        /// As for [`add_region`](Self::add_region).
        ///
        /// # Safety
        /// The bytes must be fit for `add_region`, and every one must be zero.
        pub unsafe fn add_zeroed_region(
            &self,
            start: *mut u8,
            len: usize,
        ) -> Result<(), RegionError> {
            // SAFETY: the caller's promise.
            self.add(unsafe { Region::new(start, len, true) })
        }

        /// Allocates as `GlobalAlloc::alloc` does, but says why it failed, and accepts a size of
        /// zero. The block is freed with `GlobalAlloc::dealloc`.
        ///
        /// # Errors
        /// If there is no room after growing, evicting and the hook, or the platform refuses pages.
        #[inline]
        pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
            (self.allocate_block(layout)).map(|block| shared::hand_out(self, block))
        }

        /// Allocates from what is at hand. It never grows, advises, evicts or calls the hook, so the
        /// code behind a source or a hook can depend on it. Advice may not: it runs under a lock.
        ///
        /// # Errors
        /// If no block in the caller's cache, and no free run with resident pages, fits.
        pub fn allocate_resident(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
            let block = (self.take_resident(layout)).map(|block| shared::hand_out(self, block));
            shared::report_findings(self);
            let block = block.ok_or(AllocError::NoRoom);
            block.inspect_err(|_| self.with_home(Arena::count_failure))
        }

        /// Gives back all that can go now: cached blocks, dirty pages, and every empty chunk from
        /// the source. Returns the bytes of memory that went.
        pub fn purge(&self) -> usize {
            shared::purge(self)
        }

        /// One bounded step of decay, for a timer: see [`Heap::decay`](crate::Heap::decay).
        /// Returns the bytes of memory that went.
        pub fn decay(&self) -> usize {
            shared::decay(self)
        }

        /// Sets when pages go back without being asked. It means nothing without advice.
        pub fn set_purge_policy(&self, policy: $crate::memory::PurgePolicy) {
            self.for_each_arena(|arena| arena.set_purge_policy(policy));
        }

        /// Sets what to call before a request fails, or nothing.
        ///
        /// One request calls it up to eight times, for as long as it says that it freed something.
        /// It may use the heap, and a panic in it aborts the program. It is not called
        /// again by a request that it makes itself; and in a heap with no source, which can't tell
        /// its callers apart, by any request while it runs.
        pub fn set_pressure_hook(&self, hook: Option<shared::PressureHook>) {
            shared::allow_reclaim(self);
            self.with_state(|state| state.hook = hook);
        }

        /// Makes a purgeable buffer of `len` bytes. It takes them when it is first pinned.
        ///
        /// # Errors
        /// If there is no room for the buffer's record.
        pub fn purgeable(&self, len: usize) -> Result<$crate::memory::Purgeable<'_>, AllocError>
        where
            Self: Sync,
        {
            $crate::memory::Purgeable::new(self, len).inspect(|_| shared::allow_reclaim(self))
        }

        /// Takes unpinned buffers now, the least recently used first, until they come to `bytes`
        /// or there are none. Returns what they came to.
        pub fn evict_purgeable(&self, bytes: usize) -> usize {
            shared::evict(self, bytes)
        }
    };
}

pub(super) use {shared_methods, view_methods};
