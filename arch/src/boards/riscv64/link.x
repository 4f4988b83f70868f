/* QEMU's virt. The real end of RAM is in the device tree.

   The code is in flash, not RAM. defmt names a log by an address near zero, and an instruction
   reaches only 2 GiB, which from RAM is not that far down. */
MEMORY {
    CODE : ORIGIN = 0x20000000, LENGTH = 32M
    RESET : ORIGIN = 0x80000000, LENGTH = 1M
    RAM : ORIGIN = 0x80100000, LENGTH = 8M
}
/* The first hart's stack, and its crash stack. */
STACK_BYTES = 256K + 32K;

SECTIONS {
    .reset : { KEEP(*(.reset)) } > RESET
}
