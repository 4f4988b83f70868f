//! Says where the CPUs of a machine were when it hung, reset or locked up.

use std::fmt::Write;

use super::guest::Guest;
use super::monitor::{Cpu, Sight};
use crate::wire::Symbols;

/// Lines to follow the verdict. CPUs that were in one place are shown together.
pub(super) fn describe(sight: &Sight, guest: &Guest, symbols: &Symbols) -> String {
    let mut places: Vec<(&Cpu, &[u64], Vec<String>)> = Vec::new();
    for (cpu, stack) in &sight.cpus {
        let mut known = places.iter_mut();
        match known.find(|it| it.1 == stack && it.0.state() == cpu.state()) {
            Some((.., numbers)) => numbers.push(cpu.index.to_string()),
            None => places.push((cpu, stack, vec![cpu.index.to_string()])),
        }
    }

    let mut text = String::new();
    for (cpu, stack, numbers) in places {
        let (noun, verb) = match numbers.len() {
            1 => ("CPU", "was"),
            _ => ("CPUs", "were"),
        };
        // The fault that resets a CPU has halted it, too.
        let state = if sight.was_reset { "" } else { cpu.state() };
        let backtrace = match symbols.is_lost() {
            true => format!(
                " {:#x}, outside the kernel, which may not have started",
                stack[0]
            ),
            false => format!(":{}", symbols.backtrace(stack)),
        };
        let _ = write!(
            text,
            "\n{noun} {} {verb} {state}at{backtrace}",
            numbers.join(", ")
        );
        if let Some(address) = cpu.register("CR2").filter(|&it| it != 0 && sight.was_reset) {
            let sp = cpu.frame.sp;
            let _ = write!(
                text,
                "\nIts last page fault was at {address:#x}, and its stack pointer is {sp:#x}."
            );
        }
        text += &stray_stack(cpu, guest).unwrap_or_default();
    }
    text
}

/// A Cortex-M that faults in its HardFault handler makes QEMU print its registers, and abort.
pub(super) fn lockup(stderr: &str) -> Option<Sight> {
    let cpu = Cpu::parse(0, stderr.split_once("Lockup")?.1)?;
    let stack = vec![cpu.frame.pc];
    Some(Sight {
        cpus: vec![(cpu, stack)],
        ..Sight::default()
    })
}

fn stray_stack(cpu: &Cpu, guest: &Guest) -> Option<String> {
    let (board, sp) = (guest.machine.board, cpu.frame.sp);
    let main = board
        .ram
        .first()
        .filter(|_| guest.launch.machine().is_none())?;
    let is_inside = board.ram.iter().any(|ram| ram.start < sp && sp <= ram.end);
    (!is_inside).then(|| {
        format!(
            "\nIts stack is at {sp:#x}, outside the RAM of the board {}, which is from {:#x} to \
             {:#x}. Unless the stack has overflowed, set that in memory.x, or name the kernel's \
             own chip with --qemu-args '-machine NAME'",
            board.name, main.start, main.end
        )
    })
}
