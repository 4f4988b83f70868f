//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::bootimage;
use super::listen::Listen;
use super::manifest::Settings;
use super::size::Size;
use crate::demo::SCENES;
use crate::vm::image::Image;
use crate::vm::{Launch, Machine};

/// Sets up, builds, boots and tests kernels under QEMU. With no command, runs the demo.
#[derive(Parser)]
#[command(name = "runheap", version, args_override_self = true)]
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

    /// The status that the caller takes for a pass, where that is not 0.
    #[arg(skip)]
    pub(crate) callers_pass: Option<u8>,
}

impl Cli {
    /// Parses `words`, the program's name first.
    pub(crate) fn read(words: &[OsString]) -> clap::error::Result<Self> {
        let mut parser = Self::command();
        // This copies the machine's options to every command. The help lists those that bear on it.
        parser.build();
        let parser = parser.mut_subcommands(|command| {
            let used: &[&str] = match command.get_name() {
                "report" => &[],
                "new" | "setup" | "cargo" | "size" => &["board"],
                "listen" => &["board", "timeout"],
                _ => return command,
            };
            command.mut_args(|flag| {
                let is_machines = flag.get_help_heading() == Some(Machine::HEADING);
                let is_idle = is_machines && !used.contains(&flag.get_id().as_str());
                flag.hide(is_idle)
            })
        });
        Self::from_arg_matches(&parser.try_get_matches_from(gather_qemus(words))?)
    }

    /// Fills in what the `words` that this was parsed from leave open: from the project's manifest,
    /// or else from the kernel's file.
    pub(crate) fn with_project_defaults(self, words: &[OsString]) -> Result<Self> {
        // What is wrong with the file is said when it is loaded.
        let board_of = |file: &PathBuf| Image::read(file).ok().and_then(|it| it.0.board());
        let board = match &self.command {
            Some(Command::Boot { file, .. }) => board_of(file),
            Some(Command::Listen(listen)) => listen.symbols.as_ref().and_then(board_of),
            Some(Command::Size(size)) => size.board(),
            Some(Command::Cargo { .. } | Command::Setup) => None,
            _ => return Ok(self),
        };
        let settings = match &self.command {
            // A project's settings are for QEMU.
            Some(Command::Listen(_) | Command::Size(_)) => Settings::default(),
            _ => Settings::find()?,
        };

        // Of two values for one option, the later holds.
        let mut all = words[..1].to_vec();
        all.extend(board.map(|board| format!("--board={}", board.name).into()));
        all.extend(settings.machine_flags.iter().map(Into::into));
        all.extend_from_slice(&words[1..]);
        let mut cli = Self::read(&all)?;
        if let Some(Command::Boot { file, launch, .. }) = &mut cli.command {
            // bootimage always adds `-no-reboot` for a test, unless it is told not to.
            let is_called_as_qemu = gather_qemus(words) != words;
            cli.callers_pass = (settings.bootimages_pass)
                .filter(|_| is_called_as_qemu && bootimage::is_test(file));
            launch.sample |= settings.launch.sample;
            launch.raw |= settings.launch.raw;
            launch.qemu_args.splice(..0, settings.launch.qemu_args);
            let status = &mut launch.success_exit_code;
            *status = status
                .or(settings.launch.success_exit_code)
                .or(cli.callers_pass);
        }
        // clap swallows a `--` that comes before any of cargo's arguments.
        if let Some(Command::Cargo { arguments, .. }) = &mut cli.command
            && words[words.len() - arguments.len() - 1] == "--"
        {
            arguments.insert(0, "--".into());
        }
        Ok(cli)
    }
}

