/* QEMU's virt, which puts the device tree at the start of RAM. The address map is drawn in mmu.rs. */
ENTRY(__runheap_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    stack PT_LOAD FLAGS(6);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x40200000;
    .text : {
        __text_start = .;
        *(.text .text.*)
        __text_end = .;
    } :text
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :text
    .got : { *(.got .got.*) } :text
    runheap_tests : { KEEP(*(runheap_tests)) } :text

    /* The first CPU's stack, and its crash stack. All below them is read-only. */
    .stack (NOLOAD) : ALIGN(2M) {
        __stack_bottom = .;
        . += 256K + 32K;
        __stack_top = .;
    } :stack
    .data : { *(.data .data.*) } :data
    .bss (NOLOAD) : ALIGN(16) {
        __bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(16);
        __bss_end = .;
    } :data

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

INCLUDE defmt.x
