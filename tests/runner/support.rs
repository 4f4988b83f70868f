//! Runs the command, and checks what it said.

use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;

use serde_json::Value;

pub(crate) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(crate) fn runheap(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_runheap-under-test"));
    command
        .args(arguments)
        .current_dir(workspace())
        .stdin(Stdio::null());
    // With no colours, any escape in the output is the guest's.
    command
        .env("NO_COLOR", "1")
        .env_remove("CLICOLOR_FORCE")
        .env("CARGO_TERM_COLOR", "never");
    command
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
        let file = |line| {
            let message: Value = serde_json::from_str(line).unwrap();
            Some(message["executable"].as_str()?.into())
        };
        Self(run.stdout.lines().filter_map(file).collect())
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

pub(crate) trait Exits {
    /// Runs to the end, which must have this exit status.
    fn exits(&mut self, status: i32) -> Run;
}

impl Exits for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Run {
        Run::of(self.output().unwrap(), status)
    }
}

pub(crate) struct Run {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    #[track_caller]
    pub(crate) fn of(output: Output, status: i32) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        assert_eq!(output.status.code(), Some(status), "\n{stdout}\n{stderr}");
        for text in [&stdout, &stderr] {
            assert!(
                !text.contains(|c: char| c.is_control() && !c.is_whitespace()),
                "{text:?}"
            );
        }
        Self { stdout, stderr }
    }

    /// Standard output has these pieces, in this order.
    #[track_caller]
    pub(crate) fn prints(&self, pieces: &[&str]) -> &Self {
        assert_in_order(&self.stdout, pieces);
        self
    }

    /// Standard error has these pieces, in this order.
    #[track_caller]
    pub(crate) fn says(&self, pieces: &[&str]) -> &Self {
        assert_in_order(&self.stderr, pieces);
        self
    }

    /// All of standard output, as one value.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub(crate) fn assert_in_order(text: &str, pieces: &[&str]) {
    let mut rest = text;
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else {
            panic!("no {piece:?} in its place in:\n{text}");
        };
        rest = after;
    }
}

/// `file:line` for the line of a test kernel's source that holds `code`.
pub(crate) fn line_of(file: &str, code: &str) -> String {
    let source = std::fs::read_to_string(workspace().join("tests/kernels").join(file)).unwrap();
    let index = source.lines().position(|line| line.contains(code)).unwrap();
    format!("{file}:{}", index + 1)
}
