//! Calls to cargo for a board's target.

use std::ffi::OsString;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;
use serde_json::json;

use super::{setup, sources};
use crate::base::board::Board;
use crate::base::console;

/// `cargo SUBCOMMAND` for the board, after setting up its target.
pub(crate) fn command(board: &Board, subcommand: &str) -> Result<Command> {
    let target = setup::target(board)?;
    let mut cargo = setup::cargo();
    cargo.args([subcommand, "--target", board.target]);
    if let Some(sysroot) = target.private_sysroot() {
        for key in ["rustflags", "rustdocflags"] {
            configure(&mut cargo, board, key, ["--sysroot", utf8(sysroot)?]);
        }
    }
    Ok(cargo)
}

/// The target that cargo's own arguments name, if they name one.
pub(crate) fn named_target(arguments: &[OsString]) -> Result<Option<&'static str>> {
    let words = arguments.iter().map(|word| word.to_string_lossy());
    let mut words = words.take_while(|word| word != "--");
    while let Some(word) = words.next() {
        let name: String = match word.strip_prefix("--target=") {
            Some(name) => name.into(),
            None if word == "--target" => words.next().unwrap_or_default().into(),
            None => continue,
        };
        // It becomes part of a path in the cache, and of a key in cargo's configuration.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure!(
            name.starts_with(char::is_alphabetic) && name.chars().all(is_plain),
            "`{name}` is not the name of a target"
        );
        return Ok(Some(name.leak()));
    }
    Ok(None)
}

/// Makes `cargo run` and `cargo test` boot their kernels with this program.
pub(crate) fn set_runner(cargo: &mut Command, board: &Board) -> Result<()> {
    let runner = env::current_exe().context("cannot find the runner's own file")?;
    // A variable replaces the project's own setting, where `--config` may be merged with it. Cargo
    // splits it at spaces, so a program whose path has one is found through `PATH`.
    let mut program = utf8(&runner)?;
    if program.contains(char::is_whitespace)
        && let (Some(folder), Some(name)) = (runner.parent(), runner.file_name())
    {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = iter::once(folder.to_owned()).chain(env::split_paths(&path));
        cargo.env("PATH", env::join_paths(folders)?);
        program = utf8(name.as_ref())?;
    }
    let target = board.target.to_uppercase().replace(['-', '.'], "_");
    cargo.env(
        format!("CARGO_TARGET_{target}_RUNNER"),
        format!("{program} boot"),
    );
    Ok(())
}

/// The compiler then calls a hook before each load and store, and the linker sends the calls of
/// `memcpy` and its kin to wrappers. `runheap-arch` has both.
const HOOK_FLAGS: [&str; 10] = [
    "--cfg=runheap_working_set",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=1",
    "-Cllvm-args=-sanitizer-coverage-trace-loads",
    "-Cllvm-args=-sanitizer-coverage-trace-stores",
    "-Clink-arg=--wrap=memcpy",
    "-Clink-arg=--wrap=memmove",
    "-Clink-arg=--wrap=memset",
    "-Clink-arg=--wrap=memcmp",
    "-Clink-arg=--wrap=bcmp",
];

/// Makes `cargo` build every crate for cache-line mode. It keeps those builds beside the others.
pub(crate) fn instrument(cargo: &mut Command, board: &Board) -> Result<()> {
    ensure!(
        board.target.starts_with("x86_64-"),
        "--working-set is for x86_64, and the target is {}",
        board.target
    );
    configure(cargo, board, "rustflags", HOOK_FLAGS);
    Ok(())
}

/// Unlike a variable, `--config` keeps spaces, and adds flags to those of the project.
fn configure<const N: usize>(cargo: &mut Command, board: &Board, key: &str, words: [&str; N]) {
    // A JSON array of strings is also TOML.
    cargo.args([
        "--config",
        &format!("target.'{}'.{key}={}", board.target, json!(words[..])),
    ]);
}

pub(crate) fn utf8(path: &Path) -> Result<&str> {
    let text = path.to_str();
    text.with_context(|| {
        format!(
            "cargo cannot take the path {}: it is not UTF-8",
            path.display()
        )
    })
}

/// Builds one of runheap's own kernels, and returns its ELF file.
pub(crate) fn build_kernel(board: &Board, package: &str, binary: &str) -> Result<PathBuf> {
    build_with(command(board, "build")?, board, package, binary)
}

/// The same, with a `cargo build` that has more settings.
pub(crate) fn build_with(
    mut cargo: Command,
    board: &Board,
    package: &str,
    binary: &str,
) -> Result<PathBuf> {
    let workspace = sources::workspace()?;
    console::status("Building", &format!("{binary} for {}", board.target));
    let mut child = cargo
        .current_dir(workspace)
        .args(["--profile", "kernel", "--features", "kernel"])
        .args(["--package", package, "--bin", binary])
        .arg("--message-format=json-render-diagnostics")
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run cargo")?;

    let mut kernel = None;
    let messages = child.stdout.take().expect("it was piped");
    for message in Message::parse_stream(BufReader::new(messages)).map_while(Result::ok) {
        if let Message::CompilerArtifact(artifact) = message {
            kernel = artifact.executable.or(kernel);
        }
    }
    ensure!(child.wait()?.success(), "cargo could not build {binary}");
    Ok(kernel.context("cargo built no executable")?.into())
}
