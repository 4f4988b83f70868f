ENTRY(start)

SECTIONS {
    . = 1M;
    .text : { KEEP(*(.multiboot)) *(.text .text.*) }
    .rodata : ALIGN(4K) { *(.rodata .rodata.*) }
    .data : ALIGN(4K) { *(.data .data.* .got) }
    .bss : ALIGN(4K) { *(.bss .bss.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
