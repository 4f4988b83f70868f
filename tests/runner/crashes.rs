//! Each panic and fault says what happened, and where.

use crate::support::{Exits, line_of, stunt};

#[test]
fn a_panic_has_a_backtrace_with_names_lines_and_inlined_frames() {
    let assertion = line_of("stunts.rs", "the answer is");
    stunt("panic").exits(1).says(&[
        "the kernel panicked at",
        &assertion,
        "the answer is 42",
        "stunts::inlined (inlined)",
        &assertion,
        "stunts::outer",
        &line_of("stunts.rs", "inlined(black_box"),
        "stunts::main",
    ]);
}

#[test]
fn a_fault_has_a_backtrace_from_the_instruction() {
    stunt("write-null").exits(1).says(&[
        "page fault: write to an unmapped page at 0x0",
        "0: runheap_test_kernels::mishaps::write_to",
        &line_of("mishaps.rs", "mov byte ptr"),
        "stunts::main",
    ]);
}

#[test]
fn code_cannot_be_written_and_data_cannot_be_run() {
    stunt("write-code")
        .exits(1)
        .says(&["write to a read-only page"]);
    stunt("write-code-in-window")
        .exits(1)
        .says(&["write to a read-only page at 0xffff8"]);
    for name in ["execute-stack", "execute-task-stack"] {
        stunt(name).exits(1).says(&["jump to a no-execute page"]);
    }
}

#[test]
fn a_stack_overflow_is_named() {
    for name in ["overflow-stack", "overflow-task-stack"] {
        stunt(name)
            .exits(1)
            .says(&["stack overflow", "overflow_stack", "of the same"]);
    }
}

#[test]
fn other_exceptions_and_interrupts_are_named() {
    for (name, message) in [
        (
            "write-non-canonical",
            "general protection fault (vector 13, error code 0x0)",
        ),
        ("nmi", "non-maskable interrupt (vector 2)"),
        ("stray-interrupt", "unexpected interrupt (vector 200)"),
    ] {
        stunt(name).exits(1).says(&[message, "stunts::main"]);
    }
}

#[test]
fn a_bad_frame_pointer_only_ends_the_backtrace() {
    let run = stunt("bad-frame-pointer").exits(1);
    run.says(&["invalid opcode", "0: stunts::main"]);
    assert!(!run.stderr.contains("   1: "), "{}", run.stderr);
}

#[test]
fn a_crash_within_a_log_or_a_report_is_still_reported() {
    stunt("fault-in-log")
        .exits(1)
        .prints(&["WARN a nested log"])
        .says(&["page fault"]);
    stunt("panic-in-message").exits(1).says(&["a second panic"]);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    stunt("long-panic").exits(1).says(&["ééé…\n"]);
}
