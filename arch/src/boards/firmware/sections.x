
/* The image, in the memories CODE and RAM and with the STACK_BYTES that the board has named. */
ENTRY(__runheap_start)

SECTIONS {
    .text : {
        KEEP(*(.entry))
        __text_start = .;
        *(.text .text.*)
        __text_end = .;
    } > CODE
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > CODE
    runheap_tests : { KEEP(*(runheap_tests)) } > CODE

    .stack (NOLOAD) : ALIGN(16) {
        __stack_bottom = .;
        . += STACK_BYTES;
        __stack_top = .;
    } > RAM
    .data : ALIGN(8) {
        __data_start = .;
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(8);
        __data_end = .;
    } > RAM AT > CODE
    __data_source = LOADADDR(.data);
    .bss (NOLOAD) : ALIGN(8) {
        __bss_start = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(8);
        __bss_end = .;
    } > RAM AT > RAM
    __ram_end = ORIGIN(RAM) + LENGTH(RAM);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .ARM.exidx .ARM.exidx.* .ARM.extab.*) }
}

INCLUDE defmt.x
