//! What a kernel from elsewhere may need besides the machine's options.

use std::path::{Path, PathBuf};

use clap::Args;

/// Options that ask for QEMU's standard streams, and what takes their place. The runner has put the
/// serial line there, which QEMU does only once.
const REPLACED: [(&[&str], &[&str]); 5] = [
    (&["-serial", "stdio"], &[]),
    (&["-serial", "mon:stdio"], &[]),
    (&["-nographic"], &[]),
    (&["-monitor", "stdio"], &[]),
    (&["-debugcon", "stdio"], &["-debugcon", "file:/dev/stdout"]),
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

    /// The kernel that is in the image, for names, lines and logs [default: looked for]
    #[arg(long, value_name = "ELF")]
    pub(crate) symbols: Option<PathBuf>,

    /// Profile the kernel from outside, with no code in it
    #[arg(long)]
    pub(crate) sample: bool,

    /// Pass on all of the guest's control sequences, and not only colour and backspace
    #[arg(long)]
    pub(crate) raw: bool,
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
    fn words(&self) -> Vec<&str> {
        let words = self.qemu_args.iter().flat_map(|words| &words.0);
        let mut previous = "";
        let mut words: Vec<_> = words.map(String::as_str).collect();
        for word in &mut words {
            // QEMU takes two dashes for one.
            if word.starts_with("--") && previous != "-append" {
                *word = &word[1..];
            }
            previous = word;
        }
        words
    }

    /// The user's arguments for booting `file`, which follow the runner's own and so outrank them.
    pub(crate) fn qemu_arguments(&self, file: &Path) -> Vec<&str> {
        let words = self.words();
        let (mut rest, mut kept) = (&words[..], Vec::new());
        while let [first, others @ ..] = rest {
            let replace = |&(old, new)| Some((rest.strip_prefix::<[_]>(old)?, new));
            let (after, new) = match (REPLACED.iter().find_map(replace), rest) {
                (Some(replaced), _) => replaced,
                // The runner may have to give QEMU a copy in another form.
                (_, ["-kernel", named, after @ ..]) if is_same(named, file) => (after, &[][..]),
                // These words are in the command line that the runner passes.
                (_, ["-append", _, after @ ..]) => (after, &[][..]),
                _ => (others, std::slice::from_ref(first)),
            };
            kept.extend(new);
            rest = after;
        }
        kept
    }

    /// What the user gives QEMU after each of these options.
    pub(crate) fn values(&self, options: &[&str]) -> Vec<&str> {
        let words = self.words();
        let pairs = words.windows(2).filter(|pair| options.contains(&pair[0]));
        pairs.map(|pair| pair[1]).collect()
    }

    /// The last value of `key` in those options' lists of `key=value`, which may start with a bare
    /// value, whose key is `first`.
    pub(crate) fn setting(&self, options: &[&str], first: &str, key: &str) -> Option<&str> {
        let items = self
            .values(options)
            .into_iter()
            .flat_map(|it| it.split(','));
        let mut items = items.map(|item| item.split_once('=').unwrap_or((first, item)));
        items.rfind(|item| item.0 == key).map(|item| item.1)
    }

    /// Whether the user gives QEMU any of these options.
    pub(crate) fn sets(&self, options: &[&str]) -> bool {
        self.words().iter().any(|word| options.contains(word))
    }

    /// The name of the user's own machine.
    pub(crate) fn machine(&self) -> Option<&str> {
        self.setting(&["-machine", "-M"], "type", "type")
    }

    pub(crate) fn has_pci(&self) -> bool {
        !matches!(self.machine(), Some("microvm" | "isapc"))
    }

    pub(crate) fn has_firmware(&self) -> bool {
        let drives = self.values(&["-drive"]);
        self.sets(&["-bios", "-pflash"]) || drives.iter().any(|it| it.contains("if=pflash"))
    }

    /// Whether the user puts `file` in a drive.
    pub(crate) fn attaches(&self, file: &Path) -> bool {
        let drives = self
            .values(&["-drive"])
            .into_iter()
            .flat_map(|it| it.split(','));
        let drives = drives.filter_map(|item| item.strip_prefix("file="));
        let mut named = drives.chain(self.values(&["-hda", "-fda", "-cdrom"]));
        named.any(|named| is_same(named, file))
    }

    /// The kernel's command line: what the user's last `-append` gives, and then `words`.
    pub(crate) fn command_line(&self, words: &str) -> String {
        match self.values(&["-append"]).pop() {
            Some(given) if words.is_empty() => given.into(),
            Some(given) => format!("{given} {words}"),
            None => words.into(),
        }
    }
}

fn is_same(named: &str, file: &Path) -> bool {
    let real = Path::new(named).canonicalize().ok();
    real.is_some() && real == file.canonicalize().ok()
}

pub(crate) fn parse_status(text: &str) -> Result<u8, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let status = match text.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16),
        None => text.parse(),
    };
    status.map_err(|_| "expected an exit status, from 0 to 255")
}
