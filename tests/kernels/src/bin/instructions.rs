//! Counts the instructions of `alloc` and `dealloc` by stepping through them with the trap flag.
//! With the argument `trace`, it also lists the addresses of the first counted `dealloc` and `alloc`.

#![no_std]
#![no_main]

use core::alloc::{GlobalAlloc, Layout};
use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{array, iter, ptr};

use runheap::{LockedHeap, SmpHeap};
use runheap_arch::{Boot, IrqSpin, KernelCpus};
use talc::TalcLock;
use talc::source::Manual;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts;
use x86_64::structures::idt::InterruptDescriptorTable;

const HEAP_BYTES: usize = 64 << 20;
const LIVE_BLOCKS: usize = 4000;
const AGEING_STEPS: usize = 50_000;
const COUNTED_STEPS: usize = 2001;
const STI: u8 = 0xfb;
const MAX_TRACE: usize = 1 << 14;

#[global_allocator]
static SMP: SmpHeap<KernelCpus> = SmpHeap::new(KernelCpus::new());
static LOCKED: LockedHeap<IrqSpin> = LockedHeap::with_lock();
static TALC: TalcLock<IrqSpin, Manual> = TalcLock::new(Manual);

/// The address of each instruction that the CPU was about to run with the trap flag set.
static TRACE: [AtomicUsize; MAX_TRACE] = [const { AtomicUsize::new(0) }; MAX_TRACE];
static RETURN_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static STEPS: AtomicUsize = AtomicUsize::new(0);

/// A heap's two entry points, compiled as `#[global_allocator]` compiles them.
macro_rules! entries {
    ($heap:ident) => {{
        unsafe extern "C" fn alloc(size: usize, align: usize) -> *mut u8 {
            // SAFETY: the caller gives a valid layout that is not empty.
            unsafe { $heap.alloc(Layout::from_size_align_unchecked(size, align)) }
        }
        unsafe extern "C" fn dealloc(block: *mut u8, size: usize, align: usize) {
            // SAFETY: the caller gives a live block, with its layout.
            unsafe { $heap.dealloc(block, Layout::from_size_align_unchecked(size, align)) }
        }
        [alloc as *const (), dealloc as *const ()]
    }};
}

runheap_arch::entry!(main);

fn main(mut boot: Boot) {
    let mut region = || boot.frames.take_region(HEAP_BYTES).expect("no RAM");
    LOCKED.lock().init_from_slice(region());
    // SAFETY: each region is its heap's alone, for good.
    unsafe {
        SMP.add_region(region().as_mut_ptr().cast(), HEAP_BYTES)
            .unwrap();
        TALC.lock()
            .claim(region().as_mut_ptr().cast(), HEAP_BYTES)
            .unwrap();
    }

    let mut idt = InterruptDescriptorTable::new();
    // SAFETY: `on_step` is a handler for this exception, and the table outlives all stepping.
    unsafe {
        idt.debug
            .set_handler_addr(VirtAddr::from_ptr(on_step as *const ()));
        idt.load_unsafe();
    }
    interrupts::enable();

    // SAFETY: it takes no arguments, and does nothing.
    unsafe { call(yardstick as *const (), [0; 3], true) };
    assert_eq!((trace().count(), trace().filter(is_atomic).count()), (8, 2));

    churn("SmpHeap<KernelCpus>", entries!(SMP));
    churn("LockedHeap<IrqSpin>", entries!(LOCKED));
    churn("TalcLock<IrqSpin>", entries!(TALC));
}

/// Eight instructions, with each kind that the count might get wrong.
#[unsafe(naked)]
extern "C" fn yardstick() {
    naked_asm!(
        "pushfq",
        "xchg [rsp], rax",
        "lock or byte ptr [rsp], 0",
        "pop rax",
        "cli",
        "sti",
        "nop",
        "ret"
    )
}

#[unsafe(naked)]
extern "C" fn on_step() {
    naked_asm!(
        "push rax",
        "push rcx",
        "mov rax, [rip + {steps}]",
        "inc qword ptr [rip + {steps}]",
        "and eax, {mask}",
        "mov rcx, [rsp + 16]",
        "mov [{trace} + 8 * rax], rcx",
        "pop rcx",
        "pop rax",
        "iretq",
        steps = sym STEPS,
        trace = sym TRACE,
        mask = const MAX_TRACE - 1,
    )
}