/// `words`, with each option of QEMU's after `boot` put in a `--qemu-args`. So `runheap boot FILE`
/// can stand where a script, or bootimage, has QEMU and its drive.
fn gather_qemus(words: &[OsString]) -> Vec<OsString> {
    // Ours have two dashes, but for libtest's.
    let is_qemus = |word: &&str| {
        let name = word.strip_prefix('-').unwrap_or_default();
        name.starts_with(|c: char| c.is_ascii_alphabetic() && c != 'Z')
            && !["q", "h"].contains(&name)
    };
    let is_switch = |option: &str| {
        let switches = "-nographic -nodefaults -enable-kvm -semihosting -snapshot -usb -s -S";
        option.starts_with("-no-") || switches.split(' ').any(|it| it == option)
    };
    let mut commands = words.iter().skip(1).filter_map(|word| word.to_str());
    if commands.find(|word| Command::has_subcommand(word)) != Some("boot") {
        return words.into();
    }
    let (mut rest, mut gathered) = (words.iter().peekable(), Vec::<OsString>::new());
    while let Some(word) = rest.next() {
        if word == "--" {
            gathered.extend([word].into_iter().chain(&mut rest).cloned());
            break;
        }
        let is_value = gathered.last().is_some_and(|last| last == "--qemu-args");
        gathered.push(match word.to_str().filter(is_qemus).filter(|_| !is_value) {
            None => word.clone(),
            Some(option) => {
                let value = rest.next_if(|next| {
                    let is_option = next.as_encoded_bytes().starts_with(b"-");
                    option == "-append" || !(is_option || is_switch(option))
                });
                let value = value.map(|value| value.to_string_lossy());
                // No argument of a program holds the zero byte, which alone can't be quoted.
                let both = shlex::try_join([option].into_iter().chain(value.as_deref()));
                format!("--qemu-args={}", both.unwrap_or_default()).into()
            }
        });
    }
    gathered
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
        /// An ELF file (PVH, Multiboot, Arm or RISC-V), an Image, an .efi file, or a disk or CD image
        file: PathBuf,
        #[command(flatten)]
        arguments: TestArguments,
        #[command(flatten)]
        launch: Launch,
    },
    /// Show and save what a real board sends: text, logs, recordings and every other record
    Listen(Listen),
    /// Say how large a heap a recording needs, and who held it
    Size(Size),
    /// Start a small kernel project, in which `cargo run` and `cargo test` work
    New {
        /// A folder that is empty, or does not exist yet
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Depend on runheap in this git repository, in place of a copy in the project
        #[arg(long, value_name = "URL", value_parser = parse_url)]
        git: Option<String>,
    },
    /// Draw a saved run as one HTML file
    Report {
        /// What `--json` printed, or the `.run.json` file that a run left
        #[arg(value_name = "RUN.json")]
        saved: PathBuf,
        /// Where to write it [default: RUN.html]
        #[arg(short, long, value_name = "FILE.html")]
        output: Option<PathBuf>,
    },
    /// Install what is missing, and say what was found
    Setup,
    /// Run a cargo command for the board's target, such as `runheap cargo clippy`
    Cargo {
        /// Build with a hook on each load and store, to measure the working set in cache lines
        #[arg(long)]
        working_set: bool,
        /// build, check, clippy, doc, run or test
        subcommand: String,
        /// Passed to cargo
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let is_url = text.split_once("://").is_some_and(|(scheme, rest)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && !rest.is_empty()
    });
    let url = is_url.then(|| text.into());
    url.ok_or(
        "cargo needs a URL with a scheme: https://HOST/PATH, ssh://git@HOST/PATH or file:///PATH",
    )
}

// libtest-mimic's help is that of a whole program that captures nothing, and speaks of its fields.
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
    let (flag, help) = match flag.get_id().as_str() {
        "filter" => (flag, "Run only the tests whose names contain this"),
        "ignored" => (flag, "Run only the ignored tests"),
        "include_ignored" => (flag, "Run the ignored tests too"),
        "list" => (flag, "List the tests, and run none"),
        "nocapture" => (
            flag.alias("no-capture"),
            "Show each test's output as it comes",
        ),
        "quiet" => (flag, "Print one character for each test"),
        "test_threads" => {
            let count = RangedU64ValueParser::<usize>::new().range(1..);
            (
                flag.value_name("N").value_parser(count),
                "How many tests boot at once",
            )
        }
        "color" | "format" | "logfile" | "show_output" | "unstable_flags" | "test" | "bench" => {
            return flag.hide(true);
        }
        _ => return flag,
    };
    flag.help(help).long_help(None)
}
