//! The firmware's calls that turn CPUs on and off.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdt::Fdt;

const CPU_OFF: u64 = 0x8400_0002;
const CPU_ON: u64 = 0xc400_0003;
const NOT_SUPPORTED: i32 = -1;

/// Which instruction reaches the firmware. Neither is set if there is none.
static BY_HVC: AtomicBool = AtomicBool::new(false);
static BY_SMC: AtomicBool = AtomicBool::new(false);

pub(super) fn set_up(tree: &Fdt<'_>) {
    let method = tree
        .find_node("/psci")
        .and_then(|it| it.property("method")?.as_str());
    BY_HVC.store(method == Some("hvc"), Relaxed);
    BY_SMC.store(method == Some("smc"), Relaxed);
}

/// # Safety
/// The caller answers for what the function does.
unsafe fn call(function: u64, [first, second, third]: [u64; 3]) -> i32 {
    macro_rules! by {
        ($instruction:literal) => {{
            let result: u64;
            // SAFETY: the device tree names this instruction, and the firmware changes no register
            // that a C function may not.
            unsafe {
                asm!(
                    "dsb sy", $instruction,
                    inout("x0") function => result, in("x1") first, in("x2") second, in("x3") third,
                    clobber_abi("C"),
                );
            }
            result as i32
        }};
    }
    match (BY_HVC.load(Relaxed), BY_SMC.load(Relaxed)) {
        (true, _) => by!("hvc #0"),
        (_, true) => by!("smc #0"),
        _ => NOT_SUPPORTED,
    }
}

/// Starts the CPU with this affinity at `entry`, with `argument` in `x0`. Returns false if the
/// firmware refuses, as it does while that CPU is still turning off.
///
/// # Safety
/// The code at `entry` must be fit for that.
pub(super) unsafe fn cpu_on(affinity: u64, entry: usize, argument: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { call(CPU_ON, [affinity, entry as u64, argument as u64]) == 0 }
}

/// Turns this CPU off. It returns only if the firmware refuses.
pub(super) fn cpu_off() {
    // SAFETY: code that stops running breaks nothing.
    unsafe { call(CPU_OFF, [0; 3]) };
}
