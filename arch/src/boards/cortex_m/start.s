// The vector table, and the entries from reset and from every exception. ARMv6-M instructions only.

.section .entry, "a"
    .word __stack_top
    .word __runheap_start
    // The other 14 system exceptions, and 32 interrupts.
    .rept 46
    .word __runheap_exception
    .endr

.section .text.__runheap_start, "ax"
.global __runheap_start
.thumb_func
__runheap_start:
    cpsid i
    ldr r0, =__data_start
    ldr r1, =__data_end
    ldr r2, =__data_source
1:  cmp r0, r1
    beq 2f
    ldm r2!, {{r3}}
    stm r0!, {{r3}}
    b 1b

2:  ldr r0, =__bss_start
    ldr r1, =__bss_end
    // A frame pointer of zero also ends backtraces.
    movs r7, #0
3:  cmp r0, r1
    beq 4f
    stm r0!, {{r7}}
    b 3b
4:  bl {start}

// The stack may have overflowed, and the backtrace needs it as it is. The run is over, so the
// report takes the top of RAM as its stack, whatever was there.
.thumb_func
__runheap_exception:
    mov r0, sp
    mov r1, r7
    mrs r2, ipsr
    ldr r3, =__ram_end
    mov sp, r3
    bl {exception}
.ltorg
