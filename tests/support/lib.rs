//! Runs the command, and checks what it said.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// The repository's top folder.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `program`, to be run in the repository with no input and no colours.
pub fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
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

/// A command whose exit status is known beforehand.
pub trait Exits {
    /// Runs to the end, which must have this exit status.
    fn exits(&mut self, status: i32) -> Run;
}

impl Exits for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Run {
        Run::of(self.output().unwrap(), status)
    }
}

/// What a command that has ended wrote.
pub struct Run {
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Run {
    /// Asserts that a command ended with `status`, and wrote no control character.
    #[track_caller]
    pub fn of(output: Output, status: i32) -> Self {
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
    pub fn prints(&self, pieces: &[&str]) -> &Self {
        assert_in_order(&self.stdout, pieces);
        self
    }

    /// Standard error has these pieces, in this order.
    #[track_caller]
    pub fn says(&self, pieces: &[&str]) -> &Self {
        assert_in_order(&self.stderr, pieces);
        self
    }

    /// The programs that cargo built, if standard output is its messages in JSON.
    pub fn executables(&self) -> Vec<String> {
        let file = |line| {
            let message: Value = serde_json::from_str(line).unwrap();
            Some(message["executable"].as_str()?.into())
        };
        self.stdout.lines().filter_map(file).collect()
    }

    /// All of standard output, as one value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Asserts that `text` has these pieces, in this order.
#[track_caller]
pub fn assert_in_order(text: &str, pieces: &[&str]) {
    let mut rest = text;
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else {
            panic!("no {piece:?} in its place in:\n{text}");
        };
        rest = after;
    }
}
