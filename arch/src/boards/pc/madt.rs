//! The CPUs in ACPI's table of interrupt controllers.

use core::ptr::NonNull;

use acpi::madt::{Madt, MadtEntry};
use acpi::{AcpiHandler, AcpiTables, PhysicalMapping};
use x86_64::PhysAddr;

use super::layout::window;
use super::percpu;

/// In an entry's flags: the CPU is plugged in.
const ENABLED: u32 = 1;
/// The APIC id that means every CPU, and that firmware gives to entries that it does not use. The
/// xAPIC cannot reach any above it.
const BROADCAST: u32 = 0xff;

#[derive(Clone)]
struct Window;

impl AcpiHandler for Window {
    unsafe fn map_physical_region<T>(&self, start: usize, len: usize) -> PhysicalMapping<Self, T> {
        // SAFETY: the window is far from null, and covers the first 4 GiB, where the tables are.
        unsafe {
            let mapped = NonNull::new_unchecked(window(PhysAddr::new(start as u64)));
            PhysicalMapping::new(start, mapped, len, len, Self)
        }
    }

    fn unmap_physical_region<T>(_: &PhysicalMapping<Self, T>) {}
}

/// Numbers the CPUs that the table lists. With no valid table, the boot CPU is the only one.
///
/// # Safety
/// `rsdp` is the address that the loader gave for ACPI's root pointer, if it gave one.
pub(super) unsafe fn add_cpus(rsdp: Option<PhysAddr>) {
    let tables = match rsdp {
        // SAFETY: the caller's promise.
        Some(rsdp) => unsafe { AcpiTables::from_rsdp(Window, rsdp.as_u64() as usize) },
        // SAFETY: the search reads only the BIOS's areas, below 1 MiB, and takes only a pointer
        // whose signature and checksum are right. Firecracker leaves its own there.
        None => unsafe { AcpiTables::search_for_rsdp_bios(Window) },
    };
    let Ok(madt) = tables.and_then(|tables| tables.find_table::<Madt>()) else {
        return;
    };
    for entry in madt.get().entries() {
        #[cfg(feature = "profiler")]
        super::nmi_timer::note(&entry);
        let (apic_id, flags) = match entry {
            MadtEntry::LocalApic(cpu) => (cpu.apic_id.into(), cpu.flags),
            // Cloud Hypervisor lists every CPU this way, however small its id.
            MadtEntry::LocalX2Apic(cpu) => (cpu.x2apic_id, cpu.flags),
            _ => continue,
        };
        if apic_id < BROADCAST {
            percpu::add(apic_id.into(), flags & ENABLED != 0);
        }
    }
}
