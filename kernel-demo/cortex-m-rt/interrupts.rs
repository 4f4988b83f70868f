//! A timer's handler allocates and frees, while the code that it interrupts does too.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::{collections::VecDeque, vec, vec::Vec};
use core::cell::RefCell;
use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::syst::SystClkSource;
use critical_section::Mutex;
use semihosting::{println, process};

runheap::static_heap! {
    #[global_allocator]
    static HEAP: [u8; 8 * 1024];
}

const PACKETS: u32 = 500;

static INBOX: Mutex<RefCell<VecDeque<Vec<u8>>>> = Mutex::new(RefCell::new(VecDeque::new()));
static SENT: AtomicU32 = AtomicU32::new(0);

fn packet(number: u32) -> Vec<u8> {
    vec![number as u8; 1 + number as usize * 37 % 200]
}

#[cortex_m_rt::exception]
fn SysTick() {
    let (number, packet) = (SENT.load(Relaxed), packet(SENT.load(Relaxed)));
    critical_section::with(|section| {
        let mut inbox = INBOX.borrow_ref_mut(section);
        if inbox.len() < 8 && number < PACKETS {
            inbox.push_back(packet);
            SENT.store(number + 1, Relaxed);
        }
    });
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(5000);
    timer.enable_interrupt();
    timer.enable_counter();

    let mut received = 0;
    while received < PACKETS {
        let mut log = Vec::new();
        (0..300).for_each(|entry: u32| log.push(black_box(entry)));
        assert!(log.into_iter().eq(0..300));
        if let Some(got) = critical_section::with(|it| INBOX.borrow_ref_mut(it).pop_front()) {
            assert_eq!(got, packet(received));
            received += 1;
        }
    }
    timer.disable_interrupt();
    drop(critical_section::with(|section| INBOX.take(section)));
    println!(
        "{received} packets, {} bytes live, {:?}",
        HEAP.used(),
        HEAP.check()
    );
    process::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    process::exit(1)
}
