//! Keeps what `main` was given, for the one test that a boot runs.

use core::cell::Cell;

use critical_section::Mutex;
use runheap_arch::Boot;

static BOOT: Mutex<Cell<Option<Boot>>> = Mutex::new(Cell::new(None));

/// Keeps `boot`, and runs the test that the runner names.
pub fn run_tests(boot: Boot) -> ! {
    critical_section::with(|section| BOOT.borrow(section).set(Some(boot)));
    runheap_guest::run_tests()
}

/// The rest of the machine, with one CPU running.
pub fn take_boot() -> Boot {
    critical_section::with(|section| BOOT.borrow(section).take()).expect("a test takes it once")
}
