//! What a CPU's data says of the code that is running on it, and how a handler changes that.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use super::masking::without_interrupts;
use super::percpu::{self, NO_SLOT, PerCpu};
use super::{Machine, This};

/// How many handlers are under way on this CPU: 0 in ordinary code.
#[inline]
pub fn depth() -> usize {
    percpu::read_local::<{ offset_of!(PerCpu, depth) }>()
}

/// A word that belongs to the code that is running on this CPU, such as its allocation tag. Each
/// handler starts with 0, and what it interrupted gets its own value back.
#[inline]
pub fn task_word() -> usize {
    percpu::read_local::<{ offset_of!(PerCpu, task_word) }>()
}

/// Sets the [`task_word`].
#[inline]
pub fn set_task_word(word: usize) {
    This::set_task_word(word);
}

/// Runs `f` with no preemption, which could move it to another CPU. Interrupts still come.
pub(crate) fn pinned<T>(f: impl FnOnce() -> T) -> T {
    let pins = || &percpu::current().data().pins;
    without_interrupts(|| pins().fetch_add(1, SeqCst));
    let result = f();
    pins().fetch_sub(1, SeqCst);
    result
}

/// Runs `f` as a handler. Interrupts must be masked. Whatever interrupts this in turn puts back all
/// that it changes, so no step needs to be atomic.
pub(crate) fn as_handler<T>(hide_slot: bool, f: impl FnOnce() -> T) -> T {
    let cpu = percpu::current().data();
    let words = [&cpu.slot_offset, &cpu.task_word, &cpu.depth];
    let set = |values: [usize; 3]| {
        compiler_fence(SeqCst);
        for (word, value) in words.iter().zip(values) {
            word.store(value, Relaxed);
        }
        compiler_fence(SeqCst);
    };
    let outer @ [slot_offset, _, depth] = words.map(|word| word.load(Relaxed));
    set([if hide_slot { NO_SLOT } else { slot_offset }, 0, depth + 1]);
    let result = f();
    set(outer);
    result
}
