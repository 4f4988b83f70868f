//! Either board, as the code for several CPUs sees it.

use core::hint::spin_loop;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::{Board, STACK_BYTES, This, timer};
use crate::boards::link::symbol;
use crate::boards::smp::percpu::{self, CpuId, PerCpu};
use crate::boards::smp::{Machine, calls, hotplug};

/// Long, since a busy host may be slow to run a virtual CPU.
const START_SECONDS: u64 = 5;

/// The data of the CPU that may start, until that one takes it.
pub(crate) static STARTING: AtomicPtr<PerCpu> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Virt;

impl Machine for Virt {
    #[inline(always)]
    unsafe fn read_local<const OFFSET: usize>() -> usize {
        let word = ptr::with_exposed_provenance::<AtomicUsize>(This::local_base() + OFFSET);
        // SAFETY: by *Based*, and the caller's promise, it is a word of this CPU's data.
        unsafe { (*word).load(Relaxed) }
    }

    fn ring(cpu: CpuId) {
        This::interrupt(cpu);
    }

    fn nudge(cpu: CpuId) {
        This::interrupt(cpu);
    }

    fn sleep() {
        This::sleep();
    }

    #[inline]
    fn relax() {
        spin_loop();
    }

    fn ticks() -> u64 {
        This::ticks()
    }

    fn patience() -> u64 {
        This::ticks_per_second() / 50
    }

    unsafe fn start(cpu: CpuId) -> bool {
        STARTING.store(ptr::from_ref(cpu.data()).cast_mut(), SeqCst);
        let deadline = This::ticks() + START_SECONDS * This::ticks_per_second();
        let mut is_woken = false;
        while !STARTING.load(SeqCst).is_null() && This::ticks() < deadline {
            // SAFETY: the caller's promise.
            is_woken = is_woken || unsafe { This::wake(cpu) };
            calls::relax();
        }
        STARTING.swap(ptr::null_mut(), SeqCst).is_null()
    }

    fn stop_timer() {
        timer::stop();
    }

    #[inline]
    fn code() -> Range<usize> {
        symbol!(__text_start)..symbol!(__text_end)
    }

    #[inline]
    fn stack(cpu: CpuId) -> Range<usize> {
        let top = cpu.data().stack_top.load(Relaxed) as usize;
        top - STACK_BYTES..top
    }
}

/// # Safety
/// Only a board's entry code calls this, on a CPU that has been woken, and on that CPU's stack.
pub(crate) unsafe extern "C" fn run() -> ! {
    let data = ptr::from_ref(percpu::current().data()).cast_mut();
    // The boot CPU may have given up on this one.
    if (STARTING.compare_exchange(data, ptr::null_mut(), SeqCst, SeqCst)).is_ok() {
        This::set_up_cpu();
        hotplug::serve();
    }
    This::halt()
}
