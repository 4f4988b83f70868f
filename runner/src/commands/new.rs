//! `runheap new`: a small kernel project, with runheap's libraries copied in or taken from git.

use std::path::{self, Path};
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use toml::Value;

use crate::base::board::Board;
use crate::base::{console, files};
use crate::build::cargo::utf8;
use crate::build::{setup, sources};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../template/", $name))
    };
}

const TEMPLATE: &[(&str, &str)] = &[
    ("Cargo.toml", template!("Cargo.toml.in")),
    (".cargo/config.toml", template!("config.toml.in")),
    (".gitignore", "/target\n"),
    ("build.rs", template!("build.rs")),
    ("src/main.rs", template!("src/main.rs")),
    ("src/primes.rs", template!("src/primes.rs")),
    ("tests/heap.rs", template!("tests/heap.rs")),
];

/// Where the manifest says whence each library comes, and that library's folder.
const SOURCES: [(&str, &str); 3] = [
    ("{{source:allocator}}", "allocator"),
    ("{{source:arch}}", "arch"),
    ("{{source:runner/guest}}", "runner/guest"),
];

/// How the paths of the files that the libraries need start.
const LIBRARIES: [&str; 5] = [
    "allocator/",
    "arch/",
    "runner/guest/",
    "Cargo.toml",
    "LICENSE",
];

pub(super) fn run(folder: &Path, git: Option<&str>, board: &Board) -> Result<()> {
    let shown = folder.display();
    check_unused(folder).with_context(|| format!("cannot start a project in {shown}"))?;

    let mut flags = vec![];
    let config = sources::table(".cargo/config.toml")?;
    let keys = [board.target, "rustflags"];
    let ours = (keys.iter()).try_fold(&config["target"], |table, key| table.get(key));
    let ours = ours.and_then(Value::as_array).into_iter().flatten();
    // The project's build script names the linker script.
    let ours = ours.filter(|flag| flag.as_str() != Some("-Clink-arg=-Trunheap.x"));
    flags.extend(ours.map(Value::to_string));
    if let Some(sysroot) = setup::target(board)?.private_sysroot() {
        // Unlike `--sysroot`, this does no harm on a machine that lacks the folder.
        let libraries = setup::libraries(sysroot, board.target);
        let note = "# The target's `core` and `alloc`. `runheap setup` builds them if they go.";
        let flag = Value::from(format!("-L{}", utf8(&libraries)?));
        flags.push(format!("{note}\n    {flag}"));
    }

    let name = package_name(folder)?;
    let mut replacements = vec![
        ("{{name}}", name.clone()),
        ("{{board}}", board.name.into()),
        ("{{target}}", board.target.into()),
        ("{{flags}}", flags.join(",\n    ")),
    ];
    if !board.is_microcontroller {
        replacements.push(("{{critical-section}}", String::new()));
        replacements.push(("{{runheap-features}}", String::new()));
    } else {
        replacements.extend([
            ("{{critical-section}}", r#" "critical-section","#.into()),
            (
                "{{runheap-features}}",
                r#", features = ["critical-section"]"#.into(),
            ),
            ("runheap::LockedHeap", "runheap::FirmwareHeap".into()),
            ("HEAP.lock().init", "HEAP.init".into()),
        ]);
    }
    replacements.push(("{{runner}}", Value::from(runner()?).to_string()));
    let excluded = git.map_or("\nexclude = [\"vendor\"]", |_| "");
    replacements.push(("{{vendor}}", excluded.into()));
    for (key, path) in SOURCES {
        let source = match git {
            Some(url) => format!("git = {}", Value::from(url)),
            None => format!("path = \"vendor/runheap/{path}\""),
        };
        replacements.push((key, source));
    }

    for (path, text) in TEMPLATE {
        let fill = |text: String, (from, to): &(&str, String)| text.replace(from, to);
        let text = replacements.iter().fold(text.to_string(), fill);
        files::write(&folder.join(path), text.as_bytes())?;
    }
    // Cargo keeps these versions, which are the tested ones, and drops the entries it won't need.
    sources::write(folder, |path| path == "Cargo.lock")?;
    if git.is_none() {
        sources::write(&folder.join("vendor/runheap"), |path| {
            LIBRARIES.iter().any(|start| path.starts_with(start))
        })?;
    }

    let hint = "there, `cargo run` boots it and `cargo test` tests it";
    console::status("Created", &format!("{name} in {shown}: {hint}"));
    Ok(())
}

/// Nothing is ever overwritten.
fn check_unused(folder: &Path) -> Result<()> {
    match fs::read_dir(folder) {
        Ok(entries) => {
            let mut names = entries.flatten().map(|entry| entry.file_name());
            ensure!(names.all(|name| name == ".git"), "it is not empty");
            Ok(())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(_) if folder.is_file() => bail!("it is a file"),
        Err(error) => Err(error.into()),
    }
}

/// This program: by its bare name if that finds it, so that the project works on other machines.
fn runner() -> Result<String> {
    let this = env::current_exe().context("cannot find the runner's own file")?;
    let found = which::which("runheap").ok();
    if found.and_then(|path| path.canonicalize().ok()) == Some(this.canonicalize()?) {
        return Ok("runheap".into());
    }
    Ok(utf8(&this)?.into())
}

/// The folder's name, as far as cargo allows.
fn package_name(folder: &Path) -> Result<String> {
    let folder = path::absolute(folder)?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let name = words.join("-").to_ascii_lowercase();

    // Cargo's own folders, Rust's crates, and those that the project depends on.
    let reserved = "build deps examples incremental alloc core std test self crate super defmt";
    let is_taken = reserved.split(' ').any(|word| word == name) || name.starts_with("runheap");
    Ok(match name.chars().next() {
        None => "kernel".into(),
        Some(first) if is_taken || !first.is_ascii_alphabetic() => format!("kernel-{name}"),
        Some(_) => name,
    })
}
