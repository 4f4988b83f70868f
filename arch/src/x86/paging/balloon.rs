//! A driver for the free page reporting of virtio-balloon, through its legacy PCI interface.
//!
//! ```text
//! ring:  descriptors, 16 bytes each | available: flags, index, heads | to a page | used: flags, index, ..
//! ```
//!
//! A report is one chain that starts at descriptor 0, and the driver polls until it is used.
//!
//! The crate `virtio-drivers` has no balloon. Its queue takes buffers as slices, which a volatile
//! page cannot be, and its PCI transport needs the kernel to map device memory, where this driver
//! needs only I/O ports and the ring that it is given.
//!
//! # Invariants
//! - **Quiet**: between calls the device holds no request, so it touches no memory.

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::{error, fmt, hint};

use bitflags::bitflags;
use runheap::Refused;
use x86_64::PhysAddr;
use x86_64::instructions::port::{PortRead, PortWrite};
use x86_64::structures::paging::PhysFrame;
use x86_64::structures::paging::frame::PhysFrameRange;

use super::pci::Function;
use super::{FrameReporter, PAGE_BYTES, host_page};

const VENDOR: u16 = 0x1af4;
const DEVICE: u16 = 0x1002;

// Registers, from the first port.
const DEVICE_FEATURES: u16 = 0;
const DRIVER_FEATURES: u16 = 4;
const QUEUE_ADDRESS: u16 = 8;
const QUEUE_SIZE: u16 = 12;
const QUEUE_SELECT: u16 = 14;
const QUEUE_NOTIFY: u16 = 16;
const DEVICE_STATUS: u16 = 18;

const MAX_QUEUE_SIZE: usize = 256;
const AVAIL_F_NO_INTERRUPT: u16 = 1;
/// The most that a descriptor is given, as its length has 32 bits.
const MAX_DESCRIPTOR_BYTES: u64 = 1 << 30;
/// What a host that keeps a lone frame is taken to have. It is a multiple of 16 KiB, the other size
/// that Arm's hosts use.
const LARGE_HOST_PAGE_BYTES: u64 = 64 << 10;
/// The page of the ring's memory that a short queue leaves unused.
const SPARE_OFFSET: usize = Balloon::RING_BYTES - PAGE_BYTES as usize;
/// Looks at the ring before the device is given up: some seconds' worth.
const PATIENCE: u32 = 1 << 28;

bitflags! {
    #[derive(Clone, Copy)]
    struct Features: u32 {
        const STATS_VQ = 1 << 1;
        const FREE_PAGE_HINT = 1 << 3;
        const PAGE_REPORTING = 1 << 5;
    }

    struct Status: u8 {
        const ACKNOWLEDGE = 1;
        const DRIVER = 2;
        const DRIVER_OK = 4;
    }

    struct DescriptorFlags: u16 {
        const NEXT = 1;
        const WRITE = 2;
    }
}

#[repr(C)]
struct Descriptor {
    address: u64,
    len: u32,
    flags: DescriptorFlags,
    next: u16,
}

/// Why there is no [`Balloon`]. A kernel can go on without one: its frames just stay with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BalloonError {
    /// No PCI device is a balloon with the legacy interface.
    NoDevice,
    /// The device does not offer free page reporting.
    NoReporting,
    /// The ring is too short, not aligned to a page, or above 16 TiB.
    BadRing,
}

impl fmt::Display for BalloonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoDevice => "there is no virtio-balloon device",
            Self::NoReporting => "the virtio-balloon device has no free page reporting",
            Self::BadRing => "the memory for the virtio-balloon's ring is not usable",
        })
    }
}

impl error::Error for BalloonError {}

/// QEMU's `-device virtio-balloon-pci,free-page-reporting=on`, for
/// [`PagedMemory::report_to`](super::PagedMemory::report_to).
///
/// It raises no interrupt, and does not inflate when the host asks. A device that stops answering
/// is reset, and refuses from then on.
///
/// QEMU passes over a range that is not aligned to its own pages, and does not say so. So the driver
/// finds out at the start whether the host drops a lone frame. If not, it works in pages of 64 KiB.
#[derive(Debug)]
pub struct Balloon {
    base: u16,
    ring: NonNull<u8>,
    queue: u16,
    size: usize,
    host_page_bytes: u64,
    /// Chains made available so far, all of them used. `None` after a reset.
    sent: Option<u16>,
}

