// What instrumented code calls, and the handler that maps the shadow. All of it is assembly so that
// none of it is instrumented: it takes no lock, calls nothing else, and cannot come back to itself.

.pushsection .text.runheap_working_set, "ax"

.macro runheap_function name
.balign 16
.global \name
.type \name, @function
\name:
.endm

.irp bytes, 1, 2, 4, 8, 16
runheap_function __sanitizer_cov_load\bytes
    lea \bytes-1(%rdi), %rsi
    mov ${READ}, %edx
    jmp .Lmark
runheap_function __sanitizer_cov_store\bytes
    lea \bytes-1(%rdi), %rsi
    mov ${WRITE}, %edx
    jmp .Lmark
.endr

// The linker sends each call of these functions here. The real one goes first, so that a wild
// length faults as it would have. r8 to r11 outlast .Lmark.
runheap_function __wrap_memcpy
    lea __real_memcpy(%rip), %rax
    jmp 1f
runheap_function __wrap_memmove
    lea __real_memmove(%rip), %rax
1:  push %rdi
    push %rsi
    push %rdx
    call *%rax
    pop %r8
    pop %rdi
    mov ${READ}, %edx
    call .Lmark_r8_bytes
.Lwrote:
    mov (%rsp), %rdi
    mov ${WRITE}, %edx
    call .Lmark_r8_bytes
    pop %rax
    ret

runheap_function __wrap_memset
    push %rdi
    push %rdx
    push %rdx                       // Keeps the stack aligned.
    call __real_memset
    pop %r8
    pop %r8
    jmp .Lwrote

// A comparison reads only as far as the first difference, so this one makes its own.
runheap_function __wrap_memcmp
runheap_function __wrap_bcmp
    xor %r8d, %r8d
    xor %r9d, %r9d
1:  cmp %rdx, %r8
    je 2f
    movzbl (%rdi, %r8), %r9d
    movzbl (%rsi, %r8), %eax
    inc %r8
    sub %eax, %r9d
    jz 1b
2:  mov %rsi, %r10
    mov ${READ}, %edx
    call .Lmark_r8_bytes
    mov %r10, %rdi
    call .Lmark_r8_bytes
    mov %r9d, %eax
    ret

.Lmark_r8_bytes:
    test %r8, %r8
    jz 3f
    lea -1(%rdi, %r8), %rsi

// Sets the bits dl for each line from the byte at rdi to that at rsi. It keeps rdx.
.Lmark:
    mov {first}(%rip), %rax         // Each is read once, as another CPU may be changing it.
    mov {last}(%rip), %rcx
    cmp %rax, %rdi
    cmovb %rax, %rdi
    cmp %rcx, %rsi
    cmova %rcx, %rsi
    cmp %rsi, %rdi
    ja 3f                           // Out of range, as everything is between measurements.
    mov %rdi, %rax
    sub {arena}+{WINDOW}(%rip), %rax
    sub {arena}+{START}(%rip), %rax
    cmp {arena}+{BYTES}(%rip), %rax
    jb 3f                           // The tool's own memory.
    shr ${LINE_SHIFT}, %rdi
    shr ${LINE_SHIFT}, %rsi
1:  movabs ${SHADOW_BYTES}-1, %rax
    and %rdi, %rax
    movabs ${SHADOW_START}, %rcx
    add %rcx, %rax
    movzbl (%rax), %ecx
    not %ecx
    test %dl, %cl
    jz 2f                           // Skipping the store keeps the shadow's line shared.
    lock or %dl, (%rax)
2:  inc %rdi
    cmp %rsi, %rdi
    jbe 1b
3:  ret

// The page-fault gate leads here. A fault of a hook gets its page of shadow, in the way of
// `Tree::make`. Any other goes on to the kernel's handler, with the stack as the CPU left it.
runheap_function __runheap_shadow_fault
    push %rax
    push %rcx
    lea .Lmark(%rip), %rax
    cmp %rax, 24(%rsp)              // The saved rip, above the error code.
    jb 1f
    lea __runheap_shadow_fault(%rip), %rax
    cmp %rax, 24(%rsp)
    jae 1f
    mov %cr2, %rax
    movabs ${SHADOW_START}, %rcx
    sub %rcx, %rax
    movabs ${SHADOW_BYTES}, %rcx
    cmp %rcx, %rax
    jb 2f
1:  pop %rcx
    pop %rax
    jmp *{kernel_handler}(%rip)

2:  .irp register, rdx, rsi, rdi, r8
    push %\register
    .endr
    mov %cr2, %rsi
    mov {arena}+{START}(%rip), %rax
    add ${ROOT}, %rax
    mov $39, %ecx
.Lnext_level:                       // rax leads to a table, whose index is at bit cl of rsi.
    call .Lentry
    mov (%rdi), %rax
    test %rax, %rax
    jnz 5f
    mov $4096, %edx
    lock xadd %rdx, {arena}+{NEXT}(%rip)
    cmp {arena}+{BYTES}(%rip), %rdx
    jb 4f
    lea -12(%rcx), %edx             // No frame is left, so take this level's sink: number (cl-12)/9.
    shr $3, %edx
    shl $12, %edx
    add ${SINKS}, %rdx
4:  add {arena}+{START}(%rip), %rdx
    or ${LINK}, %rdx
    lock cmpxchg %rdx, (%rdi)
    cmovz %rdx, %rax
5:  cmp $39, %ecx
    cmove %rax, %r8
    sub $9, %ecx
    cmp $12, %ecx
    jae .Lnext_level

    mov %cr3, %rax                  // Share the branch with the current address space.
    mov $39, %ecx
    call .Lentry
    or {no_execute}(%rip), %r8
    mov %r8, (%rdi)
    .irp register, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    add $8, %rsp
    iretq

// Points rdi at the entry for bit cl of rsi, in the table that rax leads to. It spoils rdx.
.Lentry:
    movabs ${FRAME}, %rdi
    and %rax, %rdi
    add {arena}+{WINDOW}(%rip), %rdi
    mov %rsi, %rdx
    shr %cl, %rdx
    and $511, %edx
    lea (%rdi, %rdx, 8), %rdi
    ret

.purgem runheap_function
.popsection
