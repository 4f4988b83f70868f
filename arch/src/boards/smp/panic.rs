//! The panic handler.

use core::panic::PanicInfo;
use core::sync::atomic::Ordering::SeqCst;

use super::backtrace;
use super::percpu::{self, NO_SLOT};
use crate::boards::panic_hook;
use crate::isa::frame::pointers;

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    // This CPU may be inside the heap, and the hook and the message's formatting may allocate.
    percpu::current().data().slot_offset.store(NO_SLOT, SeqCst);
    panic_hook::run(info);
    let (_, frame) = pointers();
    runheap_guest::report_panic(info, backtrace::callers(frame))
}