/// # Safety
/// `function` must be a C function that may be called with these arguments.
unsafe fn call(function: *const (), arguments: [usize; 3], step: bool) -> usize {
    const TRAP_FLAG: u64 = 1 << 8;
    STEPS.store(0, Relaxed);
    let result;
    // SAFETY: the caller's promise. The flags end as they began.
    unsafe {
        asm!(
            "pushfq", "pushfq", "or [rsp], {flag}", "push [rsp]", "popfq",
            "call {function}",
            "2: add rsp, 8", "popfq",
            "lea rcx, [rip + 2b]", "mov [rip + {return_address}], rcx",
            return_address = sym RETURN_ADDRESS,
            flag = in(reg) if step { TRAP_FLAG } else { 0 },
            function = in(reg) function,
            inout("rdi") arguments[0] => _, inout("rsi") arguments[1] => _,
            inout("rdx") arguments[2] => _, out("rax") result,
            clobber_abi("C"),
        );
    }
    result
}

/// The instructions of the last call, from its first to its `ret`.
fn trace() -> impl Iterator<Item = usize> {
    let steps = TRACE[..STEPS.load(Relaxed)]
        .iter()
        .map(|address| address.load(Relaxed));
    let nexts = steps.clone().skip(1);
    // QEMU raises no trap between `sti` and the instruction that follows it.
    let all = steps.zip(nexts).flat_map(|(address, next)| {
        let is_skipped = code_at(address)[0] == STI && next != address + 1;
        iter::once(address).chain(is_skipped.then_some(address + 1))
    });
    all.take_while(|&address| address != RETURN_ADDRESS.load(Relaxed))
}

fn code_at(address: usize) -> [u8; 3] {
    // SAFETY: the CPU has run the code there, and more code or the constants follow it.
    unsafe { ptr::with_exposed_provenance::<[u8; 3]>(address).read() }
}

/// Whether the instruction has a `lock` prefix, or is an `xchg` with memory.
fn is_atomic(&address: &usize) -> bool {
    match code_at(address) {
        [0xf0, ..] => true,
        [0x86 | 0x87, operand, _] | [0x40..=0x4f, 0x86 | 0x87, operand] => operand < 0xc0,
        _ => false,
    }
}

/// Frees a random block and allocates another, of 8 to 256 bytes, over and over.
fn churn(name: &str, [alloc, dealloc]: [*const (); 2]) {
    let mut random = fastrand::Rng::with_seed(1);
    // SAFETY: the size is not zero.
    let allocate = |size, step| (unsafe { call(alloc, [size, 8, 0], step) }, size);
    let mut live: [_; LIVE_BLOCKS] = array::from_fn(|_| allocate(random.usize(8..=256), false));

    let mut counts = [[(0_u16, 0_u16); COUNTED_STEPS]; 2];
    for step in 0..AGEING_STEPS + COUNTED_STEPS {
        let counted = step.checked_sub(AGEING_STEPS);
        let mut note = |which: usize| {
            if let Some(index) = counted {
                counts[which][index] = (
                    trace().count() as u16,
                    trace().filter(is_atomic).count() as u16,
                );
                if index == 0 && runheap_guest::argument("trace").is_some() {
                    trace().for_each(|address| defmt::println!("{=usize:x}", address));
                }
            }
        };
        let place = &mut live[random.usize(..LIVE_BLOCKS)];
        assert_ne!(place.0, 0, "{name} ran out of memory");
        // SAFETY: the block is live, with this layout, and is replaced at once.
        unsafe { call(dealloc, [place.0, place.1, 8], counted.is_some()) };
        note(1);
        *place = allocate(random.usize(8..=256), counted.is_some());
        note(0);
    }

    for (function, counts) in ["alloc", "dealloc"].into_iter().zip(&mut counts) {
        counts.sort_unstable();
        let total: usize = counts.iter().map(|&(count, _)| usize::from(count)).sum();
        let (median, atomic) = counts[COUNTED_STEPS / 2];
        defmt::println!(
            "{=str} {=str}: least {}, median {}, mean {}, atomic {}",
            name,
            function,
            counts[0].0,
            median,
            (total + COUNTED_STEPS / 2) / COUNTED_STEPS,
            atomic
        );
    }
}
