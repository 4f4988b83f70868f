//! The running code, as tags see it.

use core::mem::offset_of;

use runheap::tags::{Context, Cpu};

use super::percpu::{self, PerCpu};
use super::{Machine, This, backtrace, handling};
use crate::boards::link::symbol;
use crate::callers;
use crate::isa::frame::pointers;
use crate::isa::mask::{mask, restore};

/// The [`Context`] of a kernel that boots with this crate: `Tags<KernelContext, _>`.
///
/// Scopes live in the [`task_word`](handling::task_word), so each handler starts with none. Call
/// stacks come from frame pointers.
#[derive(Clone, Copy, Debug)]
pub struct KernelContext;

// SAFETY: a kernel's panics do not unwind.
unsafe impl Context for KernelContext {
    #[inline]
    fn scope_word() -> usize {
        handling::task_word()
    }

    #[inline]
    fn set_scope_word(word: usize) {
        handling::set_task_word(word);
    }

    #[inline(always)]
    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        let flags = mask();
        let cpu = percpu::current().index();
        // The handlers that masking does not hold back are those that have no slot.
        let slot_offset = percpu::read_local::<{ offset_of!(PerCpu, slot_offset) }>();
        let result = f(match slot_offset {
            percpu::NO_SLOT => Cpu::Shared(cpu),
            _ => Cpu::Exclusive(cpu),
        });
        restore(flags);
        result
    }

    #[inline(always)]
    fn callers(frames: &mut [usize]) {
        let (sp, fp) = pointers();
        let stack = This::stack(percpu::current());
        if stack.contains(&sp) {
            // SAFETY: a CPU's stack is mapped, and this is running on it.
            record(frames, unsafe { callers(stack.end) });
        } else {
            // The stack is one that the kernel made, so any read may fault.
            record(frames, backtrace::callers(fp));
        }
    }
}

/// A handler's stack ends where it was entered, or each place that it interrupted would be a site.
#[inline(always)]
fn record(frames: &mut [usize], calls: impl Iterator<Item = usize>) {
    let stubs = symbol!(__runheap_exception_stubs)..symbol!(__runheap_exception_stubs_end);
    let calls = calls.take_while(|call| !stubs.contains(call));
    for (frame, call) in frames.iter_mut().zip(calls) {
        *frame = call;
    }
}
