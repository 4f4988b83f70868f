//! A machine whose only programs are shell scripts that a test writes.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub(crate) const QEMU: &str = "qemu-system-x86_64";

pub(crate) struct Fakes(TempDir);

impl Fakes {
    pub(crate) fn new() -> Self {
        let fakes = Self(
            tempfile::Builder::new()
                .prefix("with space")
                .tempdir()
                .unwrap(),
        );
        fs::create_dir(fakes.path("bin")).unwrap();
        fakes
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Adds a program that logs its call and runs `script`, in which `$HOME` is this machine.
    pub(crate) fn program(&self, name: &str, script: &str) -> &Self {
        // A file that this process had open for writing could be busy in another thread's fork.
        let mut writer = Command::new("sh")
            .args(["-c", r#"cat > "$0" && chmod +x "$0""#])
            .arg(self.path("bin").join(name))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let path = std::env::var("PATH").unwrap();
        let header = format!("#!/bin/sh\nPATH='{path}'\necho \"{name} $*\" >> \"$HOME/calls\"");
        writeln!(writer.stdin.take().unwrap(), "{header}\n{script}").unwrap();
        assert!(writer.wait().unwrap().success());
        self
    }

    /// The calls so far that start with `prefix`.
    pub(crate) fn calls(&self, prefix: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        calls
            .lines()
            .filter(|call| call.starts_with(prefix))
            .map(String::from)
            .collect()
    }

    /// Moves a command to this machine.
    pub(crate) fn host(&self, mut command: Command) -> Command {
        command
            .env_clear()
            .env("PATH", self.path("bin"))
            .env("HOME", self.0.path());
        command
    }
}
