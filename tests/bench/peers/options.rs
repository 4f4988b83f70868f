//! The command line.

use std::{env, num::NonZeroUsize, path::PathBuf};

use crate::{
    contenders::{self, Contender},
    recorded,
    sections::{self, Section},
};

/// What to run. Sections and contenders keep the order of their lists.
pub(crate) struct Options {
    pub(crate) sections: Vec<&'static Section>,
    pub(crate) contenders: Vec<&'static Contender>,
    pub(crate) rounds: Option<NonZeroUsize>,
    pub(crate) quick: bool,
    /// The folder of the recorded traces.
    pub(crate) traces: PathBuf,
}

impl Options {
    pub(crate) fn parse(arguments: &[String]) -> Result<Self, String> {
        let (mut sections, mut contenders, mut rounds) = (Vec::new(), Vec::new(), None);
        let mut quick = false;
        let mut traces = PathBuf::from(recorded::BUNDLED);
        let mut arguments = (arguments.iter().map(String::as_str)).filter(|&it| it != "--bench");
        while let Some(argument) = arguments.next() {
            let (flag, attached) = match argument.split_once('=') {
                Some((flag, value)) => (flag, Some(value)),
                None => (argument, None),
            };
            let mut value = || {
                let value = attached.or_else(|| arguments.next());
                value.ok_or_else(|| format!("{flag} needs a value"))
            };
            match flag {
                "--only" => contenders.extend(value()?.split(',')),
                "--quick" if attached.is_none() => quick = true,
                "--traces" => traces = as_typed(value()?),
                "--rounds" => {
                    let text = value()?;
                    let wrong = |_| format!("--rounds needs a whole number above 0, not {text:?}");
                    rounds = Some(text.parse().map_err(wrong)?);
                }
                _ if flag.starts_with('-') => return Err(format!("unknown option {argument:?}")),
                _ => sections.push(argument),
            }
        }
        Ok(Self {
            sections: select("section", sections::ALL, |it| it.name, &sections)?,
            contenders: select("contender", contenders::ALL, |it| it.name, &contenders)?,
            rounds,
            quick,
            traces,
        })
    }
}

/// Cargo starts a benchmark in its package's folder, but a relative path is meant from the shell's.
fn as_typed(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("PWD").unwrap_or_default()).join(path)
}

/// The items of `all` that are `wanted` by name, or every one if none is.
fn select<T>(
    kind: &str,
    all: &'static [T],
    name: fn(&T) -> &'static str,
    wanted: &[&str],
) -> Result<Vec<&'static T>, String> {
    let known: Vec<_> = all.iter().map(name).collect();
    if let Some(unknown) = wanted.iter().find(|wanted| !known.contains(wanted)) {
        return Err(format!("no {kind} is called {unknown:?}"));
    }
    let chosen = |item: &&T| wanted.is_empty() || wanted.contains(&name(item));
    Ok(all.iter().filter(chosen).collect())
}

pub(crate) fn usage() -> String {
    let mut text =
        "Usage: cargo bench -- [SECTION...] [--only NAME,NAME] [--rounds N] [--quick] [--traces DIR]\n\nSections:\n".into();
    for section in sections::ALL {
        text = format!("{text}  {:<10}{}\n", section.name, section.title);
    }
    let names: Vec<_> = contenders::ALL.iter().map(|it| it.name).collect();
    format!(
        "{text}\nContenders: {}\n\n\
         With --traces, `recorded` and `smallest` use the *.heap and *.frames files of DIR, plain or\n\
         .zst, in place of the bundled ones. tests/bench/traces/README.md has their format.\n",
        names.join(", ")
    )
}
