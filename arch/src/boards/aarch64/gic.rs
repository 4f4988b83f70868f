//! The interrupt controller, of version 2 or 3: the timer's interrupt, and those between CPUs.
//!
//! A driver's crate would be one value, borrowed mutably to send, but any CPU sends at any time.

use core::arch::asm;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use fdt::Fdt;
use spin::Once;

use crate::boards::register::Register;
use crate::boards::smp::percpu::{self, CpuId, MAX_CPUS};

/// The interrupt that one CPU sends another.
pub(super) const CALL: u32 = 0;
/// The virtual timer's.
pub(super) const TIMER: u32 = 27;
/// From here up, a number says that there is no interrupt after all.
const SPECIAL: u32 = 1020;
const LOWEST_PRIORITY: u32 = 0xff;

// In the distributor. Version 3 has those of a CPU's own interrupts in that CPU's redistributor.
const GICD_CTLR: usize = 0;
const IGROUPR0: usize = 0x80;
const ISENABLER0: usize = 0x100;
const GICD_ITARGETSR0: usize = 0x800;
const GICD_SGIR: usize = 0xf00;
// In version 2's interface to a CPU.
const GICC_CTLR: usize = 0;
const GICC_PMR: usize = 0x4;
const GICC_IAR: usize = 0xc;
const GICC_EOIR: usize = 0x10;
// In a redistributor, which has two frames, or four.
const GICR_TYPER: usize = 0x8;
const GICR_WAKER: usize = 0x14;
const FRAME_BYTES: usize = 0x1_0000;

/// The address of a block of the controller's registers.
#[derive(Clone, Copy)]
struct Block(usize);

impl Block {
    fn at(self, offset: usize) -> Register<u32> {
        // SAFETY: the block is where the device tree says, and none of the offsets above is of a
        // register that names RAM.
        unsafe { Register::at(self.0 + offset) }
    }
}

#[derive(Clone, Copy)]
enum Gic {
    V2 {
        distributor: Block,
        interface: Block,
    },
    V3 {
        redistributors: Block,
    },
}

static GIC: Once<Gic> = Once::new();
/// The bit by which version 2 knows each CPU.
static TARGETS: [AtomicU8; MAX_CPUS] = [const { AtomicU8::new(0) }; MAX_CPUS];

fn gic() -> Gic {
    *GIC.wait()
}

/// # Safety
/// The tree must be this machine's.
pub(super) unsafe fn set_up(tree: &Fdt<'_>) {
    let blocks = |names: &[&str]| {
        let regions = tree.find_compatible(names)?.reg()?;
        let mut blocks = regions.map(|it| Block(it.starting_address.addr()));
        blocks.next().zip(blocks.next())
    };
    GIC.call_once(|| {
        if let Some((distributor, redistributors)) = blocks(&["arm,gic-v3"]) {
            // ARE, and EnableGrp1. Then RWP says when that is done.
            distributor.at(GICD_CTLR).write(1 << 4 | 1 << 1);
            wait_until_clear(distributor.at(GICD_CTLR), 1 << 31);
            return Gic::V3 { redistributors };
        }
        let v2 = blocks(&["arm,cortex-a15-gic", "arm,gic-400"]);
        let (distributor, interface) = v2.expect("the device tree has no GIC");
        distributor.at(GICD_CTLR).write(1);
        Gic::V2 {
            distributor,
            interface,
        }
    });
}

fn wait_until_clear(register: Register<u32>, bit: u32) {
    while register.read() & bit != 0 {
        spin_loop();
    }
}

