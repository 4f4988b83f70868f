//! From addresses to function names and source lines.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::env;
use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use addr2line::Loader;
use object::Object;
use runheap_guest::marks;

use super::pdb::Pdb;
use super::program::{PAGE_BYTES, Program};
use crate::base::console;
use crate::build::sources::COPY_PREFIX;

/// What the addresses of one boot mean, as far as that is known.
#[derive(Default)]
pub(crate) struct Symbols {
    program: Option<Arc<Program>>,
    /// How far the loader moved the kernel, once that is known.
    pub(crate) offset: Cell<Option<u64>>,
    /// Read when it is first needed, as most boots send no address.
    reader: OnceCell<Option<Reader>>,
}

enum Reader {
    Dwarf(Box<Loader>),
    Pdb { file: Pdb, base: u64 },
}

/// A place in the source.
pub(crate) struct Site {
    pub(crate) function: String,
    /// The file and line.
    pub(crate) location: Option<(String, u32)>,
}

impl Symbols {
    pub(crate) fn new(program: Option<Arc<Program>>) -> Self {
        Self {
            program,
            ..Self::default()
        }
    }

    /// Takes the kernel's word for where its mark is.
    pub(crate) fn set_origin(&self, address: u64) {
        let Some(program) = &self.program else { return };
        let linked = program.address_of(&marks::ORIGIN);
        let offset = linked.map(|linked| address.wrapping_sub(linked));
        self.offset.set(offset.filter(|it| it % PAGE_BYTES == 0));
    }

    /// Whether the kernel may have been moved, and nothing has shown where to.
    pub(crate) fn is_lost(&self) -> bool {
        self.offset.get().is_none() && self.program.as_ref().is_some_and(|it| it.is_relocatable)
    }

    /// The function at `address`, and then each that it was inlined into. Empty if none is known.
    pub(crate) fn resolve(&self, address: u64) -> Vec<Site> {
        let address = address.wrapping_sub(self.offset.get().unwrap_or(0));
        let reader = self.reader.get_or_init(|| self.read());
        let is_loaded = (self.program.as_ref()).is_some_and(|it| it.bytes_at(address).is_some());
        match reader.as_ref().filter(|_| is_loaded) {
            Some(Reader::Dwarf(loader)) => resolve_by_dwarf(loader, address),
            Some(Reader::Pdb { file, base }) => file.resolve(address.wrapping_sub(*base)),
            None => Vec::new(),
        }
    }

    /// If there is nothing to read, says once for all boots what to pass.
    fn read(&self) -> Option<Reader> {
        static ADVICE: Once = Once::new();
        let advice = match self.program.as_deref() {
            None => "pass --symbols ELF, where ELF is the kernel that is in the image",
            Some(Program { pe: Some(pe), .. }) => match Pdb::of(pe) {
                Some(file) => {
                    return Some(Reader::Pdb {
                        file,
                        base: pe.base,
                    });
                }
                None => "pass --symbols FILE.pdb, the file that the linker made with this build",
            },
            Some(program) => {
                let file = object::File::parse(&*program.bytes).ok();
                let has_names = file.is_some_and(|file| file.symbols().next().is_some());
                match Loader::new(&program.path) {
                    Ok(loader) if has_names => return Some(Reader::Dwarf(Box::new(loader))),
                    _ => "pass --symbols ELF, where ELF is the kernel before it was stripped",
                }
            }
        };
        ADVICE.call_once(|| console::warning(&format!("for names and lines, {advice}")));
        None
    }

    /// A backtrace in the manner of Rust's own. A run of equal frames is shown once.
    pub(crate) fn backtrace(&self, addresses: &[u64]) -> String {
        let mut text = String::new();
        let mut depth = 0;
        for run in addresses.chunk_by(u64::eq) {
            let sites = self.resolve(run[0]);
            if sites.is_empty() {
                let _ = write!(text, "\n{depth:>4}: {:#x}, in no known code", run[0]);
            }
            for (index, site) in sites.iter().enumerate() {
                let label = if index == 0 {
                    format!("{depth:>4}:")
                } else {
                    String::new()
                };
                let inlined = if index + 1 < sites.len() {
                    " (inlined)"
                } else {
                    ""
                };
                let _ = write!(text, "\n{label:5} {}{inlined}", site.function);
                if let Some((file, line)) = &site.location {
                    let _ = write!(text, "\n          at {file}:{line}");
                }
            }
            if run.len() > 1 {
                let _ = write!(text, "\n      … and {} more of the same", run.len() - 1);
            }
            depth += run.len();
        }
        text
    }
}

fn resolve_by_dwarf(loader: &Loader, address: u64) -> Vec<Site> {
    let symbol = loader.find_symbol(address);
    let symbol = symbol.map(|name| addr2line::demangle_auto(name.into(), None));

    let mut sites = Vec::new();
    if let Ok(mut frames) = loader.find_frames(address) {
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|it| it.demangle().ok());
            let location = frame.location.and_then(|at| at.file.zip(at.line));
            sites.push(Site {
                function: name
                    .or(symbol.clone())
                    .map_or_else(|| "?".into(), Cow::into_owned),
                location: location.map(|(file, line)| (short_path(file.as_ref()), line)),
            });
        }
    }
    if sites.is_empty() {
        sites.extend(symbol.map(|name| Site {
            function: name.into(),
            location: None,
        }));
    }
    sites
}

/// A source file's path without the part that only says where Rust or a crate is kept.
pub(crate) fn short_path(path: &Path) -> String {
    let parts: Vec<_> = path.iter().collect();
    let standard = parts.windows(2).rposition(|pair| {
        let source = pair[0] == "library" || pair[0].to_string_lossy().starts_with("rust-src-");
        source && (pair[1] == "core" || pair[1] == "alloc")
    });
    let registry = parts
        .windows(2)
        .position(|pair| pair == ["registry", "src"]);
    let is_carried = |part: &&OsStr| part.to_string_lossy().starts_with(COPY_PREFIX);
    let carried = parts.iter().position(is_carried);
    let from = standard
        .or(carried)
        .map(|at| at + 1)
        .or(registry.map(|at| at + 3));
    match from.and_then(|from| parts.get(from..)) {
        Some(rest) => rest.iter().collect::<PathBuf>().display().to_string(),
        None => {
            let here = env::current_dir().unwrap_or_default();
            path.strip_prefix(here)
                .unwrap_or(path)
                .display()
                .to_string()
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_only_what_a_reader_needs() {
        let own = env::current_dir().unwrap().join("src/main.rs");
        for (path, short) in [
            (
                "/rustc/5980/library/core/src/fmt/mod.rs",
                "core/src/fmt/mod.rs",
            ),
            (
                "/cache/runheap/rust-src-1.95.0/alloc/src/vec.rs",
                "alloc/src/vec.rs",
            ),
            (
                "/home/.cargo/registry/src/index/spin-0.9.8/src/once.rs",
                "spin-0.9.8/src/once.rs",
            ),
            (
                "/cache/runheap-sources-12/arch/src/lib.rs",
                "arch/src/lib.rs",
            ),
            ("/elsewhere/lib.rs", "/elsewhere/lib.rs"),
            (own.to_str().unwrap(), "src/main.rs"),
        ] {
            assert_eq!(short_path(path.as_ref()), short);
        }
    }
}
