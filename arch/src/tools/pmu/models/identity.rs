//! What CPUID says.

use crate::tools::pmu::Model;
use crate::tools::pmu::machine::Registers;

#[derive(Clone, Copy)]
pub(super) enum Vendor {
    Intel,
    /// Hygon too.
    Amd,
    Other,
}

pub(super) struct Identity<'a> {
    pub(super) cpu: Registers<'a>,
    pub(super) vendor: Vendor,
    pub(super) family: u32,
    pub(super) model: u32,
}

/// The `len` bits of `word` from bit `low` up.
pub(super) const fn bits(word: u32, low: u32, len: u32) -> u32 {
    word >> low & ((1 << len) - 1)
}

pub(super) const fn bit(word: u32, index: u32) -> bool {
    bits(word, index, 1) == 1
}

impl<'a> Identity<'a> {
    pub(super) fn of(cpu: Registers<'a>) -> Self {
        let [_, ebx, ecx, edx] = cpu.cpuid(0);
        let vendor = match [ebx, edx, ecx].map(u32::to_le_bytes).as_flattened() {
            b"GenuineIntel" => Vendor::Intel,
            b"AuthenticAMD" | b"HygonGenuine" => Vendor::Amd,
            _ => Vendor::Other,
        };
        let [signature, ..] = leaf(cpu, 1);
        let (mut family, mut model) = (bits(signature, 8, 4), bits(signature, 4, 4));
        if family == 15 {
            family += bits(signature, 20, 8);
        }
        if family >= 6 {
            model |= bits(signature, 16, 4) << 4;
        }
        Self {
            cpu,
            vendor,
            family,
            model,
        }
    }

    /// A leaf, or zeros if the CPU has none of that number.
    pub(super) fn leaf(&self, number: u32) -> [u32; 4] {
        leaf(self.cpu, number)
    }

    pub(super) fn has_apic(&self) -> bool {
        bit(self.leaf(1)[3], 9)
    }

    /// Whether a hypervisor says that it is there.
    pub(super) fn is_virtual(&self) -> bool {
        bit(self.leaf(1)[2], 31)
    }

    /// OProfile's name for the CPU, or `timer` where it has none.
    pub(super) fn cpu_type(&self, pmu: Model) -> &'static str {
        match (pmu, self.vendor, self.family, self.model) {
            (Model::None, ..) => "timer",
            (Model::P4, ..) => "i386/p4",
            (Model::P4HyperThreaded, ..) => "i386/p4-ht",
            (_, Vendor::Intel, 6, 0..=2) => "i386/ppro",
            (_, Vendor::Intel, 6, 3..=5) => "i386/pii",
            (_, Vendor::Intel, 6, 6..=8 | 10 | 11) => "i386/piii",
            (_, Vendor::Intel, 6, 9 | 13) => "i386/p6_mobile",
            (_, Vendor::Intel, 6, 14) => "i386/core",
            (_, Vendor::Intel, 6, 15 | 22 | 23 | 29) => "i386/core_2",
            (_, Vendor::Intel, 6, 26 | 30 | 46) => "i386/core_i7",
            (_, Vendor::Intel, 6, 28) => "i386/atom",
            (Model::IntelArchitectural, ..) => "i386/arch_perfmon",
            (_, Vendor::Amd, 6, _) => "i386/athlon",
            (_, Vendor::Amd, 0xf, _) => "x86-64/hammer",
            (_, Vendor::Amd, 0x10, _) => "x86-64/family10",
            (_, Vendor::Amd, 0x11, _) => "x86-64/family11h",
            (_, Vendor::Amd, 0x12, _) => "x86-64/family12h",
            (_, Vendor::Amd, 0x14, _) => "x86-64/family14h",
            (_, Vendor::Amd, 0x15, _) => "x86-64/family15h",
            _ => "timer",
        }
    }
}

/// Past its last leaf, an Intel CPU repeats that leaf, so the limit has to be asked for first.
fn leaf(cpu: Registers<'_>, number: u32) -> [u32; 4] {
    let [last, ..] = cpu.cpuid(number & 0x8000_0000);
    if number <= last {
        cpu.cpuid(number)
    } else {
        [0; 4]
    }
}
