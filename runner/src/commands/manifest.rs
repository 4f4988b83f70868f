//! Options from a project's `Cargo.toml`.
//!
//! Each key of `[workspace.metadata.runheap]` and `[package.metadata.runheap]` is a flag's name,
//! and its value goes through that flag's parser, so the two ways cannot drift apart.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use toml::{Table, Value};

use super::bootimage;
use crate::vm::Machine;
use crate::vm::launch::{Launch, Words, parse_status};

/// What the project asks for, the package's wishes after the workspace's.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) machine_flags: Vec<String>,
    pub(crate) launch: Launch,
    pub(crate) bootimages_pass: Option<u8>,
}

impl Settings {
    /// Those of the package that cargo is running, or else of the one around the current folder.
    pub(crate) fn find() -> Result<Self> {
        let start = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
        let start = start.or(env::current_dir().ok()).unwrap_or_default();
        let files = start.ancestors().map(|folder| folder.join("Cargo.toml"));

        let mut settings = Self::default();
        let mut tables = Vec::new();
        for (index, file) in files.filter(|file| file.is_file()).enumerate() {
            let manifest =
                read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            if index == 0 {
                settings.bootimages_pass = bootimage::passed_status(&manifest);
            }
            let owners = ["package", "workspace"];
            for owner in &owners[usize::from(index > 0)..] {
                let metadata = manifest.get(*owner).and_then(|it| it.get("metadata"));
                if let Some(table) = metadata.and_then(|it| it.get("runheap")) {
                    let place = format!("[{owner}.metadata.runheap] of {}", file.display());
                    tables.push((place, table.clone()));
                }
            }
            if manifest.contains_key("workspace") {
                break;
            }
        }

        for (place, table) in tables.iter().rev() {
            let table = table.as_table();
            for (key, value) in table.with_context(|| format!("{place} is not a table"))? {
                let set = settings.set(&key.replace('_', "-"), value);
                set.with_context(|| format!("`{key}` in {place}"))?;
            }
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        match (key, value) {
            ("qemu-args", Value::Array(words)) => {
                let words = words.iter().map(text).collect::<Result<_>>()?;
                self.launch.qemu_args.push(Words(words));
            }
            ("qemu-args", _) => {
                let words = Words::parse(&text(value)?).map_err(|cause| anyhow!(cause))?;
                self.launch.qemu_args.push(words);
            }
            ("success-exit-code", _) => {
                let status = parse_status(&text(value)?).map_err(|cause| anyhow!(cause))?;
                self.launch.success_exit_code = Some(status);
            }
            ("sample", _) => self.launch.sample = switch(value)?,
            ("raw", _) => self.launch.raw = switch(value)?,
            _ => self.set_machine(key, value)?,
        }
        Ok(())
    }

    fn set_machine(&mut self, key: &str, value: &Value) -> Result<()> {
        let parser = Machine::augment_args(clap::Command::new("").no_binary_name(true));
        let mut options = parser.get_arguments();
        let Some(option) = options.find(|option| option.get_long() == Some(key)) else {
            let keys: Vec<_> = parser
                .get_arguments()
                .flat_map(|it| it.get_long())
                .collect();
            let keys = keys.join(", ");
            bail!("no such key; there are {keys}, qemu-args, success-exit-code, sample and raw");
        };

        let flag = format!("--{key}");
        if !option.get_action().takes_values() {
            self.machine_flags.retain(|earlier| *earlier != flag);
            self.machine_flags.extend(switch(value)?.then_some(flag));
            return Ok(());
        }
        let flag = format!("{flag}={}", text(value)?);
        if let Err(error) = parser.clone().try_get_matches_from([&flag]) {
            let message = error.to_string();
            let cause = message.split("\n\n").next().unwrap_or_default();
            bail!("{}", cause.trim_start_matches("error: "));
        }
        self.machine_flags.push(flag);
        Ok(())
    }
}

fn read(file: &Path) -> Result<Table> {
    Ok(fs::read_to_string(file)?.parse()?)
}

fn switch(value: &Value) -> Result<bool> {
    value.as_bool().context("expected true or false")
}

fn text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        _ => bail!("expected a string or a number, and found {value}"),
    }
}
