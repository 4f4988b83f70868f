//! runheap beside other allocators, in one run. `docs/performance.md` has the method.
//!
//! ```text
//! synthetic, trace   write a Script: a list of heap calls, made before any clock starts
//! recorded           reads Scripts from trace files
//! contenders         put each allocator behind one trait, and list them
//! replay             plays a Script on one allocator; compiled once for each
//! jobs               share one allocator among threads
//! global             lets a child process choose its global allocator
//! race               takes turns among the contenders, round after round
//! sections           choose the scripts, print the tables and judge the targets
//! ```

mod arena;
mod contenders;
#[cfg(target_os = "linux")]
mod global;
#[cfg(unix)]
mod jobs;
mod options;
mod race;
mod recorded;
mod replay;
mod report;
mod script;
mod sections;
mod synthetic;
mod trace;

use std::{env, process::ExitCode};

use crate::{arena::Arena, options::Options, race::Track, recorded::Recorded, report::Targets};

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(allocator) = global::name() {
        sections::programs::child(allocator);
        return ExitCode::SUCCESS;
    }
    let mut arguments: Vec<String> = env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect();
    // Only `cargo bench` passes this flag. `cargo test --all-targets` starts the program too.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    if arguments
        .iter()
        .any(|flag| flag == "--help" || flag == "-h")
    {
        print!("{}", options::usage());
        return ExitCode::SUCCESS;
    }
    let asked_for_checks = arguments.extract_if(.., |flag| flag == "--checked").count() > 0;
    if runheap::HARDENED != asked_for_checks {
        eprintln!(
            "error: the flag --checked goes with runheap's feature `hardened`, `wipe` or `checked`, so that their figures are never taken for the default ones"
        );
        return ExitCode::from(2);
    }
    match Options::parse(&arguments) {
        Ok(options) => match recorded::load(&options.traces) {
            Ok(recorded) => {
                run(options, recorded.leak());
                ExitCode::SUCCESS
            }
            Err(message) => {
                eprintln!("error: {message}");
                ExitCode::from(2)
            }
        },
        Err(message) => {
            eprint!("error: {message}\n\n{}", options::usage());
            ExitCode::from(2)
        }
    }
}

fn run(options: Options, recorded: &'static [Recorded]) {
    let (limits, contenders) = options.contenders.iter().partition(|it| it.is_limit);
    let mut track = Track {
        arena: Arena::new(),
        contenders,
        limits,
        recorded,
        rounds: options.rounds,
        quick: options.quick,
    };
    let mut targets = Targets::new();
    for section in options.sections {
        println!("### {}\n", section.title);
        (section.run)(&mut track, &mut targets);
    }
    targets.print();
}
