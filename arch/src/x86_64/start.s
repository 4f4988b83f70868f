// From the PVH entry point to Rust. The loader leaves the CPU in 32-bit protected mode, with
// paging and interrupts off, and the address of `hvm_start_info` in ebx.

.pushsection .note.pvh, "a", @note
.balign 4
    .long 4, 8, 18                  // The name's size, the value's size, XEN_ELFNOTE_PHYS32_ENTRY.
    .asciz "Xen"
    .quad __runheap_start
.popsection

.pushsection .stacks, "aw", @nobits
.balign 4096
.global __runheap_stacks
__runheap_stacks:
    .skip {STACKS_BYTES}
.popsection

// These tables serve until `paging::install` has built the real ones.
.pushsection .bss.boot_tables, "aw", @nobits
.balign 4096
.Llevel4: .skip 4096
.Llevel3: .skip 4096
.Llevel2: .skip 4 * 4096
.popsection

.pushsection .rodata.boot_gdt, "a"
.balign 8
.Lgdt:
    .quad 0, {CODE_DESCRIPTOR}
.Lgdt_pointer:
    .short 2 * 8 - 1
    .long .Lgdt
.popsection

.pushsection .text.start, "ax"
.code32
.global __runheap_start
__runheap_start:
    cld
    mov $__bss_start, %edi
    mov $__bss_end, %ecx
    sub %edi, %ecx
    xor %eax, %eax
    rep stosb

    // Map the first 4 GiB twice: where they are, and in the window on physical memory.
    movl $(.Llevel3 + {TABLE}), .Llevel4
    movl $(.Llevel3 + {TABLE}), .Llevel4 + 8 * {WINDOW_SLOT}
    .irp gib, 0, 1, 2, 3
    movl $(.Llevel2 + 4096 * \gib + {TABLE}), .Llevel3 + 8 * \gib
    .endr
    mov ${HUGE_PAGE}, %eax
1:  mov %eax, .Llevel2(, %ecx, 8)
    inc %ecx
    add $(2 << 20), %eax
    jnc 1b

    mov $.Llevel4, %eax
    mov %eax, %cr3
    mov %cr4, %eax
    or ${CR4}, %eax
    mov %eax, %cr4
    mov $0xc0000080, %ecx           // EFER
    rdmsr
    or ${EFER}, %eax
    wrmsr
    mov %cr0, %eax
    or ${CR0}, %eax
    mov %eax, %cr0

    lgdt .Lgdt_pointer
    ljmp $8, $2f

.code64
    // The loader's selectors mean nothing in our tables, and a stale ss would make iretq fault.
2:  xor %eax, %eax
    .irp segment, ss, ds, es, fs, gs
    mov %eax, %\segment
    .endr
    mov $(__runheap_stacks + {MAIN_STACK_TOP}), %esp
    xor %ebp, %ebp                  // Backtraces end here.
    mov %ebx, %edi
    call {start}
    ud2
.popsection
