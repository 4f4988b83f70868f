//! The PC, as the code for several CPUs sees it.

use core::arch::asm;
use core::mem::offset_of;
use core::ops::Range;

use x86_64::instructions::interrupts;

use super::apic::{self, Ipi, vector};
use super::layout::{self, Stack};
use super::percpu::{CpuId, PerCpu};
use super::{clock, startup, timer, tlb};
use crate::boards::smp::Machine;

pub(crate) struct Pc;

impl Machine for Pc {
    #[inline(always)]
    unsafe fn read_local<const OFFSET: usize>() -> usize {
        let word;
        // SAFETY: by *Based*, and the caller's promise, the word is within this CPU's data.
        unsafe {
            asm!("mov {}, gs:[{}]", out(reg) word, const OFFSET, options(nostack, preserves_flags, readonly));
        }
        word
    }

    #[inline(always)]
    fn set_task_word(word: usize) {
        // SAFETY: by *Based* that is this CPU's word, and an aligned store is atomic.
        unsafe {
            asm!("mov gs:[{}], {}", const offset_of!(PerCpu, task_word), in(reg) word, options(nostack, preserves_flags));
        }
    }

    fn ring(cpu: CpuId) {
        // SAFETY: the vector is not an exception's.
        unsafe { apic::send(cpu, Ipi::Fixed(vector::CALL)) };
    }

    fn nudge(cpu: CpuId) {
        apic::nudge(cpu);
    }

    fn sleep() {
        interrupts::enable_and_hlt();
    }

    #[inline]
    fn relax() {
        tlb::relax();
    }

    fn ticks() -> u64 {
        clock::cycles()
    }

    fn patience() -> u64 {
        1 << 26
    }

    unsafe fn start(cpu: CpuId) -> bool {
        // SAFETY: the caller's promise.
        unsafe { startup::start(cpu) }
    }

    fn stop_timer() {
        timer::stop();
    }

    #[inline]
    fn code() -> Range<usize> {
        addresses(layout::code())
    }

    #[inline]
    fn stack(cpu: CpuId) -> Range<usize> {
        addresses(Stack::Main.range(cpu.index()))
    }
}

#[inline]
fn addresses(range: Range<u64>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl CpuId {
    /// The id of its local APIC.
    pub fn apic_id(self) -> u32 {
        self.hardware_id() as u32
    }
}
