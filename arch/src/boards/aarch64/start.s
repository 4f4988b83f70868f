// The entries from the loader and from PSCI. Both come at EL1 or EL2, with the MMU off.

.macro address register, symbol
    adrp \register, \symbol
    add \register, \register, :lo12:\symbol
.endm

.pushsection .text.start, "ax"
.balign 4
// x0 is the device tree's address. For an ELF file QEMU leaves it zero.
.global __runheap_start
__runheap_start:
    mov x19, #{RAM}
    cmp x0, #0
    csel x19, x19, x0, eq
    bl .Lenter_el1

    // At EL3 every CPU comes here at once. The first goes on, to report that.
    mrs x0, CurrentEL
    cmp x0, #(3 << 2)
    b.ne 5f
    mrs x0, mpidr_el1
    tst x0, #0xffffff
    b.eq 5f
4:  wfi
    b 4b

    // Until the MMU is on, stores go past the caches. A line that the loader left in them would
    // later hide those stores, or be written over them.
5:  mrs x0, ctr_el0
    ubfx x0, x0, #16, #4            // DminLine: the shortest line has 2 to this many words.
    mov x2, #4
    lsl x2, x2, x0
    address x0, __stack_bottom
    address x1, __bss_end
6:  dc civac, x0
    add x0, x0, x2
    cmp x0, x1
    b.lo 6b
    dsb sy

    address x0, __bss_start
    address x1, __bss_end
1:  cmp x0, x1
    b.eq 2f
    stp xzr, xzr, [x0], #16
    b 1b

2:  address x0, {per_cpu}
    msr tpidr_el1, x0
    address x1, __stack_top
    sub x1, x1, #{CRASH_STACK_BYTES}
    str x1, [x0, #{STACK_TOP}]
    mov sp, x1
    bl {build_tables}
    bl .Lenable_mmu
    mov x0, x19
    bl {start}

// x0 is the CPU's data.
.global __runheap_other_cpu
__runheap_other_cpu:
    mov x19, x0
    bl .Lenter_el1
    bl .Lenable_mmu
    msr tpidr_el1, x19
    ldr x0, [x19, #{STACK_TOP}]
    mov sp, x0
    bl {run_other}

.Lenter_el1:
    msr daifset, #15
    mrs x0, CurrentEL
    cmp x0, #(2 << 2)
    b.ne 3f
    // EL1 has 64 bits, the CPU's own id, the timers and floating point.
    mov x0, #(1 << 31)
    msr hcr_el2, x0
    mrs x0, mpidr_el1
    msr vmpidr_el2, x0
    mrs x0, midr_el1
    msr vpidr_el2, x0
    mov x0, #3
    msr cnthctl_el2, x0
    msr cntvoff_el2, xzr
    mov x0, #0x33ff
    msr cptr_el2, x0
    // A reset to EL2 leaves these unknown: EL1's MMU, and the id that tags its translations.
    ldr x0, ={SCTLR_OFF}
    msr sctlr_el1, x0
    msr vttbr_el2, xzr
    // If the CPU has the registers of a GIC of version 3, EL1 may use them (SRE, Enable).
    mrs x0, id_aa64pfr0_el1
    tst x0, #(0xf << 24)
    b.eq 7f
    mov x0, #9
    msr icc_sre_el2, x0
    isb
7:  mov x0, #0x3c5                  // EL1 on its own stack, with all masked.
    msr spsr_el2, x0
    adr x0, 3f
    msr elr_el2, x0
    eret
3:  msr spsel, #1
    address x0, __runheap_exception_stubs
    msr vbar_el1, x0
    mov x0, #(3 << 20)              // FPEN: the compiler may use the vector registers.
    msr cpacr_el1, x0
    isb
    mov x29, #0                     // Backtraces end here.
    ret

.Lenable_mmu:
    ldr x0, ={MAIR}
    msr mair_el1, x0
    ldr x0, ={TCR}
    msr tcr_el1, x0
    address x0, {root_table}
    msr ttbr0_el1, x0
    dsb sy
    tlbi vmalle1
    ic iallu
    dsb nsh
    isb
    ldr x0, ={SCTLR}
    msr sctlr_el1, x0
    isb
    ret
.ltorg
.popsection

.purgem address
