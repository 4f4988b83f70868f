//! Multiboot headers, and the 32-bit ELF file that QEMU wants around a 64-bit kernel.

use anyhow::{Context, Result, bail, ensure};

use super::elf::Elf;

const MAGIC: u32 = 0x1bad_b002;
const MAGIC_2: u32 = 0xe852_50d6;
/// A loader looks no further into the file.
const SEARCHED_BYTES: usize = 8192;
const SEARCHED_BYTES_2: usize = 32768;

/// A header of Multiboot 1 whose checksum is right.
#[derive(Clone, Copy)]
pub(super) struct Header {
    flags: u32,
}

impl Header {
    /// The header that a loader would find.
    pub(super) fn find(file: &[u8]) -> Option<Self> {
        let start = &file[..file.len().min(SEARCHED_BYTES)];
        let (_, [_, flags, _]) = headers(start, MAGIC).next()?;
        Some(Self { flags })
    }

    /// Whether it says where to load the file, which then need not be ELF.
    pub(super) fn gives_addresses(self) -> bool {
        self.flags & 1 << 16 != 0
    }
}

/// Whether it has a header of Multiboot 2 that GRUB would find.
pub(super) fn is_version_2(file: &[u8]) -> bool {
    let start = &file[..file.len().min(SEARCHED_BYTES_2)];
    headers::<4>(start, MAGIC_2).any(|(offset, _)| offset % 8 == 0)
}

/// The offset and the words of each aligned run that starts with `magic` and sums to zero.
fn headers<const WORDS: usize>(
    file: &[u8],
    magic: u32,
) -> impl Iterator<Item = (usize, [u32; WORDS])> {
    let runs = file.as_chunks::<4>().0.windows(WORDS).enumerate();
    runs.filter(move |(_, run)| run[0] == magic.to_le_bytes())
        .map(|(index, run)| {
            (
                4 * index,
                std::array::from_fn(|at| u32::from_le_bytes(run[at])),
            )
        })
        .filter(|(_, words)| words.iter().copied().fold(0, u32::wrapping_add) == 0)
}

/// For a file with no usable header, says what is wrong with any that it has.
pub(super) fn refuse_near_misses(file: &[u8]) -> Result<()> {
    if let Some((offset, _)) = headers::<3>(file, MAGIC).next() {
        bail!(
            "its Multiboot header is {offset} bytes into the file, and must be in the first \
             {SEARCHED_BYTES}: put its section first, and link with -z max-page-size=4096"
        );
    }
    if let Some((offset, _)) = headers::<4>(file, MAGIC_2).next() {
        bail!(
            "its Multiboot 2 header is {offset} bytes into the file, and must be at a multiple of \
             8 in the first {SEARCHED_BYTES_2}: put its section first, and align it"
        );
    }
    let mut words = file.as_chunks::<4>().0.iter().take(SEARCHED_BYTES / 4);
    ensure!(
        words.all(|&word| ![MAGIC, MAGIC_2].contains(&u32::from_le_bytes(word))),
        "its Multiboot header has the wrong checksum"
    );
    Ok(())
}

/// A 32-bit ELF file that loads the same bytes at the same physical addresses.
pub(super) fn as_elf32(elf: &Elf<'_>, header: Header) -> Result<Vec<u8>> {
    const FILE_HEADER_BYTES: u32 = 52;
    const MULTIBOOT_HEADER_BYTES: u32 = 12;
    const SEGMENT_HEADER_BYTES: u32 = 32;

    let narrow = |address: u64| {
        u32::try_from(address).ok().with_context(|| {
            format!(
                "it has the physical address {address:#x}, and Multiboot loads below 4 GiB: \
                 give its sections low ones, with AT() in the linker script"
            )
        })
    };
    narrow(elf.span().end)?;
    // Paging is off at the entry, even in a kernel that is linked for the upper half.
    let entry = elf.segments.iter().find_map(|segment| {
        let offset = elf.entry.checked_sub(segment.virtual_address)?;
        (offset < segment.len).then(|| segment.physical_address + offset)
    });
    let count = u16::try_from(elf.segments.len()).context("it has too many segments")?;
    let table = FILE_HEADER_BYTES + MULTIBOOT_HEADER_BYTES;

    // 32 bits, little-endian, version 1; an executable for the i386; no sections.
    let mut file = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x03\0".to_vec();
    let mut put = |words: &[u32]| file.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    put(&[1, narrow(entry.unwrap_or(elf.entry))?, table, 0, 0]);
    let sizes = FILE_HEADER_BYTES | SEGMENT_HEADER_BYTES << 16;
    put(&[sizes, count.into(), 0]);

    let checksum = MAGIC.wrapping_add(header.flags).wrapping_neg();
    put(&[MAGIC, header.flags, checksum]);

    let mut offset = u64::from(table + u32::from(count) * SEGMENT_HEADER_BYTES);
    for segment in &elf.segments {
        let (address, stored) = (segment.physical_address, segment.bytes.len() as u64);
        // It is loaded, with every right, at any alignment.
        for word in [1, offset, address, address, stored, segment.len, 7, 1] {
            put(&[narrow(word)?]);
        }
        offset += stored;
    }
    for segment in &elf.segments {
        file.extend(segment.bytes);
    }
    Ok(file)
}
