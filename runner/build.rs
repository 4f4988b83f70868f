//! Lists the files under `sources/`, for the runner to carry.
//!
//! That folder holds only links into the rest of the repository. `cargo package` follows them, but
//! would leave out a folder that has a `Cargo.toml`, and may leave out a hidden one. So a name
//! there may have `.in` added, or `dot-` for its first dot.
//!
//! The links are generated, by `tests/runner/links.rs`, from what cargo says the kernels depend on.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = |name| env::var(name).map(PathBuf::from).map_err(io::Error::other);
    let mut list = String::new();
    add(
        &folder("CARGO_MANIFEST_DIR")?.join("sources"),
        "",
        &mut list,
    )?;
    fs::write(folder("OUT_DIR")?.join("sources.rs"), format!("&[{list}]"))
}

fn add(folder: &Path, prefix: &str, list: &mut String) -> io::Result<()> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let name = entry.file_name().to_string_lossy().into_owned();
        // What editors and file managers leave.
        if name.starts_with(['.', '#']) || name.ends_with('~') {
            continue;
        }
        let name = name.strip_suffix(".in").unwrap_or(&name);
        let name = match name.strip_prefix("dot-") {
            Some(rest) => format!("{prefix}.{rest}"),
            None => format!("{prefix}{name}"),
        };
        // Where git can't make links, as on Windows, it writes each one's target into a file.
        let path = match fs::read_to_string(entry.path()) {
            Ok(text) if text.starts_with("../") && !text.contains('\n') => folder.join(text),
            _ => entry.path(),
        };
        // A link that is out of date must not keep the tests, which mend it, from being built.
        if !path.exists() {
            println!("cargo::warning=sources/ has a broken link for {name}");
        } else if path.is_dir() {
            add(&path, &format!("{name}/"), list)?;
        } else {
            let _ = writeln!(list, "({name:?}, include_bytes!({path:?})),");
        }
    }
    Ok(())
}
