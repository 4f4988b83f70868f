//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Parser, Subcommand};

use crate::machine::Machine;
use crate::scenes::SCENES;

/// Sets up, builds, boots and tests kernels under QEMU. With no command, runs the demo.
#[derive(Parser)]
#[command(name = "runheap", version)]
#[command(
    after_help = "Exit status: 0 if the guest passed; 1 if it failed, crashed or timed out; \
                        2 if the command or the set-up was wrong."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,

    /// Print one JSON object on standard output, and all else on standard error
    #[arg(long, global = true)]
    pub(crate) json: bool,

    #[command(flatten)]
    pub(crate) machine: Machine,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Boot the demo kernel and run its scenes
    Demo {
        /// The scenes to run [default: all]
        #[arg(value_name = "SCENE")]
        #[arg(value_parser = PossibleValuesParser::new(SCENES.iter().map(|scene| scene.name)))]
        scenes: Vec<String>,
    },
    /// Run the kernel tests
    Test(TestArguments),
    /// Boot any kernel, or run its tests if it has some; the form for cargo's `runner` setting
    Boot {
        /// An ELF file
        file: PathBuf,
        #[command(flatten)]
        arguments: TestArguments,
    },
    /// Install what is missing, and say what was found
    Setup,
    /// Run a cargo command for the board's target, such as `runheap cargo clippy`
    Cargo {
        /// build, check, clippy, doc, run or test
        subcommand: String,
        /// Passed to cargo
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

// libtest-mimic's help is that of a whole program, and one that captures nothing.
#[derive(Args)]
#[command(
    help_template = "{about-with-newline}\n{usage-heading} {usage}\n\n{all-args}",
    mut_args = reword_libtest_flag
)]
pub(crate) struct TestArguments {
    #[command(flatten)]
    pub(crate) libtest: libtest_mimic::Arguments,

    /// More filters. A kernel that has no tests gets these words, FILTER too, as its command line
    #[arg(value_name = "ARGS")]
    more: Vec<String>,
}

impl TestArguments {
    /// The arguments that are not options.
    pub(crate) fn words(&self) -> Vec<String> {
        self.libtest
            .filter
            .iter()
            .chain(&self.more)
            .cloned()
            .collect()
    }
}

fn reword_libtest_flag(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "nocapture" => flag
            .alias("no-capture")
            .help("Show each test's output as it comes"),
        "show_output" | "unstable_flags" | "test" | "bench" => flag.hide(true),
        _ => flag,
    }
}
