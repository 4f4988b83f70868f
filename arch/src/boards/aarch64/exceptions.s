// The vectors. An IRQ saves what a call may change, and returns. All else ends the run.

.macro integer_pairs op
    \op x0, x1, [sp, #32]
    \op x2, x3, [sp, #48]
    \op x4, x5, [sp, #64]
    \op x6, x7, [sp, #80]
    \op x8, x9, [sp, #96]
    \op x10, x11, [sp, #112]
    \op x12, x13, [sp, #128]
    \op x14, x15, [sp, #144]
    \op x16, x17, [sp, #160]
    \op x18, x30, [sp, #176]
.endm

// All of them, as a call keeps only the lower halves of v8 to v15.
.macro vector_registers op
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \op q\n, [sp, #(192 + 16 * \n)]
    .endr
.endm

.set .Lframe_bytes, 192 + 512 * {HAS_VECTORS}

.pushsection .text.exceptions, "ax"
.balign 2048
.global __runheap_exception_stubs, __runheap_exception_stubs_end
__runheap_exception_stubs:
.irp entry, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    .balign 128
    .if \entry == 5
    b .Lirq
    .else
    mov x3, #(\entry % 4)
    b .Lfatal
    .endif
.endr

.Lirq:
    sub sp, sp, #.Lframe_bytes
    integer_pairs stp
    .if {HAS_VECTORS}
    vector_registers str
    mrs x0, fpsr
    str x0, [sp, #16]
    .endif
    mrs x0, elr_el1
    mrs x1, spsr_el1
    stp x0, x1, [sp]
    mov x1, x29
    add x2, sp, #.Lframe_bytes
    bl {interrupt}

    ldp x0, x1, [sp]
    msr elr_el1, x0
    msr spsr_el1, x1
    .if {HAS_VECTORS}
    ldr x0, [sp, #16]
    msr fpsr, x0
    vector_registers ldr
    .endif
    integer_pairs ldp
    add sp, sp, #.Lframe_bytes
    eret

// The stack may have overflowed, and the backtrace needs it as it is.
.Lfatal:
    mrs x0, elr_el1
    mov x1, x29
    mov x2, sp
    mrs x4, esr_el1
    mrs x5, far_el1
    mrs x6, tpidr_el1
    ldr x6, [x6, #{STACK_TOP}]
    add sp, x6, #{CRASH_STACK_BYTES}
    bl {exception}
__runheap_exception_stubs_end:
.popsection

.purgem integer_pairs
.purgem vector_registers
