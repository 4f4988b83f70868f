//! The command under test, and the kernels to give it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

pub(crate) use runheap_tests::{Exits, Run, assert_in_order, workspace};

pub(crate) fn runheap(arguments: &[&str]) -> Command {
    runheap_tests::command(env!("CARGO_BIN_EXE_runheap-under-test"), arguments)
}

/// The file of one of the PC's test kernels or examples, which are all built on first use.
pub(crate) fn kernel(name: &str) -> &'static str {
    static BUILT: OnceLock<Kernels> = OnceLock::new();
    BUILT
        .get_or_init(|| Kernels::build("x86_64", &["--bins"], &["--examples"]))
        .file(name)
}

/// The files of test kernels that have been built.
pub(crate) struct Kernels(Vec<String>);

impl Kernels {
    /// Sets up the board, and builds the test kernels and the examples that these arguments of
    /// cargo's choose. Each package is built apart, so that it has only its own features.
    pub(crate) fn build(board: &str, tests: &[&str], examples: &[&str]) -> Self {
        runheap(&["--board", board, "setup"]).exits(0);
        let build = |(package, arguments): (&str, &[&str])| {
            runheap(&["--board", board, "cargo", "build", "--profile=kernel"])
                .args(["--package", package, "--features=kernel"])
                .arg("--message-format=json-render-diagnostics")
                .args(arguments)
                .exits(0)
                .executables()
        };
        let packages = [("runheap-test-kernels", tests), ("runheap-demo", examples)];
        Self(packages.into_iter().flat_map(build).collect())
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

/// A run that timed out in `function`. A busy host may need longer to get there, so the deadline grows.
pub(crate) fn hung_in(function: &str, boot: impl Fn() -> Command) -> Run {
    let deadlines = ["1", "3", "10", "60"].into_iter();
    let mut runs = deadlines.map(|seconds| boot().args(["--timeout", seconds]).exits(1));
    runs.find(|run| run.stderr.contains(function))
        .expect(function)
}

/// `file:line` for the line that holds `code`, in the source of a test kernel or an example.
pub(crate) fn line_of(file: &str, code: &str) -> String {
    let folders = [
        "tests/kernels/src",
        "tests/kernels/src/bin",
        "kernel-demo/examples",
        "kernel-demo/src/shared",
    ];
    let read = |folder| fs::read_to_string(workspace().join(folder).join(file)).ok();
    let source = folders.into_iter().find_map(read).expect(file);
    let index = source.lines().position(|line| line.contains(code)).unwrap();
    format!("{file}:{}", index + 1)
}