// SAFETY: the ring and the ports are this value's alone.
unsafe impl Send for Balloon {}

impl Balloon {
    /// The memory that [`find`](Self::find) needs.
    pub const RING_BYTES: usize = 3 * PAGE_BYTES as usize;

    /// Finds the device and starts it. `ring` is [`RING_BYTES`](Self::RING_BYTES) of page-aligned
    /// memory.
    ///
    /// # Errors
    /// If there is no such device, or `ring` will not do.
    ///
    /// # Safety
    /// `ring` must be contiguous in physical memory, from `ring_address`. Nothing else may use the
    /// PCI configuration ports during the call, or drive the device while the result lives.
    pub unsafe fn find(
        ring: &'static mut [MaybeUninit<u8>],
        ring_address: PhysAddr,
    ) -> Result<Self, BalloonError> {
        let is_aligned =
            (ring.as_ptr().addr() as u64 | ring_address.as_u64()).is_multiple_of(PAGE_BYTES);
        let ring_frame = u32::try_from(ring_address.as_u64() / PAGE_BYTES)
            .ok()
            .filter(|&frame| frame > 0 && is_aligned && ring.len() >= Self::RING_BYTES)
            .ok_or(BalloonError::BadRing)?;
        // SAFETY: the caller's promise.
        let function = unsafe { Function::find(VENDOR, DEVICE) };
        let base = function.and_then(Function::enable_ports);
        ring[..Self::RING_BYTES].fill(MaybeUninit::new(0));
        let mut balloon = Self {
            base: base.ok_or(BalloonError::NoDevice)?,
            ring: NonNull::from(ring).cast(),
            queue: 0,
            size: 0,
            host_page_bytes: PAGE_BYTES,
            sent: Some(0),
        };

        balloon.write(DEVICE_STATUS, Status::empty().bits());
        balloon.write(DEVICE_STATUS, (Status::ACKNOWLEDGE | Status::DRIVER).bits());
        let offered = Features::from_bits_truncate(balloon.read(DEVICE_FEATURES));
        if !offered.contains(Features::PAGE_REPORTING) {
            return Err(BalloonError::NoReporting);
        }
        balloon.write(DRIVER_FEATURES, Features::PAGE_REPORTING.bits());
        // After the two that inflate and deflate, QEMU has a queue for each feature that it
        // offers, taken or not.
        let earlier = offered & (Features::STATS_VQ | Features::FREE_PAGE_HINT);
        balloon.queue = 2 + earlier.bits().count_ones() as u16;
        balloon.write(QUEUE_SELECT, balloon.queue);
        balloon.size = balloon.read::<u16>(QUEUE_SIZE).into();
        if !(1..=MAX_QUEUE_SIZE).contains(&balloon.size) {
            return Err(BalloonError::NoReporting);
        }
        balloon.available()[0].store(AVAIL_F_NO_INTERRUPT, SeqCst);
        balloon.write(QUEUE_ADDRESS, ring_frame);
        balloon.write(DEVICE_STATUS, Status::all().bits());
        if !balloon.drops_a_lone_frame(ring_address) {
            balloon.host_page_bytes = LARGE_HOST_PAGE_BYTES;
        }
        Ok(balloon)
    }

    /// Names the size of the host's pages, in place of what [`find`](Self::find) made of it: 2 MiB
    /// for RAM from hugetlbfs, say. It is rounded to a power of two from 4 KiB to 2 MiB.
    pub fn set_host_page_bytes(&mut self, bytes: usize) {
        self.host_page_bytes = host_page(bytes);
    }

