//! A kernel as it was linked: the file that has its code, and its names and lines.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use object::{Object, ObjectKind, ObjectSegment};
use runheap_guest::marks;
use tempfile::TempPath;

/// Loaders move a kernel by a multiple of this.
pub(crate) const PAGE_BYTES: u64 = 4096;

/// An ELF or PE file. Its addresses are those that the linker gave, wherever it is loaded.
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    pub(crate) entry: u64,
    pub(crate) is_relocatable: bool,
    pub(crate) has_lines: bool,
    /// For a PE file, whose names and lines are in a PDB file.
    pub(crate) pe: Option<Pe>,
    parts: Vec<Part>,
    /// Keeps the file at `path`, if that is a copy from inside an image.
    pub(crate) temporary: Option<TempPath>,
}

pub(crate) struct Pe {
    pub(crate) base: u64,
    /// Where its PDB file may be, the likeliest place first.
    pub(crate) pdb_paths: Vec<PathBuf>,
    pub(super) pdb_guid: Option<[u8; 16]>,
}

/// Bytes of the file that are loaded.
struct Part {
    address: u64,
    in_file: Range<usize>,
    is_code: bool,
}

impl Program {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        ensure!(fs::metadata(path)?.is_file(), "it is not a file");
        Self::parse(path, fs::read(path)?)
    }

    pub(crate) fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let file = object::File::parse(&*bytes).context("it is not a whole ELF or .efi file")?;
        let part = |segment: object::Segment<'_, '_>| {
            let (start, len) = (segment.file_range().0 as usize, segment.data().ok()?.len());
            (len > 0).then(|| Part {
                address: segment.address(),
                in_file: start..start + len,
                is_code: segment.permissions().executable(),
            })
        };
        let parts: Vec<_> = file.segments().filter_map(part).collect();
        ensure!(!parts.is_empty(), "it has nothing to load");

        let pe = bytes.starts_with(b"MZ").then(|| Pe::of(&file, path));
        Ok(Self {
            path: path.into(),
            entry: file.entry(),
            is_relocatable: pe.is_some() || file.kind() == ObjectKind::Dynamic,
            has_lines: file.section_by_name(".debug_line").is_some(),
            pe,
            parts,
            temporary: None,
            bytes,
        })
    }

    /// Whether it has our logger, our verdict or a recorder. The last is known by its symbols.
    pub(crate) fn uses_our_wire(&self) -> bool {
        let marks = [marks::LOGGER, marks::EXIT, b"7runheap6layers6record6stream"];
        marks
            .iter()
            .any(|mark| memmem::find(&self.bytes, mark).is_some())
    }

    /// The part that holds `address`, and its bytes from there on.
    fn part_at(&self, address: u64) -> Option<(&Part, &[u8])> {
        self.parts.iter().find_map(|part| {
            let skipped = usize::try_from(address.checked_sub(part.address)?).ok()?;
            let rest = self.bytes[part.in_file.clone()].get(skipped..)?;
            (!rest.is_empty()).then_some((part, rest))
        })
    }

    /// The bytes that are loaded at `address` and after it.
    pub(crate) fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        Some(self.part_at(address)?.1)
    }

    pub(crate) fn is_code(&self, address: u64) -> bool {
        self.part_at(address).is_some_and(|(part, _)| part.is_code)
    }

    /// Where these bytes are first loaded.
    pub(super) fn address_of(&self, mark: &[u8]) -> Option<u64> {
        self.parts.iter().find_map(|part| {
            let at = memmem::find(&self.bytes[part.in_file.clone()], mark)?;
            Some(part.address.wrapping_add(at as u64))
        })
    }

    /// Each address in the code that a loader could have moved to `address`.
    pub(crate) fn origins_of(&self, address: u64) -> impl Iterator<Item = u64> {
        let code = self.parts.iter().filter(|part| part.is_code);
        let aligned = code.flat_map(move |part| {
            let first = address.wrapping_sub(part.address) % PAGE_BYTES;
            let offsets = (first..part.in_file.len() as u64).step_by(PAGE_BYTES as usize);
            offsets.map(|offset| part.address.wrapping_add(offset))
        });
        aligned.filter(move |&origin| self.is_relocatable || origin == address)
    }

    /// Whether `image` holds this code, which tells this build of the kernel from any other.
    pub(crate) fn is_inside(&self, image: &[u8]) -> bool {
        let code = self.parts.iter().filter(|part| part.is_code);
        code.max_by_key(|part| part.in_file.len())
            .is_some_and(|part| {
                // Stripping a file changes its header, with which the part may start.
                let in_file = part.in_file.start.max(64).min(part.in_file.end)..part.in_file.end;
                !in_file.is_empty() && memmem::find(image, &self.bytes[in_file]).is_some()
            })
    }
}

impl Pe {
    fn of(file: &object::File<'_>, path: &Path) -> Self {
        let info = file.pdb_info().ok().flatten();
        let mut pdb_paths = vec![path.with_extension("pdb")];
        if let Some(info) = &info {
            let named = String::from_utf8_lossy(info.path());
            let name = named.rsplit(['/', '\\']).next().unwrap_or_default();
            // Cargo copies the program out of `deps`, and leaves this file there.
            let in_deps = path.with_file_name("deps").join(name);
            pdb_paths.extend([path.with_file_name(name), in_deps, (*named).into()]);
        }
        Self {
            base: file.relative_address_base(),
            pdb_paths,
            pdb_guid: info.map(|info| info.guid()),
        }
    }
}
