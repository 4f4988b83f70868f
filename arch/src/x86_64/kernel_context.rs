//! The running code, as tags see it.

use core::arch::asm;
use core::mem::offset_of;

use runheap::tags::{Context, Cpu};

use super::percpu::{self, PerCpu};
use super::{backtrace, interrupts};
use crate::mask::{mask, restore};

/// The [`Context`] of a kernel that boots with this crate: `Tags<KernelContext, _>`.
///
/// Scopes live in the [`task_word`](interrupts::task_word), so each handler starts with none. Call
/// stacks come from frame pointers.
#[derive(Clone, Copy, Debug)]
pub struct KernelContext;

// SAFETY: a kernel's panics do not unwind.
unsafe impl Context for KernelContext {
    #[inline]
    fn scope_word() -> usize {
        interrupts::task_word()
    }

    #[inline]
    fn set_scope_word(word: usize) {
        interrupts::set_task_word(word);
    }

    #[inline(always)]
    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        let was_unmasked = mask();
        let cpu = percpu::current().index();
        // The handlers that masking does not hold back are those that have no slot.
        let slot_offset = percpu::read_local::<{ offset_of!(PerCpu, slot_offset) }>();
        let result = f(match slot_offset {
            percpu::NO_SLOT => Cpu::Shared(cpu),
            _ => Cpu::Exclusive(cpu),
        });
        restore(was_unmasked);
        result
    }

    #[inline(always)]
    fn callers(frames: &mut [usize]) {
        let rbp: usize;
        // SAFETY: it only copies a register.
        unsafe { asm!("mov {}, rbp", out(reg) rbp, options(nomem, nostack, preserves_flags)) };
        for (frame, call) in frames.iter_mut().zip(backtrace::callers(rbp)) {
            *frame = call;
        }
    }
}
