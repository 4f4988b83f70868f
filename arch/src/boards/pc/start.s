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
    .quad 0, {CODE_DESCRIPTOR}, {CODE32_DESCRIPTOR}, {DATA_DESCRIPTOR}

// Any other CPU starts in a copy of this, in real mode, and goes on in the image.
.code16
.global __runheap_trampoline, __runheap_trampoline_end
__runheap_trampoline:
    lgdtl %cs:(.Lgdt_pointer - __runheap_trampoline)
    mov $1, %eax                    // Protected mode, and caches on.
    mov %eax, %cr0
    ljmpl $16, $.Lother_cpu
.Lgdt_pointer:
    .short 4 * 8 - 1
    .long .Lgdt
__runheap_trampoline_end:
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
    mov $.Lboot_cpu_64, %esi
    jmp .Llong_mode

.Lother_cpu:
    mov $24, %eax
    mov %eax, %ds
    mov $.Lother_cpu_64, %esi

// Enters long mode on the boot tables, and goes on at esi.
.Llong_mode:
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
    mov %esi, %esi
    xor %ebp, %ebp                  // Backtraces end here.
    xor %edx, %edx
    mov $0xc0000101, %ecx           // The gs base, to be written from edx:eax.
    jmp *%rsi

.Lboot_cpu_64:
    mov ${per_cpu}, %eax
    wrmsr
    mov $(__runheap_stacks + {MAIN_STACK_TOP}), %esp
    mov %ebx, %edi
    call {start}
    ud2

.Lother_cpu_64:
    xchg %rax, {starting}
    test %rax, %rax
    jz 3f                           // The boot CPU has given up on this one.
    wrmsr
    mov {starting_cr3}, %rcx
    mov %rcx, %cr3
    mov {STACK_TOP}(%rax), %rsp
    lidt {starting_idt}             // Instrumented Rust can take a page fault at its first access.
    call {run_other}
3:  hlt
    jmp 3b
.popsection
