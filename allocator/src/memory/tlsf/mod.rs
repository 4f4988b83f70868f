//! A heap whose every call takes constant time: TLSF's bins, with edge bits in place of its headers,
//! and a table that is sized to each region. It has no cache, and never copies.
//!
//! `chunk` has the steps, `vet` the checks of the feature `hardened`, and `survey` the reports and the audit.
//!
//! # Invariants
//! - **Owned**: the listed chunks are whole, apart, and this value's alone.
//! - **Charged**: the bytes of their runs that are not free are those counted as live.

mod chunk;
mod survey;
mod vet;

use self::chunk::Chunk;
pub(crate) use self::chunk::Search;
use super::Region;
use super::chunk::MAX_LEN;
use crate::base::*;
use crate::guard::{Finding, Guard, Hooks};

/// An empty one is all zeros. The fields that change together lie together.
#[cfg_attr(target_pointer_width = "32", repr(C, packed(4)))]
pub(crate) struct Tlsf {
    allocations: u64,
    peak_bytes: usize,
    live_bytes: usize,
    /// It wraps. There are never so many live blocks that the true count is in doubt.
    deallocations: usize,
    failures: u32,
    first: Option<Chunk>,
}

// SAFETY: by *Owned*, the chunks go with it.
unsafe impl Send for Tlsf {}

/// Sole owner of a region that is ready to join a heap.
pub(crate) struct LaidOut(Chunk);

impl LaidOut {
    /// The time that this takes grows with the region, unless that is zero already.
    #[inline]
    pub(crate) fn new(region: Region) -> Result<Self, RegionError> {
        let (start, len, is_zero) = region.into_raw();
        if len > MAX_LEN {
            return Err(RegionError::TooLarge);
        }
        // SAFETY: the region was the sole owner of the bytes.
        let chunk = unsafe { Chunk::new(start, len, is_zero) };
        chunk.map(Self).ok_or(RegionError::TooSmall)
    }

    /// As a target with half this word would lay out half of it, at twice the scale.
    #[cfg(feature = "replay")]
    pub(crate) fn doubled(region: Region) -> Option<Self> {
        let (start, len, _) = region.into_raw();
        // SAFETY: the region was the sole owner of the bytes.
        (len <= MAX_LEN).then(|| unsafe { Chunk::doubled(start, len) }.map(Self))?
    }
}

impl Tlsf {
    pub(crate) const EMPTY: Self = Self {
        allocations: 0,
        deallocations: 0,
        failures: 0,
        live_bytes: 0,
        peak_bytes: 0,
        first: None,
    };

    /// Adds a region, to be tried after the others if it `is_last`, or else before them.
    #[inline]
    pub(crate) fn add(&mut self, LaidOut(chunk): LaidOut, is_last: bool) {
        let mut link = &mut self.first;
        while let Some(last) = link.filter(|_| is_last) {
            // SAFETY: *Owned*.
            link = unsafe { &mut (*last.header()).next };
        }
        // Volatile, or LLVM splits a static heap into its fields, and each costs an address in flash.
        // SAFETY: the link is borrowed. The chunk is whole, and was the caller's alone.
        unsafe { (*chunk.header()).next = ptr::read_volatile(link) };
        *link = Some(chunk);
    }

    /// # Safety
    /// `len` must be one or more whole granules, and `search` made for it.
    #[inline(always)]
    pub(crate) unsafe fn allocate(
        &mut self,
        len: usize,
        search: Search,
    ) -> Result<*mut u8, Finding> {
        let mut next = self.first;
        while let Some(chunk) = next {
            // SAFETY: the caller's promise, and *Owned*.
            if let Some(block) = unsafe { chunk.cut(len, search) } {
                let block = block?;
                self.allocations += 1;
                self.charge(len);
                return Ok(block.as_ptr());
            }
            // SAFETY: *Owned*.
            next = unsafe { (*chunk.header()).next };
        }
        if let Some(failures) = self.failures.checked_add(1) {
            self.failures = failures;
        }
        Ok(ptr::null_mut())
    }

    /// `bytes` may have wrapped below zero.
    #[inline(always)]
    fn charge(&mut self, bytes: usize) {
        self.live_bytes = self.live_bytes.wrapping_add(bytes);
        if self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
        }
    }

    /// Changes the charge of the block at `addr` from `old` to `new`, if it can stay where it is, and
    /// returns what it then is. With a charge of zero it is freed. A block of no region here is left alone,
    /// as is one that the checks find fault with.
    ///
    /// # Safety
    /// It must be live, and any bytes past `new` unused from now on. `new` must be whole granules, at
    /// most half of the address space.
    #[inline(always)]
    pub(crate) unsafe fn resize(
        &mut self,
        addr: usize,
        old: usize,
        new: usize,
    ) -> Result<usize, Finding> {
        let mut next = self.first;
        while let Some(chunk) = next {
            let start = addr.wrapping_sub(chunk.header().addr());
            // SAFETY: the caller's promise, and *Owned*.
            unsafe {
                if start < (*chunk.header()).end {
                    chunk.admit(start, start + old, start + new)?;
                    let charge = chunk.move_end(start + old, start + new) - start;
                    if charge == 0 {
                        self.live_bytes -= old;
                        self.deallocations = self.deallocations.wrapping_add(1);
                    } else {
                        self.charge(charge.wrapping_sub(old));
                    }
                    return Ok(charge);
                }
                next = (*chunk.header()).next;
            }
        }
        Guard::stray(addr).map_or(Ok(old), Err)
    }

    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.live_bytes
    }
}
