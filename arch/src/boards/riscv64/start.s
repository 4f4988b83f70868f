// The entry from reset, which every hart takes. QEMU passes the device tree's address in a1.

.pushsection .reset, "ax"
.global __runheap_start
__runheap_start:
    la t0, __runheap_exception_stubs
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

    csrr t0, mhartid
    bnez t0, __runheap_park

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

4:  la tp, {per_cpu}
    la sp, __stack_top
    li t0, {CRASH_STACK_BYTES}
    sub sp, sp, t0
    sd sp, {STACK_TOP}(tp)
    // A frame pointer of zero ends backtraces.
    li s0, 0
    mv a0, a1
    call {start}

// A hart that is offline sleeps until another interrupts it. Only then are the statics ready.
.global __runheap_park
__runheap_park:
    csrci mstatus, 1 << 3
    csrwi mie, {MSI}
5:  wfi
    csrr t0, mip
    andi t0, t0, {MSI}
    beqz t0, 5b
    csrr t1, mhartid
    slli t0, t1, 2
    li t2, {MSIP}
    add t0, t0, t2
    sw zero, (t0)
    fence iorw, iorw
    la t0, {starting}
    ld tp, (t0)
    beqz tp, 5b
    fence r, rw
    ld t0, {HARDWARE_ID}(tp)
    bne t0, t1, 5b

    // Entries 3 and 4 (L, TOR, R) make its fence read-only. From its second start they are locked.
    ld sp, {STACK_TOP}(tp)
    li t0, {STACK_BYTES}
    sub t0, sp, t0
    li t1, {FENCE_BYTES}
    sub t1, t0, t1
    srli t1, t1, 2
    csrw pmpaddr3, t1
    srli t0, t0, 2
    csrw pmpaddr4, t0
    li t0, 0x89 << 32
    csrs pmpcfg0, t0
    sfence.vma
    li s0, 0
    call {run_other}
.popsection
