//! The command line, from QEMU's firmware configuration device. It is there whatever the loader.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use core::{array, slice};

use super::cpuid;
use super::port::Port;

const SIGNATURE: u16 = 0;
const DIRECTORY: u16 = 0x19;
const FILE: &[u8] = b"opt/runheap/cmdline\0";
const MAX_BYTES: usize = 4096;

/// Reads the file the first time. A call that interrupts that one gets an empty line.
///
/// # Panics
/// If the file is too long.
pub(super) fn command_line() -> &'static str {
    static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
    static BYTES: [AtomicU8; MAX_BYTES] = [const { AtomicU8::new(0) }; MAX_BYTES];
    static LEN: AtomicUsize = AtomicUsize::new(0);

    if !IS_CLAIMED.swap(true, Relaxed)
        && let Some((key, len)) = find_file()
    {
        assert!(len <= MAX_BYTES, "the command line is too long");
        Port::FW_CFG_SELECTOR.write_u16(key);
        for byte in &BYTES[..len] {
            byte.store(Port::FW_CFG_DATA.read(), Relaxed);
        }
        LEN.store(len, Release);
    }
    // SAFETY: an `AtomicU8` is laid out as a byte. Only the first call writes any, and that is before
    // it makes them part of the length.
    let bytes = unsafe { slice::from_raw_parts(BYTES.as_ptr().cast(), LEN.load(Acquire)) };
    (str::from_utf8(bytes).unwrap_or_default()).trim_end_matches('\0')
}

/// The file's key and length.
fn find_file() -> Option<(u16, usize)> {
    // A real PC may have something else at these ports.
    let is_virtual = cpuid(1).ecx & 1 << 31 != 0;
    if !is_virtual || select(SIGNATURE) != *b"QEMU" {
        return None;
    }
    (0..u32::from_be_bytes(select(DIRECTORY))).find_map(|_| {
        let (len, key) = (u32::from_be_bytes(next()), u16::from_be_bytes(next()));
        let (_reserved, name) = (next::<2>(), next::<56>());
        name.starts_with(FILE).then_some((key, len as usize))
    })
}

/// The first bytes of an item.
fn select(key: u16) -> [u8; 4] {
    Port::FW_CFG_SELECTOR.write_u16(key);
    next()
}

fn next<const N: usize>() -> [u8; N] {
    array::from_fn(|_| Port::FW_CFG_DATA.read())
}
