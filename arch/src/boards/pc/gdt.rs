//! A CPU's segments, which in long mode matter only for its emergency stacks.

use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::tables::load_tss;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::tss::TaskStateSegment;

use super::layout::Stack;
use super::percpu::CpuId;

/// Each CPU keeps these in the outermost frame of its stack.
pub(super) struct Segments {
    tss: TaskStateSegment,
    gdt: GlobalDescriptorTable,
}

impl Segments {
    pub(super) const fn new() -> Self {
        Self {
            tss: TaskStateSegment::new(),
            gdt: GlobalDescriptorTable::new(),
        }
    }

    /// # Safety
    /// `cpu` is the current CPU, and `self` is left alone from now until that CPU is reset.
    pub(super) unsafe fn install(&mut self, cpu: CpuId) {
        for stack in Stack::EMERGENCY {
            self.tss.interrupt_stack_table[usize::from(stack.table_index())] =
                VirtAddr::new(stack.range(cpu.index()).end);
        }
        let code = self.gdt.append(Descriptor::kernel_code_segment());
        let data = self.gdt.append(Descriptor::kernel_data_segment());

        // SAFETY: the caller keeps both tables in place. Each selector names a descriptor of the
        // right kind, and no other CPU has loaded this task state segment.
        unsafe {
            let task = Descriptor::tss_segment_unchecked(&raw const self.tss);
            let task = self.gdt.append(task);
            self.gdt.load_unsafe();
            CS::set_reg(code);
            SS::set_reg(data);
            load_tss(task);
        }
    }
}
