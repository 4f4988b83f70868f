//! Ctrl-C, and other requests to stop. They end the process at once, unless it has work to save.

use std::process;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::keyboard::restore_terminal;
use super::qemu;

/// What shells give a command that Ctrl-C ended.
pub(crate) const STATUS: u8 = 130;

static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
static HAS_COME: AtomicBool = AtomicBool::new(false);

pub(super) fn handle() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // This fails if the program that calls the runner has a handler, which then has the say.
        let _ = ctrlc::set_handler(|| {
            let is_last = HAS_COME.swap(true, SeqCst) || !IS_DEFERRED.load(SeqCst);
            let _no_more = qemu::stop_all();
            restore_terminal();
            if is_last {
                process::exit(STATUS.into());
            }
        });
    });
}

/// Has the first request only stop QEMU, so that the caller can finish. A second ends the process.
pub(crate) fn defer() {
    handle();
    IS_DEFERRED.store(true, SeqCst);
}

pub(crate) fn has_come() -> bool {
    HAS_COME.load(SeqCst)
}
