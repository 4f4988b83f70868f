// From a Multiboot loader to `main`, in long mode, with the first GiB mapped where it is.

.pushsection .multiboot, "a"
.balign 4
    .long 0x1badb002, 0, -0x1badb002
.popsection

.pushsection .bss.start, "aw", @nobits
.balign 4096
.Ltables: .skip 3 * 4096
    .skip 64 * 1024
.Lstack_top:
.popsection

.pushsection .text.start, "ax"
.code32
.global start
start:
    mov 16(%ebx), %edi              // The command line.
    movl $(.Ltables + 4096 + 3), .Ltables
    movl $(.Ltables + 8192 + 3), .Ltables + 4096
    xor %ecx, %ecx
    mov $0x83, %eax                 // A present, writable page of 2 MiB.
1:  mov %eax, .Ltables + 8192(, %ecx, 8)
    add $(2 << 20), %eax
    inc %ecx
    cmp $512, %ecx
    jne 1b

    mov $.Ltables, %eax
    mov %eax, %cr3
    mov $0x20, %eax                 // PAE.
    mov %eax, %cr4
    mov $0xc0000080, %ecx           // EFER.
    mov $0x100, %eax                // Long mode.
    xor %edx, %edx
    wrmsr
    mov $0x80000011, %eax           // Paging.
    mov %eax, %cr0
    lgdt .Lgdt_pointer
    ljmp $8, $2f

.code64
2:  mov $.Lstack_top, %esp
    mov %edi, %edi
    call main

.Lgdt: .quad 0, 0x00af9b000000ffff
.Lgdt_pointer:
    .short 15
    .long .Lgdt
.popsection
