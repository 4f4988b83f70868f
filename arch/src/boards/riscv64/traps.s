// The entry from every trap.

.pushsection .text.traps, "ax"
.option push
.option arch, +a, +d

// Saves or loads the registers that a call may change.
.macro float_registers op
    .set .Loffset, 160
    .irp register, ft0, ft1, ft2, ft3, ft4, ft5, ft6, ft7, ft8, ft9, ft10, ft11, fa0, fa1, fa2, fa3, fa4, fa5, fa6, fa7
    \op \register, .Loffset(sp)
    .set .Loffset, .Loffset + 8
    .endr
.endm
.macro integer_registers op
    .set .Loffset, 32
    .irp register, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7
    \op \register, .Loffset(sp)
    .set .Loffset, .Loffset + 8
    .endr
.endm

.balign 4
.global __runheap_exception_stubs, __runheap_exception_stubs_end
__runheap_exception_stubs:
    csrw mscratch, t0
    csrr t0, mcause
    bgez t0, 1f
    csrr t0, mscratch

    addi sp, sp, -320
    integer_registers sd
    float_registers fsd
    csrr a0, mepc
    sd a0, 8(sp)
    csrr t0, mstatus
    sd t0, 16(sp)
    frcsr t0
    sd t0, 24(sp)
    mv a1, s0
    addi a2, sp, 320
    csrr a3, mcause
    call {interrupt}

    ld t0, 16(sp)
    csrw mstatus, t0
    ld t0, 8(sp)
    csrw mepc, t0
    ld t0, 24(sp)
    fscsr t0
    // The interrupted code's `sc` must not pair with a handler's `lr`.
    sc.d zero, zero, (sp)
    float_registers fld
    integer_registers ld
    addi sp, sp, 320
    mret

    // The stack may have overflowed, and the backtrace needs it as it is.
1:  csrr a0, mepc
    mv a1, s0
    mv a2, sp
    mv a3, t0
    csrr a4, mtval
    ld sp, {STACK_TOP}(tp)
    li t0, {CRASH_STACK_BYTES}
    add sp, sp, t0
    call {exception}
__runheap_exception_stubs_end:

.purgem float_registers
.purgem integer_registers
.option pop
.popsection
