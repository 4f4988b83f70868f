//! The kernel's last word before the panic handler's report.

use core::panic::PanicInfo;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{mem, ptr};

/// Null, or a hook. Some chips can only load it and store it.
static HOOK: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Has the panic handler call `hook` before it reports, in place of any earlier one.
///
/// The hook is removed as it is called, so a panic within it is reported as any other. The code that
/// panicked still holds its locks, perhaps the heap's, so a hook that allocates may wait for ever.
pub fn set_panic_hook(hook: fn(&PanicInfo<'_>)) {
    HOOK.store(hook as *mut (), Release);
}

pub(crate) fn run(info: &PanicInfo<'_>) {
    // SAFETY: only `set_panic_hook` stores anything but null, and it stores a function of this type.
    let hook: Option<fn(&PanicInfo<'_>)> = unsafe { mem::transmute(HOOK.load(Acquire)) };
    if let Some(hook) = hook {
        HOOK.store(ptr::null_mut(), Relaxed);
        hook(info);
    }
}
