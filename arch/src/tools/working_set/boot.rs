//! The tool in a kernel that boots with this crate: its memory and its shootdowns.

use x86_64::VirtAddr;

use super::arena::Open;
use super::config::Error;
use super::machine::Machine;
use super::probe::Probe;
use crate::boards::Boot;
use crate::boards::pc::tlb;

impl Probe {
    /// A probe that keeps `bytes` of the machine's RAM for good. 8 MiB is enough for a machine of
    /// 512 MiB with 32 MiB of tagged blocks.
    ///
    /// # Errors
    /// If there is a probe already, or `bytes` is less than [`MIN_BYTES`](Self::MIN_BYTES) or more
    /// than is free.
    pub fn new(boot: &mut Boot, bytes: usize) -> Result<Self, Error> {
        if Open::get().is_some() {
            return Err(Error::SecondProbe);
        }
        let region = (bytes >= Self::MIN_BYTES).then(|| boot.frames.take_region(bytes));
        let region = region.flatten().ok_or(Error::TooLittleMemory)?;
        let window = boot.page_table.phys_offset().as_u64();
        let start = region.as_mut_ptr().expose_provenance() as u64 - window;
        let flush = || tlb::shoot_down(VirtAddr::zero()..VirtAddr::new(u64::MAX));
        let machine = Machine::new(window, boot.frames.stats().end_address, flush);
        // SAFETY: the region is ours, and the window maps all RAM. The boot code has one interrupt
        // table, which `start.s` loads for each further CPU, and its stubs save CR2. Nothing in this
        // crate frees a page table or reads the two bits, and to do so takes `unsafe`.
        unsafe { Self::with_machine(machine, start..start + bytes as u64) }
    }
}
