//! What any AArch64 kernel can use, at EL1 or above, whoever booted it.

pub(crate) mod frame;
pub(crate) mod mask;
pub(crate) mod probe;
