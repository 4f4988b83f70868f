// One entry stub for each vector, {STUB_BYTES} bytes apart. Each completes an `Exception` on the
// stack and passes it to Rust, which returns only if the interrupted code may go on. The target has
// no red zone and uses no vector registers, so there is nothing more to save.

.pushsection .text.exceptions, "ax"
.balign {STUB_BYTES}
.global __runheap_exception_stubs
__runheap_exception_stubs:
.set .Lvector, 0
.rept 256
    .balign {STUB_BYTES}
    .if .Lvector >= 32
        push $0
    .elseif (({WITH_ERROR_CODE} >> .Lvector) & 1) == 0
        push $0
    .endif
    push $.Lvector
    jmp .Lcommon
    .set .Lvector, .Lvector + 1
.endr

.Lcommon:
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx, rbp
    push %\register
    .endr
    mov %cr2, %rax
    push %rax
    mov %rsp, %rbx
    mov %rsp, %rdi
    and $-16, %rsp
    cld
    call {handle}
    mov %rbx, %rsp

    // This may have interrupted a page fault's entry, and then had a page fault of its own.
    pop %rax
    mov %cr2, %rcx
    cmp %rax, %rcx
    je 1f
    mov %rax, %cr2
1:
    .irp register, rbp, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    add $16, %rsp
    iretq
.global __runheap_exception_stubs_end
__runheap_exception_stubs_end:
.popsection
