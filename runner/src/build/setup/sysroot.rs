//! Builds a target's libraries from the standard library's source, leaving the toolchain alone.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use runheap_guest::wire::Checksum;

use super::{cache_folder, cargo, execute};
use crate::base::console;

const SOURCE: &str = "lib/rustlib/src/rust/library";
const CRATES: [&str; 3] = ["libcore-", "liballoc-", "libcompiler_builtins-"];
/// In Rust 1.88, `compiler_builtins` reaches `core` through this.
const SHIM: &str = "librustc_std_workspace_core-";
/// Without frame pointers, backtraces would break inside `core`.
const FLAGS: &str = "-Cembed-bitcode=yes -Cforce-frame-pointers=yes -Zforce-unstable-if-unmarked";
const MANIFEST: &str = r#"
[package]
name = "sysroot"
edition = "2021"

[lib]
path = "lib.rs"

[profile.release]
debug = "limited"

[workspace]
"#;

pub(super) struct Compiler {
    /// Such as `1.95.0`.
    pub(super) release: String,
    /// What `rustc -V` prints. Libraries suit only the compiler that prints the same.
    pub(super) description: String,
    pub(super) sysroot: PathBuf,
}

/// Where the sysroot for this compiler, target and recipe belongs.
pub(super) fn path(compiler: &Compiler, target: &str) -> Result<PathBuf> {
    let recipe = [&compiler.description, FLAGS, MANIFEST].concat();
    let Checksum(key) = Checksum::EMPTY.and(recipe.as_bytes());
    Ok(cache_folder()?.join(format!("sysroot-{}-{target}-{key:08x}", compiler.release)))
}

pub(crate) fn libraries(sysroot: &Path, target: &str) -> PathBuf {
    sysroot.join("lib/rustlib").join(target).join("lib")
}

/// Builds the sysroot, which appears at `destination` whole or not at all. Needs the lock.
pub(super) fn build(compiler: &Compiler, target: &str, destination: &Path) -> Result<()> {
    let source = source(compiler)?;
    console::status(
        "Building",
        &format!("core and alloc for {target}, once for this compiler"),
    );

    let work = cache_folder()?.join("work");
    clear(&work)?;
    fs::create_dir_all(&work)?;
    fs::write(work.join("Cargo.toml"), MANIFEST)?;
    fs::write(work.join("lib.rs"), "#![no_std]\n")?;
    execute(
        cargo()
            .current_dir(&work)
            .args([
                "build",
                "--release",
                "--target",
                target,
                "--target-dir",
                "target",
            ])
            .args([
                "-Zbuild-std=core,alloc",
                "-Zbuild-std-features=compiler-builtins-mem",
            ])
            .env("CARGO_BUILD_BUILD_DIR", work.join("target"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
            .env("RUSTFLAGS", FLAGS),
    )?;

    let staged = work.join("sysroot");
    fs::create_dir_all(libraries(&staged, target))?;
    collect(
        &work.join("target").join(target),
        &libraries(&staged, target),
    )?;
    let found = fs::read_dir(libraries(&staged, target))?.count();
    ensure!(
        found >= CRATES.len(),
        "cargo left no libraries in {}",
        work.display()
    );
    clear(destination)?;
    fs::rename(staged, destination)?;
    clear(&work)
}

/// Copies the libraries from wherever under `folder` cargo has put them.
fn collect(folder: &Path, into: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            collect(&entry.path(), into)?;
        } else if (name.starts_with(SHIM) || CRATES.iter().any(|prefix| name.starts_with(prefix)))
            && (name.ends_with(".rlib") || name.ends_with(".rmeta"))
        {
            fs::copy(entry.path(), into.join(name))?;
        }
    }
    Ok(())
}

/// Finds or fetches the standard library's source.
fn source(compiler: &Compiler) -> Result<PathBuf> {
    let is_source = |folder: &Path| folder.join("core/Cargo.toml").is_file();
    let own = compiler.sysroot.join(SOURCE);
    if is_source(&own) {
        return Ok(own);
    }
    if let Some(folder) = env::var_os("RUST_SRC_PATH").filter(|path| !path.is_empty()) {
        let folder = std::path::absolute(folder)?;
        ensure!(
            is_source(&folder),
            "RUST_SRC_PATH is {}, which is not the `library` folder of Rust's source",
            folder.display()
        );
        return Ok(folder);
    }

    let release = &compiler.release;
    let fetched = cache_folder()?.join(format!("rust-src-{release}"));
    if is_source(&fetched) {
        return Ok(fetched);
    }
    let mut installers = ["micromamba", "mamba", "conda"].into_iter();
    let Some(conda) = installers.find_map(|name| which::which(name).ok()) else {
        bail!(
            "neither the target nor the standard library's source is installed. Add the target \
             with `rustup target add`, install your system's rust-src package, or set \
             RUST_SRC_PATH to the `library` folder of Rust {release}"
        );
    };

    console::status("Fetching", &format!("rust-src {release} from conda-forge"));
    let prefix = cache_folder()?.join("download");
    clear(&prefix)?;
    execute(
        Command::new(conda)
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "-c",
                "conda-forge",
            ])
            .arg("--prefix")
            .arg(&prefix)
            .arg(format!("rust-src={release}")),
    )?;
    ensure!(
        is_source(&prefix.join(SOURCE)),
        "the rust-src package has no `{SOURCE}`"
    );
    clear(&fetched)?;
    fs::rename(prefix.join(SOURCE), &fetched)?;
    clear(&prefix)?;
    Ok(fetched)
}

/// Removes a folder in the cache, such as one that an interrupted run left.
fn clear(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}
