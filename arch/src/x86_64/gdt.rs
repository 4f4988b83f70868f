//! The boot CPU's segments, which in long mode matter only for its emergency stacks.

use spin::Once;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::tables::load_tss;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::tss::TaskStateSegment;

use super::layout::Stack;

/// # Safety
/// Called once, on the boot CPU.
pub(super) unsafe fn install() {
    static TSS: Once<TaskStateSegment> = Once::new();
    static GDT: Once<GlobalDescriptorTable> = Once::new();

    let mut tss = TaskStateSegment::new();
    for stack in Stack::EMERGENCY {
        tss.interrupt_stack_table[usize::from(stack.table_index())] = stack.top();
    }

    let mut gdt = GlobalDescriptorTable::new();
    let code = gdt.append(Descriptor::kernel_code_segment());
    let data = gdt.append(Descriptor::kernel_data_segment());
    let task = gdt.append(Descriptor::tss_segment(TSS.call_once(|| tss)));
    GDT.call_once(|| gdt).load();

    // SAFETY: each selector names a descriptor of the right kind in the table just loaded, and no
    // other CPU has loaded this task state segment.
    unsafe {
        CS::set_reg(code);
        SS::set_reg(data);
        load_tss(task);
    }
}
