// One entry stub for each vector, {STUB_BYTES} bytes apart. Each completes an `Exception` on the
// stack and passes it to Rust.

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
    push %rbp
    mov %rsp, %rdi
    and $-16, %rsp
    cld
    call {report}
    ud2
.popsection
