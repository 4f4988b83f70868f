//! A steady NMI on every CPU: the PIT, routed through the I/O APIC.
//!
//! It goes to the boot CPU alone, which passes it on. A broadcast would also reach CPUs that the
//! firmware has parked or that are starting, and those have no handler.
//!
//! An NMI has no end of interrupt, and by default KVM's PIT holds back each tick until the last has
//! had one. The runner turns that off, with `-global kvm-pit.lost_tick_policy=discard`.

use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use acpi::madt::MadtEntry;
use x86_64::PhysAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::port::Port;

use super::clock::{Clock, PIT_CHANNEL_0, PIT_COMMAND, PIT_HZ};
use super::cpu::{self, CpuId};
use super::interrupts::send_nmi;
use super::layout::window;

/// From the PIT's slowest, to as fast as leaves an emulated CPU time for its work.
const HERTZ: RangeInclusive<u32> = 19..=10_000;
/// Channel 0 ticks for ever, at a count given as its low and then its high byte.
const RATE_GENERATOR: u8 = 0x34;

// In the I/O APIC, whose pins each have a pair of registers.
const DATA_OFFSET: u64 = 0x10;
const FIRST_PIN_REGISTER: u32 = 0x10;
const DELIVER_NMI: u32 = 0b100 << 8;
const MASKED: u32 = 1 << 16;

/// The address of the I/O APIC that has the ISA interrupts, or 0.
static IO_APIC: AtomicU32 = AtomicU32::new(0);
/// A bit for each pin that the PIT may be wired to. If ACPI names none it should be pin 0, but
/// QEMU's `microvm` names none and uses pin 2. No device has IRQ 2, which joins the two PICs.
static PINS: AtomicU32 = AtomicU32::new(1 << 0 | 1 << 2);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Learns from ACPI's table where the PIT is wired.
pub(super) fn note(entry: &MadtEntry<'_>) {
    match entry {
        MadtEntry::IoApic(apic) if { apic.global_system_interrupt_base } == 0 => {
            IO_APIC.store(apic.io_apic_address, Relaxed);
        }
        MadtEntry::InterruptSourceOverride(wire) => {
            let pin = 1_u32.checked_shl(wire.global_system_interrupt).unwrap_or(0);
            match wire.irq {
                0 => PINS.store(pin, Relaxed),
                _ => drop(PINS.fetch_and(!pin, Relaxed)),
            }
        }
        _ => {}
    }
}

pub(crate) fn can_tick_at(hertz: u32) -> bool {
    IO_APIC.load(Relaxed) != 0 && HERTZ.contains(&hertz)
}

pub(crate) fn start(hertz: u32) {
    if !can_tick_at(hertz) {
        return;
    }
    // Only the first calibration takes the channel, so it must not come later.
    Clock::calibrate();
    let count = (PIT_HZ / u64::from(hertz)) as u16;
    // SAFETY: these ports are the PIT's, which touches no memory.
    without_interrupts(|| unsafe {
        Port::new(PIT_COMMAND).write(RATE_GENERATOR);
        for byte in count.to_le_bytes() {
            Port::new(PIT_CHANNEL_0).write(byte);
        }
    });
    IS_RUNNING.store(true, SeqCst);
    route(DELIVER_NMI);
}

pub(crate) fn stop() {
    if IS_RUNNING.swap(false, SeqCst) {
        route(DELIVER_NMI | MASKED);
    }
}

/// Passes a tick on to the other CPUs. The NMI handler calls this.
pub(crate) fn forward() {
    if IS_RUNNING.load(SeqCst) && cpu::current() == CpuId::BOOT {
        (cpu::online().filter(|&cpu| cpu != CpuId::BOOT)).for_each(send_nmi);
    }
}

fn route(delivery: u32) {
    let pins = PINS.load(Relaxed);
    for pin in (0..u32::BITS).filter(|pin| pins >> pin & 1 == 1) {
        route_pin(pin, delivery);
    }
}

fn route_pin(pin: u32, delivery: u32) {
    let base = PhysAddr::new(IO_APIC.load(Relaxed).into());
    let low = FIRST_PIN_REGISTER + 2 * pin;
    for (register, value) in [(low + 1, CpuId::BOOT.apic_id() << 24), (low, delivery)] {
        // SAFETY: the timer has been started, so the firmware named an I/O APIC here, and the
        // window maps it. The writes concern only a pin that no device but the PIT has.
        without_interrupts(|| unsafe {
            window::<u32>(base).write_volatile(register);
            window::<u32>(base + DATA_OFFSET).write_volatile(value);
        });
    }
}
