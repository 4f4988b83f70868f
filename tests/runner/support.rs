//! The command under test, and the kernels to give it.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

pub(crate) use runheap_tests::{Exits, Run, assert_in_order, workspace};

pub(crate) fn runheap(arguments: &[&str]) -> Command {
    runheap_tests::command(env!("CARGO_BIN_EXE_runheap-under-test"), arguments)
}

/// The file of one of the PC's test kernels, which are all built on first use.
pub(crate) fn kernel(name: &str) -> &'static str {
    static BUILT: OnceLock<Kernels> = OnceLock::new();
    BUILT
        .get_or_init(|| Kernels::build("x86_64", &[]))
        .file(name)
}

/// The files of test kernels that have been built.
pub(crate) struct Kernels(Vec<String>);

impl Kernels {
    /// Sets up the board, and builds the kernels that cargo's `arguments` choose.
    pub(crate) fn build(board: &str, arguments: &[&str]) -> Self {
        runheap(&["--board", board, "setup"]).exits(0);
        let run = runheap(&["--board", board, "cargo", "build", "--profile=kernel"])
            .args(["--package=runheap-test-kernels", "--features=kernel"])
            .arg("--message-format=json-render-diagnostics")
            .args(arguments)
            .exits(0);
        Self(run.executables())
    }

    pub(crate) fn file(&self, name: &str) -> &str {
        let mut files = self.0.iter();
        files.find(|file| Path::new(file).ends_with(name)).unwrap()
    }
}

/// Boots the kernel `stunts`.
pub(crate) fn stunt(name: &str) -> Command {
    runheap(&["boot", kernel("stunts"), &format!("stunt={name}")])
}

/// `file:line` for the line of a test kernel's source that holds `code`.
pub(crate) fn line_of(file: &str, code: &str) -> String {
    let source = std::fs::read_to_string(workspace().join("tests/kernels").join(file)).unwrap();
    let index = source.lines().position(|line| line.contains(code)).unwrap();
    format!("{file}:{}", index + 1)
}