    /// Marks the ring's spare page and reports it. If the host has dropped it, the mark is gone.
    fn drops_a_lone_frame(&mut self, ring_address: PhysAddr) -> bool {
        // The used ring has its flags, its index, 8 bytes an entry, and one more index.
        if self.used_offset() + 8 * self.size + 6 > SPARE_OFFSET {
            return false;
        }
        let frame = PhysFrame::containing_address(ring_address + SPARE_OFFSET as u64);
        // SAFETY: the page is within the ring's memory, and past all that the queue uses. So nothing
        // needs it, and it is not touched during the report.
        unsafe {
            let mark = self.ring.add(SPARE_OFFSET);
            mark.write_volatile(1);
            let is_told = self.report(&[PhysFrame::range(frame, frame + 1)]).is_ok();
            is_told && mark.read_volatile() == 0
        }
    }

    fn read<T: PortRead>(&self, register: u16) -> T {
        // SAFETY: the ports are ours, and these reads change nothing.
        unsafe { T::read_from_port(self.base + register) }
    }

    fn write<T: PortWrite>(&self, register: u16, value: T) {
        // SAFETY: the ports are ours. The device learns only of the ring, and of reported frames.
        unsafe { T::write_to_port(self.base + register, value) }
    }

    /// The flags and index of the available ring. Its heads stay zero.
    fn available(&self) -> &[AtomicU16; 2] {
        // SAFETY: with at most `MAX_QUEUE_SIZE` descriptors, this is within the zeroed ring.
        unsafe { self.ring.add(16 * self.size).cast().as_ref() }
    }

    fn used_offset(&self) -> usize {
        (18 * self.size + 6).next_multiple_of(PAGE_BYTES as usize)
    }

    /// The flags and index of the used ring.
    fn used(&self) -> &[AtomicU16; 2] {
        // SAFETY: as in `available`.
        unsafe { self.ring.add(self.used_offset()).cast().as_ref() }
    }

    /// Hands the device the chain, and waits until it is done with it.
    fn submit(&mut self) -> Result<(), Refused> {
        let sent = self.sent.take().ok_or(Refused)?.wrapping_add(1);
        self.available()[1].store(sent, SeqCst);
        self.write(QUEUE_NOTIFY, self.queue);
        for _ in 0..PATIENCE {
            if self.used()[1].load(Acquire) == sent {
                self.sent = Some(sent);
                return Ok(());
            }
            hint::spin_loop();
        }
        self.reset();
        Err(Refused)
    }

    /// Makes the device drop any request, so that it cannot discard a frame that is in use again.
    fn reset(&mut self) {
        self.write(DEVICE_STATUS, Status::empty().bits());
        while self.read::<u8>(DEVICE_STATUS) != 0 {
            hint::spin_loop();
        }
    }
}

// SAFETY: each chain is used, or the device is reset, before this returns, which keeps *Quiet*.
unsafe impl FrameReporter for Balloon {
    unsafe fn report(&mut self, frames: &[PhysFrameRange]) -> Result<(), Refused> {
        let page = self.host_page_bytes;
        let pieces = frames.iter().flat_map(|range| {
            let [start, end] = [range.start, range.end].map(|it| it.start_address().as_u64());
            // One end that is not aligned would lose the whole range.
            let (start, end) = (start.next_multiple_of(page), end - end % page);
            let starts = (start..end).step_by(MAX_DESCRIPTOR_BYTES as usize);
            starts.map(move |address| (address, MAX_DESCRIPTOR_BYTES.min(end - address) as u32))
        });
        let mut pieces = pieces.zip((0..self.size).cycle()).peekable();
        while let Some(((address, len), index)) = pieces.next() {
            let is_last = index + 1 == self.size || pieces.peek().is_none();
            let mut flags = DescriptorFlags::WRITE;
            flags.set(DescriptorFlags::NEXT, !is_last);
            let descriptor = Descriptor {
                address,
                len,
                flags,
                next: index as u16 + 1,
            };
            // SAFETY: the index is below the queue's size, and by *Quiet* the table is ours.
            unsafe { self.ring.cast().add(index).write_volatile(descriptor) };
            if is_last {
                self.submit()?;
            }
        }
        Ok(())
    }

    fn host_page_bytes(&self) -> usize {
        self.host_page_bytes as usize
    }
}

impl Drop for Balloon {
    fn drop(&mut self) {
        self.reset();
    }
}
