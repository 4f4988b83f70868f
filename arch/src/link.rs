//! What the boot code of every board gets from the linker.

unsafe extern "Rust" {
    // Only `entry!` defines this symbol, and it does so with this signature.
    pub(crate) safe fn __runheap_main(boot: crate::Boot);
}

/// The address of a symbol that a linker script or assembly code defines.
macro_rules! symbol {
    ($name:ident) => {{
        unsafe extern "C" {
            static $name: [u8; 0];
        }
        (&raw const $name).addr()
    }};
}
pub(crate) use symbol;
