//! From a call stack to the one line in it that a user would look at.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::wire::{Site, Symbols};

/// The user's own call that led to an allocation.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct CallSite {
    /// The addresses, if the kernel has no symbols for them.
    pub(crate) function: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => write!(f, "{file}:{line}"),
            None => f.write_str(&self.function),
        }
    }
}

/// Addresses whose meaning is kept.
const MAX_REMEMBERED: usize = 1 << 18;

/// Those of one boot.
#[derive(Default)]
pub(crate) struct Sites {
    resolved: HashMap<u64, Vec<Site>>,
}

impl Sites {
    /// `None` if there are no frames.
    pub(crate) fn choose(&mut self, frames: &[u64], symbols: &Symbols) -> Option<CallSite> {
        let frames = frames.split(|&frame| frame == 0).next()?;
        if self.resolved.len() > MAX_REMEMBERED {
            self.resolved.clear();
        }
        for &frame in frames {
            let resolve = || symbols.resolve(frame);
            self.resolved.entry(frame).or_insert_with(resolve);
        }
        let stack: Vec<_> = frames.iter().flat_map(|at| &self.resolved[at]).collect();
        let Some(site) = users_frame(&stack) else {
            let addresses: Vec<_> = frames.iter().map(|at| format!("{at:#x}")).collect();
            return (!frames.is_empty()).then(|| CallSite {
                function: addresses.join(" "),
                file: None,
                line: None,
            });
        };
        let (file, line) = site.location.clone().unzip();
        Some(CallSite {
            function: site.function.clone(),
            file,
            line,
        })
    }
}

/// Whose code a frame is in, from the most worth showing to the least.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Author {
    User,
    Dependency,
    Runheap,
    Core,
    Alloc,
}

/// The innermost frame of the user's, or failing that of a dependency's, and so on.
fn users_frame<'a>(stack: &[&'a Site]) -> Option<&'a Site> {
    // Whatever `alloc` has called is the allocator, even a wrapper that the user wrote.
    let entry = stack.iter().position(|site| author(site) == Author::Alloc);
    // But `alloc` also calls the user's closures, and those may allocate without it.
    let entry = entry.filter(|&entry| is_allocation(stack[entry]));
    let callers = &stack[entry.unwrap_or(0)..];
    callers.iter().copied().min_by_key(|site| author(site))
}

fn is_allocation(site: &Site) -> bool {
    let function = &site.function;
    ["alloc::alloc::", "alloc::raw_vec::"]
        .iter()
        .any(|module| function.contains(module))
        || (site.location.as_ref()).is_some_and(|(file, _)| file.ends_with("alloc.rs"))
}

fn author(site: &Site) -> Author {
    let file = site.location.as_ref().map(|(file, _)| Path::new(file));
    let function = site.function.trim_start_matches(['<', '&']);
    let is_of = |name: &str| {
        file.map_or_else(
            || {
                function.starts_with(&format!("{name}::"))
                    || function.contains(&format!("T as {name}::"))
            },
            |file| file.starts_with(format!("{name}/src")),
        )
    };
    let folder = file.and_then(|file| file.iter().next()?.to_str());
    if is_of("alloc") {
        Author::Alloc
    } else if is_of("core") {
        Author::Core
    } else if ["runheap::", "runheap_arch::", "__rustc::", "__rust_"]
        .iter()
        .any(|prefix| function.starts_with(prefix))
    {
        Author::Runheap
    } else if folder.is_some_and(has_version) {
        Author::Dependency
    } else {
        Author::User
    }
}

/// Whether a folder is named as cargo names a registry's crate, such as `spin-0.9.8`.
fn has_version(folder: &str) -> bool {
    folder.split('-').skip(1).any(|piece| {
        let numbers: Vec<_> = piece.split(['.', '+']).take(3).collect();
        numbers.len() == 3 && numbers.iter().all(|it| it.parse::<u64>().is_ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(stack: &[(&str, &str)]) -> String {
        let site = |&(function, file): &(&str, &str)| Site {
            function: function.into(),
            location: (!file.is_empty()).then(|| (file.into(), 1)),
        };
        let sites: Vec<_> = stack.iter().map(site).collect();
        let stack: Vec<_> = sites.iter().collect();
        users_frame(&stack).unwrap().function.clone()
    }

    const HEAP: (&str, &str) = ("<runheap::tags::Tagged as GlobalAlloc>::alloc", "heap/t.rs");
    const WRAPPER: (&str, &str) = ("kernel::Wrapper::alloc", "src/heap.rs");
    const ALLOC: (&str, &str) = ("alloc::alloc::alloc", "alloc/src/alloc.rs");
    const FMT: (&str, &str) = ("core::fmt::write", "core/src/fmt/mod.rs");
    const MAP: (&str, &str) = ("hashbrown::insert", "hashbrown-0.15.2/src/map.rs");
    const USER: (&str, &str) = ("kernel::open", "src/alloc/src/fs.rs");
    const MAIN: (&str, &str) = ("kernel::main", "src/main.rs");

    #[test]
    fn the_site_is_the_users_innermost_call_outside_the_allocator() {
        assert_eq!(
            chosen(&[HEAP, WRAPPER, ALLOC, FMT, MAP, USER, MAIN]),
            USER.0
        );
        assert_eq!(chosen(&[HEAP, ALLOC, FMT, MAP]), MAP.0);
        let collect = ("alloc::vec::from_iter", "alloc/src/vec/mod.rs");
        assert_eq!(chosen(&[HEAP, USER, collect, MAIN]), USER.0);
    }

    #[test]
    fn without_debug_information_names_decide() {
        let names = [
            HEAP.0,
            "alloc::raw_vec::finish_grow",
            "<T as alloc::string::ToString>::to_string",
            FMT.0,
            USER.0,
        ];
        assert_eq!(chosen(&names.map(|name| (name, ""))), USER.0);
    }
}
