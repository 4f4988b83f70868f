//! A frame allocator's free frames, given to the host.

use lock_api::RawMutex;
use runheap::Refused;
use runheap::frames::SharedFrames;
use x86_64::PhysAddr;
use x86_64::structures::paging::PhysFrame;

use super::FrameReporter;

/// Tells `reporter` of each free 2 MiB frame that has been used since it was last told, or that it
/// never was told of. Returns their bytes.
pub fn report_free_frames<R: RawMutex>(
    frames: &SharedFrames<'_, R>,
    reporter: &mut impl FrameReporter,
) -> u64 {
    let frame = |address| PhysAddr::try_new(address).map(PhysFrame::containing_address);
    frames.report_free(|range| {
        let (Ok(start), Ok(end)) = (frame(range.start), frame(range.end)) else {
            return Err(Refused);
        };
        // SAFETY: the frames were free, and nobody can get them until this returns.
        unsafe { reporter.report(&[PhysFrame::range(start, end)]) }
    })
}
