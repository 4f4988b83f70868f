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

    .note.pvh : ALIGN(4K) {
        __rodata_start = .;
        KEEP(*(.note.pvh))
    } :rodata :note
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) } :rodata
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
    .stacks (NOLOAD) : ALIGN(4K) {
        KEEP(*(.stacks))
        __image_end = .;
    } :data

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

INCLUDE defmt.x
