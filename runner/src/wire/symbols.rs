//! From addresses to function names and source lines.

use std::borrow::Cow;
use std::env;
use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use addr2line::Loader;

use crate::build::sources::COPY_PREFIX;

/// A kernel's debug information, as far as it has any.
pub(crate) struct Symbols(Option<Loader>);

/// A place in the source.
pub(crate) struct Site {
    pub(crate) function: String,
    /// The file and line.
    pub(crate) location: Option<(String, u32)>,
}

impl Symbols {
    pub(crate) fn load(elf: &Path) -> Self {
        Self(Loader::new(elf).ok())
    }

    /// The function at `address`, and then each that it was inlined into. Empty if none is known.
    pub(crate) fn resolve(&self, address: u64) -> Vec<Site> {
        let Some(loader) = &self.0 else {
            return Vec::new();
        };
        let symbol = loader.find_symbol(address);
        let symbol = symbol.map(|name| addr2line::demangle_auto(name.into(), None));

        let mut sites = Vec::new();
        if let Ok(mut frames) = loader.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame
                    .function
                    .as_ref()
                    .and_then(|name| name.demangle().ok());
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
