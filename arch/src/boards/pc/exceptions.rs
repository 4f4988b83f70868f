//! The way in for every vector. What no handler takes ends the run, with a report of what and where.

use core::arch::global_asm;
use core::{fmt, iter};

use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::port::Port;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::idt::{Entry, ExceptionVector as Vector, PageFaultErrorCode};

use super::interrupts::{self, Interrupted};
use super::layout::{self, Stack};
use super::{apic, tasks};

const STUB_BYTES: u64 = 16;

/// A bit for each vector for which the CPU pushes an error code.
const WITH_ERROR_CODE: u32 = 1 << 8 | 0b1_1111 << 10 | 1 << 17 | 1 << 21 | 0b11 << 29;

global_asm!(
    include_str!("exceptions.s"),
    STUB_BYTES = const STUB_BYTES,
    WITH_ERROR_CODE = const WITH_ERROR_CODE,
    handle = sym handle,
    options(att_syntax),
);

/// What the stub and the CPU pushed, from the top of the stack.
#[repr(C)]
struct Exception {
    cr2: u64,
    rbp: usize,
    _saved: [u64; 10],
    vector: u64,
    error_code: u64,
    rip: usize,
    cs: u64,
    rflags: u64,
    rsp: u64,
}

/// Routes every vector to [`handle`]. The segments must be in place.
pub(super) fn install() {
    static IDT: Once<[Entry<extern "C" fn()>; 256]> = Once::new();

    let idt = IDT.call_once(|| core::array::from_fn(|vector| gate(vector as u8)));
    let pointer = DescriptorTablePointer {
        base: VirtAddr::from_ptr(idt),
        limit: size_of_val(idt) as u16 - 1,
    };
    // SAFETY: the table is static, and each of its gates leads to a stub.
    unsafe { x86_64::instructions::tables::lidt(&pointer) };

    // The firmware leaves the timer on vector 8, where it would look like a double fault.
    for mask_register in [0x21, 0xa1] {
        // SAFETY: this masks the lines of the two 8259 controllers, and touches no memory.
        unsafe { Port::<u8>::new(mask_register).write(0xff) };
    }
}

fn gate(vector: u8) -> Entry<extern "C" fn()> {
    let stubs = VirtAddr::new(layout::exception_stubs().start);
    let stack = match exception_at(vector) {
        Some((Vector::Double, _)) => Some(Stack::DoubleFault),
        Some((Vector::MachineCheck, _)) => Some(Stack::MachineCheck),
        _ => None,
    };

    let mut entry = Entry::missing();
    // SAFETY: this is the address of the vector's own stub.
    let options = unsafe { entry.set_handler_addr(stubs + STUB_BYTES * u64::from(vector)) };
    if let Some(stack) = stack {
        // SAFETY: `Segments::install` puts this stack in the table, and no other vector uses it.
        unsafe { options.set_stack_index(stack.table_index()) };
    }
    entry
}

