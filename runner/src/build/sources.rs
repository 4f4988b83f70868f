//! The sources of the kernels and their libraries, which the runner carries. `build.rs` says how.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use toml::{Table, Value};

use super::setup;
use crate::base::files;

/// Each file's path in the repository, and its contents.
static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// How the name of a copy in the cache starts.
pub(crate) const COPY_PREFIX: &str = "runheap-sources-";

/// A workspace in which the kernels build: the checkout, for a runner that is still where cargo
/// built it, and for any other a copy in the cache.
pub(crate) fn workspace() -> Result<PathBuf> {
    if let Some(checkout) = checkout() {
        return Ok(checkout);
    }
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    let cache = setup::cache_folder()?;
    let copy = cache.join(format!("{COPY_PREFIX}{:016x}", hasher.finish()));

    let unpack = || -> Result<()> {
        fs::create_dir_all(&cache)?;
        let draft = tempfile::tempdir_in(&cache)?;
        write(draft.path(), |_| true)?;
        // Another run may have got there first.
        match fs::rename(draft.path(), &copy) {
            Err(error) if !copy.is_dir() => Err(error.into()),
            _ => Ok(()),
        }
    };
    if !copy.is_dir() {
        unpack().with_context(|| format!("cannot unpack the kernel in {}", cache.display()))?;
    }
    Ok(copy)
}

fn checkout() -> Option<PathBuf> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent()?;
    // `OUT_DIR` is `build/PACKAGE/out`, in the folder that gets the programs.
    let programs = Path::new(env!("OUT_DIR")).ancestors().nth(3)?;
    let this = env::current_exe().ok()?.canonicalize().ok()?;
    let in_place = this.starts_with(programs.canonicalize().ok()?);
    (in_place && checkout.join("kernel-demo").is_dir()).then(|| checkout.into())
}

/// One of the files, as a TOML table.
pub(crate) fn table(path: &str) -> Result<Table> {
    let file = FILES.iter().find(|(name, _)| *name == path);
    let (_, bytes) = file.with_context(|| format!("the runner carries no {path}"))?;
    Ok(str::from_utf8(bytes)?.parse()?)
}

/// Writes the files whose paths are `wanted`, as a workspace of their own.
pub(crate) fn write(folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let chosen = || FILES.iter().filter(|(path, _)| wanted(path));
    for &(path, bytes) in chosen() {
        if !path.ends_with("Cargo.toml") {
            files::write(&folder.join(path), bytes)?;
            continue;
        }
        let mut manifest = table(path)?;
        drop_tests(&mut manifest);
        if let Some(Value::Table(workspace)) = manifest.get_mut("workspace") {
            let members = chosen().filter_map(|(path, _)| path.strip_suffix("/Cargo.toml"));
            workspace.insert("members".into(), members.collect::<Vec<_>>().into());
            workspace.remove("default-members");
        }
        // Cargo warns of settings for a package that is not there, such as the model.
        if let Some(Value::Table(profiles)) = manifest.get_mut("profile") {
            profiles.remove("dev");
        }
        files::write(&folder.join(path), manifest.to_string().as_bytes())?;
    }
    Ok(())
}

/// The host's tests and benchmarks are not carried, and cargo would miss them.
fn drop_tests(manifest: &mut Table) {
    for key in ["test", "bench", "example", "dev-dependencies"] {
        manifest.remove(key);
    }
    if let Some(Value::Table(targets)) = manifest.get_mut("target") {
        let sections = targets.iter_mut().filter_map(|(_, it)| it.as_table_mut());
        sections.for_each(drop_tests);
    }
}
