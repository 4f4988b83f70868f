//! What the boot code of every board gets from the linker.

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
