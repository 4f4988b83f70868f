//! A kernel that does the one thing that its argument `stunt` names. Most of them end badly.

#![no_std]
#![no_main]

use core::arch::asm;
use core::fmt;
use core::hint::black_box;

use runheap_arch::Boot;
use runheap_arch::x86_64::{interrupts, tasks::Stack};
use runheap_test_kernels::mishaps;
use x86_64::instructions::port::Port;

/// This kernel allocates nothing, but other kernels in the package make cargo link `alloc`.
#[global_allocator]
static UNUSED: runheap::LockedHeap = runheap::LockedHeap::empty();

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let code = main as *const () as usize;
    match runheap_guest::argument("stunt").unwrap_or_default() {
        "log" => {
            defmt::info!("{=u32} is {=str}", 0xfffe_fdfc, "escaped");
            defmt::error!("{=str}", "\x1b]0;title\x07");
            print(b"plain \x1b[2J text\r\n");
        }
        "use-all-memory" => {
            let mut gibibytes = 0;
            while let Some(region) = boot.frames.take_region(1 << 30) {
                black_box(region)[(1 << 30) - 1].write(1);
                gibibytes += 1;
            }
            defmt::info!("{} whole GiB", gibibytes);
        }
        "count-cpus" => {
            boot.start_cpus().unwrap();
            defmt::info!(
                "{} CPUs are online",
                runheap_arch::x86_64::cpu::online().count()
            );
        }
        "garbage" => {
            let mut state = 1_u32;
            for _ in 0..20_000 {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                print(&[(state >> 24) as u8]);
            }
            print(b"\xfe\xf8cut short");
            defmt::info!("still here");
        }
        "flood" => loop {
            print(b"flood\n");
        },
        "panic" => outer(),
        "long-panic" => panic!("{:é<2000}", ""),
        "panic-in-message" => panic!("{}", Treacherous),
        "fault-in-log" => defmt::info!("before {} after", Treacherous),
        "write-null" => mishaps::write_to(0),
        "write-code" => mishaps::write_to(code),
        "write-code-in-window" => {
            mishaps::write_to(boot.page_table.phys_offset().as_u64() as usize + code);
        }
        "write-non-canonical" => mishaps::write_to(1 << 63),
        // SAFETY: the stack cannot be executed, so this ends the run.
        "execute-stack" => unsafe { asm!("call rsp", options(noreturn)) },
        "execute-task-stack" => {
            let stack = Stack::new(8192, &mut boot.page_table, &mut boot.frames).unwrap();
            let inside = stack.top().wrapping_sub(64);
            // SAFETY: the stack is new, and cannot be executed, so this ends the run.
            unsafe { asm!("mov rsp, {}", "call rsp", in(reg) inside, options(noreturn)) }
        }
        // SAFETY: the exception ends the run.
        "bad-frame-pointer" => unsafe { asm!("mov rbp, 8", "ud2", options(noreturn)) },
        // SAFETY: the interrupt ends the run.
        "nmi" => unsafe { asm!("int 2") },
        // SAFETY: the interrupt ends the run.
        "stray-interrupt" => unsafe { asm!("int 200") },
        "overflow-stack" => mishaps::overflow_stack(),
        "overflow-task-stack" => {
            let stack = Stack::new(8192, &mut boot.page_table, &mut boot.frames).unwrap();
            // SAFETY: the stack is new, and the overflow ends the run.
            unsafe {
                asm!("mov rsp, {}", "call {}", in(reg) stack.top(), sym mishaps::overflow_stack, options(noreturn));
            }
        }
        "hang" => {
            defmt::info!("hanging");
            mishaps::hang();
        }
        "hang-in-handler" => {
            let _handler = interrupts::on_page_fault(|_| {
                mishaps::hang();
                true
            });
            mishaps::write_to(0);
        }
        "triple-fault" => mishaps::triple_fault(),
        "report-failure" => runheap_guest::exit(false),
        // SAFETY: this port is QEMU's exit device, and the value is the one for a pass.
        "exit-unannounced" => unsafe { Port::new(0xf4).write(0x10_u32) },
        other => panic!("there is no stunt `{other}`"),
    }
    // A tail call would take this function out of the backtrace.
    black_box(());
}

fn print(bytes: &[u8]) {
    for &byte in bytes {
        // SAFETY: these ports are the UART's, which touches no memory.
        unsafe {
            while Port::<u8>::new(0x3fd).read() & 0x20 == 0 {}
            Port::new(0x3f8).write(byte);
        }
    }
}

#[inline(never)]
fn outer() {
    inlined(black_box(42));
}

#[inline(always)]
fn inlined(answer: u32) {
    assert!(answer != 42, "the answer is {answer}");
}

/// Crashes while it is being formatted.
struct Treacherous;

impl fmt::Display for Treacherous {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("a second panic");
    }
}

impl defmt::Format for Treacherous {
    fn format(&self, _: defmt::Formatter<'_>) {
        defmt::warn!("a nested log");
        mishaps::write_to(0);
    }
}
