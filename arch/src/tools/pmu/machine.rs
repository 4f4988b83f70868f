//! What the drivers need from a kernel.

/// The CPU refused an access to an MSR, with a general protection fault.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Fault {
    /// The register's address.
    pub msr: u32,
}

/// The model-specific registers of whichever CPU makes the call. An NMI handler may call it.
///
/// On bare metal, `NativeMsrs` implements this for any kernel.
pub trait Msrs {
    /// EAX, EBX, ECX and EDX of subleaf 0 of a CPUID leaf, which says what registers there are.
    fn cpuid(&self, leaf: u32) -> [u32; 4];

    /// Reads a register.
    fn read(&self, msr: u32) -> Result<u64, Fault>;

    /// Writes a register.
    ///
    /// # Safety
    /// The write must not break the kernel. None to a performance counter or its controls does.
    unsafe fn write(&self, msr: u32, value: u64) -> Result<(), Fault>;

    /// The time-stamp counter, by which periods are throttled and the profiler's timer is tried.
    /// On bare metal the default reads it. Elsewhere, where the registers are simulated, the default
    /// is `None`: then only an overflow within its own handler throttles, and no timer is tried.
    fn timestamp(&self) -> Option<u64> {
        #[cfg(all(target_os = "none", target_arch = "x86_64"))]
        // SAFETY: every 64-bit CPU has the counter, and ring 0 may always read it.
        return Some(unsafe { core::arch::x86_64::_rdtsc() });
        #[cfg(not(all(target_os = "none", target_arch = "x86_64")))]
        None
    }
}

/// An entry in the local APIC's vector table. As a number, it is the register's offset.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lvt {
    /// What a counter's overflow raises.
    Performance = 0x340,
    /// What the APIC's own errors raise.
    Error = 0x370,
}

/// A kernel's CPUs, numbered from zero.
///
/// An NMI handler calls `msrs`, `current_cpu` and `write_apic`, so they must take no lock.
pub trait Machine: Sync {
    /// The current CPU's registers.
    fn msrs(&self) -> &dyn Msrs;

    /// One more than the highest number that a CPU can ever have.
    fn possible_cpus(&self) -> usize;

    /// Whether the CPU is running the kernel.
    fn is_online(&self, cpu: usize) -> bool;

    /// The CPU that makes the call.
    fn current_cpu(&self) -> usize;

    /// Calls `work` once on an online CPU, which may be the current one, and waits for it.
    fn run_on(&self, cpu: usize, work: &mut (dyn FnMut() + Send));

    /// Reads an entry of the current CPU's local APIC.
    fn read_apic(&self, entry: Lvt) -> u32;

    /// Writes it.
    ///
    /// # Safety
    /// The write must not break the kernel. The drivers only route the counters' interrupt to the
    /// NMI, mask the error interrupt for a moment, and put both back.
    unsafe fn write_apic(&self, entry: Lvt, value: u32);
}

/// Runs `work` on a CPU. `None` if the machine did not.
pub(crate) fn ask<R: Send>(
    machine: &dyn Machine,
    cpu: usize,
    mut work: impl FnMut(Registers<'_>) -> R + Send,
) -> Option<R> {
    let mut answer = None;
    machine.run_on(cpu, &mut || answer = Some(work(Registers(machine))));
    answer
}

const LVT_NMI: u32 = 0x400;
const LVT_MASKED: u32 = 1 << 16;

/// The current CPU's performance registers.
///
/// # Invariants
/// **Described**: each address written comes from the driver that this CPU's CPUID chose.
#[derive(Clone, Copy)]
pub(crate) struct Registers<'a>(pub(super) &'a dyn Machine);

impl Registers<'_> {
    pub(super) fn cpuid(self, leaf: u32) -> [u32; 4] {
        self.0.msrs().cpuid(leaf)
    }

    pub(super) fn timestamp(self) -> Option<u64> {
        self.0.msrs().timestamp()
    }

    pub(super) fn read(self, msr: u32) -> Result<u64, Fault> {
        self.0.msrs().read(msr)
    }

    pub(super) fn write(self, msr: u32, value: u64) -> Result<(), Fault> {
        // SAFETY: by *Described*, this is a performance counter or one of its controls.
        unsafe { self.0.msrs().write(msr, value) }
    }

    /// Sets the bits under `mask`, and keeps the others.
    pub(super) fn update(self, msr: u32, mask: u64, bits: u64) -> Result<(), Fault> {
        self.write(msr, self.read(msr)? & !mask | bits)
    }

    pub(super) fn interrupt_route(self) -> u32 {
        self.0.read_apic(Lvt::Performance)
    }

    /// Makes an overflow an NMI. Intel's CPUs mask the entry again as they deliver one.
    pub(super) fn route_to_nmi(self) {
        // SAFETY: this is one of the writes that `write_apic` names.
        unsafe { self.0.write_apic(Lvt::Performance, LVT_NMI) };
    }

    pub(super) fn restore_route(self, route: u32) {
        let error_route = self.0.read_apic(Lvt::Error);
        // SAFETY: these are the writes that `write_apic` names. The old entry may hold vector 0,
        // which the APIC reports as an error even when it is masked.
        unsafe {
            self.0.write_apic(Lvt::Error, error_route | LVT_MASKED);
            self.0.write_apic(Lvt::Performance, route);
            self.0.write_apic(Lvt::Error, error_route);
        }
    }
}
