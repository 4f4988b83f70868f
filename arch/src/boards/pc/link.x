/* The kernel's image. The address map is drawn in mod.rs. */
ENTRY(__runheap_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE;
}

SECTIONS {
    . = 1M;
    .text : {
        __text_start = .;
        *(.text .text.*)
    } :text

    .rodata : ALIGN(4K) {
        __rodata_start = .;
        *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*)
    } :rodata
    /* QEMU pads the note's fields to the segment's alignment, which must therefore stay 4. */
    .note.pvh : { KEEP(*(.note.pvh)) } :rodata :note
    .got : { *(.got .got.*) } :rodata
    runheap_tests : { KEEP(*(runheap_tests)) } :rodata

    .data : ALIGN(4K) {
        __data_start = .;
        *(.data .data.*)
    } :data
    .bss (NOLOAD) : {
        __bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(4K);
        __bss_end = .;
    } :data
    .stacks (NOLOAD) : ALIGN(4K) { KEEP(*(.stacks)) } :data

    /* Sections that this script does not name go before this point. */
    . = ALIGN(4K);
    __image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

INCLUDE defmt.x