/// Lets [`CALL`] and [`TIMER`] through to this CPU.
pub(super) fn set_up_cpu(affinity: u64) {
    let both = 1 << CALL | 1 << TIMER;
    match gic() {
        Gic::V2 {
            distributor,
            interface,
        } => {
            let target = distributor.at(GICD_ITARGETSR0).read() as u8;
            TARGETS[percpu::current().index()].store(target, Relaxed);
            distributor.at(ISENABLER0).write(both);
            interface.at(GICC_PMR).write(LOWEST_PRIORITY);
            interface.at(GICC_CTLR).write(1);
        }
        Gic::V3 { redistributors } => {
            let own = find_redistributor(redistributors, affinity);
            // Clears ProcessorSleep, and waits for ChildrenAsleep to follow.
            own.at(GICR_WAKER).write(0);
            wait_until_clear(own.at(GICR_WAKER), 1 << 2);
            own.at(FRAME_BYTES + IGROUPR0).write(u32::MAX);
            own.at(FRAME_BYTES + ISENABLER0).write(both);
            // SAFETY: this only lets in interrupts that have handlers.
            unsafe {
                asm!(
                    "msr icc_sre_el1, {on}", "isb",
                    "msr icc_pmr_el1, {lowest}", "msr icc_igrpen1_el1, {on}", "isb",
                    on = in(reg) 1_u64, lowest = in(reg) u64::from(LOWEST_PRIORITY),
                    options(nostack, preserves_flags),
                );
            }
        }
    }
}

fn find_redistributor(mut block: Block, affinity: u64) -> Block {
    const VLPIS: u32 = 1 << 1;
    const LAST: u32 = 1 << 4;
    let packed = (affinity >> 32 << 24 | affinity & 0xff_ffff) as u32;
    while block.at(GICR_TYPER + 4).read() != packed {
        let kind = block.at(GICR_TYPER).read();
        assert!(
            kind & LAST == 0,
            "the GIC has no redistributor for this CPU"
        );
        block.0 += FRAME_BYTES * if kind & VLPIS == 0 { 2 } else { 4 };
    }
    block
}

/// Raises [`CALL`] on `cpu`, which sees all that was stored before.
pub(super) fn raise(cpu: CpuId) {
    // SAFETY: it only waits for earlier accesses.
    unsafe { asm!("dsb ish", options(nostack, preserves_flags)) };
    match gic() {
        Gic::V2 { distributor, .. } => {
            let target = u32::from(TARGETS[cpu.index()].load(Relaxed));
            distributor.at(GICD_SGIR).write(target << 16 | CALL);
        }
        Gic::V3 { .. } => {
            let [aff0, aff1, aff2, _, aff3, ..] = cpu.hardware_id().to_le_bytes().map(u64::from);
            let cluster = aff3 << 48 | (aff0 / 16) << 44 | aff2 << 32 | aff1 << 16;
            let command = cluster | u64::from(CALL) << 24 | 1 << (aff0 % 16);
            // SAFETY: the interrupt has a handler.
            unsafe { asm!("msr icc_sgi1r_el1, {}", "isb", in(reg) command, options(nostack)) };
        }
    }
}

/// Gives `handler` the number of the interrupt that is waiting, if one still is, and then ends it.
pub(super) fn take(handler: impl FnOnce(u32)) {
    let handle = |number| {
        // SAFETY: it only keeps the handler's reads from coming before the interrupt was taken.
        unsafe { asm!("dsb sy", options(nostack, preserves_flags)) };
        (number < SPECIAL).then(|| handler(number)).is_some()
    };
    match gic() {
        Gic::V2 { interface, .. } => {
            // The higher bits name the sender.
            let taken = interface.at(GICC_IAR).read();
            if handle(taken & 0x3ff) {
                interface.at(GICC_EOIR).write(taken);
            }
        }
        Gic::V3 { .. } => {
            let taken: u64;
            // SAFETY: this only takes the interrupt.
            unsafe { asm!("mrs {}, icc_iar1_el1", out(reg) taken, options(nostack)) };
            if handle(taken as u32) {
                // SAFETY: this only lets the next one in.
                unsafe { asm!("msr icc_eoir1_el1, {}", "isb", in(reg) taken, options(nostack)) };
            }
        }
    }
}
