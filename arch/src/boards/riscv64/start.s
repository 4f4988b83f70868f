// The entries from reset and from every trap. QEMU passes the device tree's address in a1.

.section .reset, "ax"
.global __runheap_start
__runheap_start:
    csrr t0, mhartid
    bnez t0, 5f
    la sp, __stack_top
    la t0, __runheap_trap
    csrw mtvec, t0
    // mstatus.FS: the compiler may use floating point.
    li t0, 1 << 13
    csrs mstatus, t0

    // A locked PMP entry binds machine mode too. Entries 0 and 1 (L, TOR, X, R) make all from here
    // up to the stack read-only, and entry 2 (L, NAPOT, X, R) does so for the 32 MiB of flash.
    la t0, __runheap_start
    srli t0, t0, 2
    csrw pmpaddr0, t0
    la t0, __stack_bottom
    srli t0, t0, 2
    csrw pmpaddr1, t0
    li t0, (0x20000000 + (16 << 20) - 1) >> 2
    csrw pmpaddr2, t0
    li t0, 0x9d8d00
    csrw pmpcfg0, t0

    la t0, __data_start
    la t1, __data_end
    la t2, __data_source
1:  beq t0, t1, 2f
    ld t3, (t2)
    sd t3, (t0)
    addi t0, t0, 8
    addi t2, t2, 8
    j 1b

2:  la t0, __bss_start
    la t1, __bss_end
3:  beq t0, t1, 4f
    sd zero, (t0)
    addi t0, t0, 8
    j 3b

    // A frame pointer of zero ends backtraces.
4:  li s0, 0
    mv a0, a1
    call {start}

    // Every other hart sleeps.
5:  wfi
    j 5b

// The stack may have overflowed, and the backtrace needs it as it is. The run is over, so the
// report takes the top of the image's RAM as its stack, whatever was there.
.balign 4
__runheap_trap:
    mv a0, sp
    mv a1, s0
    csrr a2, mcause
    csrr a3, mepc
    csrr a4, mtval
    la sp, __ram_end
    call {trap}
