//! What a PVH loader tells the kernel (Xen's `hvm_start_info`, version 1).

use core::ffi::CStr;
use core::ops::Range;

use x86_64::PhysAddr;

use super::layout::window;

const MAGIC: u32 = 0x336e_c578;
const RAM: u32 = 1;
/// RAM in any further ranges of the firmware's map goes unused.
const MAX_RANGES: usize = 32;

#[repr(C)]
struct Header {
    magic: u32,
    version: u32,
    _flags: u32,
    _module_count: u32,
    _modules: u64,
    command_line: u64,
    rsdp: u64,
    memory_map: u64,
    memory_map_len: u32,
}

#[repr(C)]
struct MapEntry {
    start: u64,
    bytes: u64,
    kind: u32,
    _reserved: u32,
}

/// The loader's information.
pub(super) struct StartInfo {
    command_line: &'static CStr,
    ram: [Range<u64>; MAX_RANGES],
    /// ACPI's root pointer, if there is one.
    pub(super) rsdp: Option<PhysAddr>,
}

impl StartInfo {
    /// # Safety
    /// `address` is the one that the loader gave, and its data is still intact. The command line
    /// must be copied before any free RAM is written.
    pub(super) unsafe fn read(address: PhysAddr) -> Self {
        // SAFETY: the loader put a header there, in the first 4 GiB, which the boot tables map.
        let header = unsafe { window::<Header>(address).read_unaligned() };
        assert!(
            header.magic == MAGIC && header.version >= 1,
            "the loader gave no PVH memory map"
        );

        let map = window::<MapEntry>(PhysAddr::new(header.memory_map));
        let mut entries = (0..header.memory_map_len as usize)
            // SAFETY: a header of version 1 or later points at that many entries.
            .map(|index| unsafe { map.add(index).read_unaligned() })
            .filter(|entry| entry.kind == RAM)
            .map(|entry| entry.start..entry.start.saturating_add(entry.bytes));

        Self {
            ram: core::array::from_fn(|_| entries.next().unwrap_or_default()),
            rsdp: (header.rsdp != 0).then(|| PhysAddr::new(header.rsdp)),
            command_line: match header.command_line {
                0 => c"",
                // SAFETY: the protocol makes any other value the address of a C string.
                text => unsafe { CStr::from_ptr(window(PhysAddr::new(text))) },
            },
        }
    }

    /// The command line, up to the first byte that is not UTF-8.
    pub(super) fn command_line(&self) -> &str {
        let mut chunks = self.command_line.to_bytes().utf8_chunks();
        chunks.next().map_or("", |chunk| chunk.valid())
    }

    /// The ranges of usable RAM. Some are empty.
    pub(super) fn ram(&self) -> &[Range<u64>] {
        &self.ram
    }
}
