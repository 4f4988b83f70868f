//! One instruction that may trap, unseen by the kernel.

/// Runs `$instruction`, whose operand `{word}` starts as `$word`, with a trap vector that leads to
/// just past it. Gives the operand, or `None` if it trapped. `$mode` is the letter of the mode that
/// takes the trap, whose registers are left as they were, so a handler may do this too.
macro_rules! attempt {
    ($mode:literal, $instruction:literal, $word:expr) => {{
        let (word, has_run): (usize, usize);
        core::arch::asm!(
            // MIE and SIE.
            concat!("csrrci {status}, ", $mode, "status, 0b1010"),
            concat!("csrr {epc}, ", $mode, "epc"),
            concat!("csrr {cause}, ", $mode, "cause"),
            concat!("csrr {tval}, ", $mode, "tval"),
            "lla {tvec}, 2f",
            concat!("csrrw {tvec}, ", $mode, "tvec, {tvec}"),
            "li {has_run}, 0",
            $instruction,
            "li {has_run}, 1",
            ".balign 4",
            "2:",
            concat!("csrw ", $mode, "tvec, {tvec}"),
            concat!("csrw ", $mode, "epc, {epc}"),
            concat!("csrw ", $mode, "cause, {cause}"),
            concat!("csrw ", $mode, "tval, {tval}"),
            concat!("csrw ", $mode, "status, {status}"),
            word = inout(reg) $word => word,
            has_run = out(reg) has_run,
            status = out(reg) _,
            epc = out(reg) _,
            cause = out(reg) _,
            tval = out(reg) _,
            tvec = out(reg) _,
            options(nostack),
        );
        (has_run != 0).then_some(word)
    }};
}
pub(super) use attempt;
