//! A CPU's registers, from the text in which QEMU shows them.

use std::collections::HashMap;

/// What differs between architectures, for a walk up the stack.
pub(super) struct Architecture {
    /// QEMU's names for the program counter, the stack pointer and the frame pointer.
    names: [&'static str; 3],
    /// Its name for the register in which a call leaves its return address, if there is one.
    link_name: Option<&'static str>,
    /// DWARF's numbers for the stack pointer, the frame pointer and the return address.
    pub(super) dwarf: [u16; 3],
    /// Where the caller's frame pointer is, in words from this one. The return address is next.
    pub(super) record_at: i64,
}

const X86_64: Architecture = Architecture {
    names: ["RIP", "RSP", "RBP"],
    link_name: None,
    dwarf: [7, 6, 16],
    record_at: 0,
};

const I386: Architecture = Architecture {
    names: ["EIP", "ESP", "EBP"],
    dwarf: [4, 5, 8],
    ..X86_64
};

const THUMB: Architecture = Architecture {
    names: ["R15", "R13", "R07"],
    link_name: Some("R14"),
    dwarf: [13, 7, 14],
    record_at: 0,
};

const RISCV: Architecture = Architecture {
    names: ["pc", "x2/sp", "x8/s0"],
    link_name: Some("x1/ra"),
    dwarf: [2, 8, 1],
    record_at: -2,
};

const AARCH64: Architecture = Architecture {
    names: ["PC", "SP", "X29"],
    link_name: Some("X30"),
    dwarf: [31, 29, 30],
    record_at: 0,
};

/// The registers that place one call on the stack.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Frame {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    pub(super) fp: u64,
    /// The link register, where it is known.
    pub(super) link: Option<u64>,
}

pub(crate) struct Cpu {
    pub(crate) index: u32,
    pub(crate) frame: Frame,
    pub(super) architecture: &'static Architecture,
    pub(super) word_bytes: u64,
    /// Those of its registers that have a name and a hexadecimal value.
    values: HashMap<String, u64>,
}

impl Cpu {
    /// Each CPU in the answer to `info registers -a`.
    pub(super) fn parse_all(text: &str) -> Vec<Self> {
        let parse = |text: &str| Self::parse(text.split_whitespace().next()?.parse().ok()?, text);
        text.split("CPU#").filter_map(parse).collect()
    }

    pub(crate) fn parse(index: u32, text: &str) -> Option<Self> {
        let words = text.split(|c: char| c == '=' || c.is_whitespace());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let pairs = || words.windows(2).map(|pair| (pair[0], pair[1]));
        let value = |(name, digits): (&str, &str)| {
            Some((name.into(), u64::from_str_radix(digits, 16).ok()?))
        };
        let values: HashMap<String, u64> = pairs().filter_map(value).collect();

        let mut known = [&X86_64, &I386, &THUMB, &RISCV, &AARCH64].into_iter();
        let architecture = known.find(|it| values.contains_key(it.names[0]))?;
        let (_, pc_digits) = pairs().find(|pair| pair.0 == architecture.names[0])?;
        let [pc, sp, fp] = architecture.names.map(|name| values.get(name).copied());
        let link = architecture.link_name.and_then(|name| values.get(name));
        Some(Self {
            index,
            frame: Frame {
                pc: pc?,
                sp: sp?,
                fp: fp?,
                link: link.copied(),
            },
            architecture,
            word_bytes: if pc_digits.len() > 8 { 8 } else { 4 },
            values,
        })
    }

    pub(crate) fn register(&self, name: &str) -> Option<u64> {
        self.values.get(name).copied()
    }

    pub(super) fn is_cortex_m(&self) -> bool {
        self.values.contains_key("XPSR")
    }

    /// What a PC's CPU was doing besides running, as words to follow "was".
    pub(crate) fn state(&self) -> &'static str {
        const INTERRUPTS_ON: u64 = 1 << 9;
        let flags = self.register("RFL").or(self.register("EFL"));
        let is_masked = flags.is_some_and(|flags| flags & INTERRUPTS_ON == 0);
        match (self.register("HLT") == Some(1), is_masked) {
            (true, true) => "halted, with interrupts off, ",
            (true, false) => "halted ",
            (false, true) => "running, with interrupts off, ",
            (false, false) => "",
        }
    }
}
