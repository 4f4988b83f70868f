//! Scripts read from a folder of trace files. `traces/README.md` has their format.

mod parse;
mod zstd;

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::script::Script;

/// The folder of the traces that come with the benchmark.
pub(crate) const BUNDLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/traces");

/// Whose calls a trace holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Heap,
    /// A page allocator's.
    Frames,
}

pub(crate) struct Recorded {
    /// The file's name, less any `.zst`.
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) script: Script,
}

/// Every trace in `folder`, by name. There is at least one.
pub(crate) fn load(folder: &Path) -> Result<Vec<Recorded>, String> {
    let shown = folder.display();
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| format!("cannot read the folder {shown}: {error}"))?;
    paths.sort();

    let mut traces: Vec<Recorded> = Vec::new();
    for path in paths {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let name = file.strip_suffix(".zst").unwrap_or(&file).to_owned();
        let kind = match name.rsplit_once('.') {
            Some((_, "heap")) => Kind::Heap,
            Some((_, "frames")) => Kind::Frames,
            _ => continue,
        };
        if traces.iter().any(|other| other.name == name) {
            return Err(format!("{shown} has both {name} and {file}; keep one"));
        }
        let script = read(&path, name != file);
        let script = script.map_err(|cause| format!("{}: {cause}", path.display()))?;
        traces.push(Recorded { name, kind, script });
    }
    match traces.is_empty() {
        true => Err(format!(
            "{shown} has no *.heap or *.frames file, plain or .zst"
        )),
        false => Ok(traces),
    }
}

fn read(path: &Path, compressed: bool) -> Result<Script, String> {
    let mut bytes = fs::read(path).map_err(|error| error.to_string())?;
    if compressed {
        bytes = zstd::decompress(&bytes).map_err(|cause| format!("not valid zstd: {cause}"))?;
    }
    // A line with a stray byte then fails by its number, like any other bad line.
    parse::script(&String::from_utf8_lossy(&bytes))
}
