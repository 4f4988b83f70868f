//! The panic handler.

use core::panic::PanicInfo;

use super::This;
use crate::boards::firmware::{Board, crash};
use crate::boards::panic_hook;

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    panic_hook::run(info);
    runheap_guest::report_panic(info, crash::callers::<This>(This::frame_pointer()))
}