extern "C" fn handle(exception: &Exception) {
    let at = Interrupted {
        rip: exception.rip,
        rbp: exception.rbp,
        rsp: exception.rsp as usize,
        cs: exception.cs as u16,
        rflags: exception.rflags,
    };
    let (vector, cr2) = (exception.vector as u8, exception.cr2 as usize);
    if !interrupts::dispatch(vector, exception.error_code, cr2, &at) {
        runheap_guest::report_fault(exception, iter::once(at.rip).chain(at.callers()));
    }
    if vector == apic::vector::TIMER {
        tasks::preempt(&at);
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.cr2;
        let is_guard = layout::is_stack_guard(address) || tasks::is_overflow(address, self.rsp);
        let code = PageFaultErrorCode::from_bits_retain(self.error_code);
        // A fault on a page that is mapped is in the stack itself.
        let is_guard = is_guard && !code.contains(PageFaultErrorCode::PROTECTION_VIOLATION);
        match exception_at(self.vector as u8) {
            // An overflow is mostly a double fault, as the page fault's own frame can't be pushed.
            Some((Vector::Page | Vector::Double, _)) if is_guard => {
                write!(f, "stack overflow: the guard page was hit at {address:#x}")?;
            }
            #[cfg(feature = "paging")]
            Some((Vector::Page, _)) if is_use_after_free(self.error_code, address) => {
                let wrote = code.contains(PageFaultErrorCode::CAUSED_BY_WRITE);
                let access = if wrote { "write to" } else { "read of" };
                write!(f, "use after free: {access} a freed page at {address:#x}")?;
            }
            Some((Vector::Page, _)) => {
                write!(f, "page fault: {} at {address:#x}", page_fault_cause(code))?;
            }
            Some((_, name)) => {
                write!(f, "{name} (vector {}", self.vector)?;
                if WITH_ERROR_CODE >> self.vector & 1 == 1 {
                    write!(f, ", error code {:#x}", self.error_code)?;
                }
                f.write_str(")")?;
            }
            None => write!(f, "unexpected interrupt (vector {})", self.vector)?,
        }
        write!(f, ", with rip {:#x} and rsp {:#x}", self.rip, self.rsp)
    }
}

#[cfg(feature = "paging")]
fn is_use_after_free(error_code: u64, address: u64) -> bool {
    use PageFaultErrorCode as Code;
    let other_causes = Code::PROTECTION_VIOLATION | Code::INSTRUCTION_FETCH;
    !Code::from_bits_retain(error_code).intersects(other_causes)
        && crate::x86::paging::is_use_after_free(VirtAddr::new_truncate(address))
}

fn page_fault_cause(code: PageFaultErrorCode) -> &'static str {
    use PageFaultErrorCode as Code;
    let mapped = code.contains(Code::PROTECTION_VIOLATION);
    if code.contains(Code::MALFORMED_TABLE) {
        "reserved bit in the page table entry"
    } else if code.contains(Code::INSTRUCTION_FETCH) {
        if mapped {
            "jump to a no-execute page"
        } else {
            "jump to an unmapped page"
        }
    } else if code.contains(Code::CAUSED_BY_WRITE) {
        if mapped {
            "write to a read-only page"
        } else {
            "write to an unmapped page"
        }
    } else if mapped {
        "read of a protected page"
    } else {
        "read of an unmapped page"
    }
}

/// The exception that has this vector, and its name.
fn exception_at(vector: u8) -> Option<(Vector, &'static str)> {
    NAMES.into_iter().find(|&(it, _)| it as u8 == vector)
}

const NAMES: [(Vector, &str); 23] = [
    (Vector::Division, "divide error"),
    (Vector::Debug, "debug exception"),
    (Vector::NonMaskableInterrupt, "non-maskable interrupt"),
    (Vector::Breakpoint, "breakpoint"),
    (Vector::Overflow, "overflow"),
    (Vector::BoundRange, "bound range exceeded"),
    (Vector::InvalidOpcode, "invalid opcode"),
    (
        Vector::DeviceNotAvailable,
        "floating-point unit not available",
    ),
    (Vector::Double, "double fault"),
    (Vector::InvalidTss, "invalid task state segment"),
    (Vector::SegmentNotPresent, "segment not present"),
    (Vector::Stack, "stack-segment fault"),
    (Vector::GeneralProtection, "general protection fault"),
    (Vector::Page, "page fault"),
    (Vector::X87FloatingPoint, "floating-point exception"),
    (Vector::AlignmentCheck, "alignment check"),
    (Vector::MachineCheck, "machine check"),
    (Vector::SimdFloatingPoint, "floating-point exception"),
    (Vector::Virtualization, "virtualization exception"),
    (Vector::ControlProtection, "control protection fault"),
    (Vector::HypervisorInjection, "hypervisor injection"),
    (Vector::VmmCommunication, "VMM communication exception"),
    (Vector::Security, "security exception"),
];
