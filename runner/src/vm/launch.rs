//! What a kernel from elsewhere may need besides the machine's options.

use clap::Args;

/// The runner has put the serial line on QEMU's standard streams, which it can do only once.
const SUPPLIED: [&[&str]; 3] = [
    &["-serial", "stdio"],
    &["-serial", "mon:stdio"],
    &["-nographic"],
];

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Launch")]
pub(crate) struct Launch {
    /// More arguments for QEMU, split into words as by a shell; may be repeated
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    #[arg(value_parser = Words::parse)]
    pub(crate) qemu_args: Vec<Words>,

    /// QEMU's exit status when the kernel has passed [default: 33 on x86_64, else 0]
    #[arg(long, value_name = "STATUS", value_parser = parse_status)]
    pub(crate) success_exit_code: Option<u8>,
}

/// Arguments that are ready for QEMU.
#[derive(Clone, Debug)]
pub(crate) struct Words(pub(crate) Vec<String>);

impl Words {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let words = shlex::split(text);
        words.map(Self).ok_or("a quotation is not closed")
    }
}

impl Launch {
    /// The user's arguments, which follow the runner's own and so outrank them.
    pub(crate) fn qemu_arguments(&self) -> Vec<&str> {
        let words = self.qemu_args.iter().flat_map(|words| &words.0);
        let words: Vec<_> = words.map(String::as_str).collect();
        let (mut rest, mut kept) = (&words[..], Vec::new());
        while let [first, others @ ..] = rest {
            let after_supplied = SUPPLIED.iter().find_map(|&it| rest.strip_prefix(it));
            kept.extend(after_supplied.is_none().then_some(first));
            rest = after_supplied.unwrap_or(others);
        }
        kept
    }

    /// The kernel's command line: what the user's last `-append` gives, and then `words`.
    pub(crate) fn command_line(&self, words: &str) -> String {
        let arguments = self.qemu_arguments();
        let given = arguments.windows(2).rfind(|pair| pair[0] == "-append");
        match given {
            Some(pair) if words.is_empty() => pair[1].into(),
            Some(pair) => format!("{} {words}", pair[1]),
            None => words.into(),
        }
    }

    /// Whether the user gives QEMU any of these options.
    pub(crate) fn sets(&self, options: &[&str]) -> bool {
        let words = self.qemu_arguments();
        words.iter().any(|word| options.contains(word))
    }
}

pub(crate) fn parse_status(text: &str) -> Result<u8, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let status = match text.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16),
        None => text.parse(),
    };
    status.map_err(|_| "expected an exit status, from 0 to 255")
}
