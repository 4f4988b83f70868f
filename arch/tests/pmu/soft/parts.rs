//! The CPUs that are modelled, and what each says to CPUID.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Design {
    None,
    P6,
    /// A Core 2 whose firmware hides leaf 0xA.
    Core,
    P4 {
        threads: usize,
    },
    /// The registers are leaf 0xA's.
    Intel {
        leaf: [u32; 4],
        full_width: bool,
    },
    AmdLegacy,
    AmdExtCore,
    AmdV2 {
        counters: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) signature: u32,
    pub(crate) design: Design,
    pub(crate) vendor: &'static [u8; 12],
    /// EDX of leaf 7.
    pub(crate) features: u32,
    pub(crate) under_hypervisor: bool,
    /// The counters are a Zen's, whatever the signature says.
    pub(crate) has_zen_host: bool,
}

pub(crate) const fn part(signature: u32, design: Design) -> Part {
    Part {
        signature,
        design,
        vendor: match design {
            Design::AmdLegacy | Design::AmdExtCore | Design::AmdV2 { .. } => b"AuthenticAMD",
            _ => b"GenuineIntel",
        },
        features: 0,
        under_hypervisor: false,
        has_zen_host: false,
    }
}

pub(crate) const fn intel(signature: u32, leaf: [u32; 4], full_width: bool) -> Part {
    part(signature, Design::Intel { leaf, full_width })
}

pub(crate) const PENTIUM_3: Part = part(0x683, Design::P6);
pub(crate) const CORE_2: Part = part(0x6fb, Design::Core);
pub(crate) const P4: Part = part(0xf41, Design::P4 { threads: 1 });
pub(crate) const P4_HT: Part = part(0xf41, Design::P4 { threads: 2 });
pub(crate) const V1: Part = intel(0x6e8, [0x0728_0201, 0, 0, 0], false);
pub(crate) const V2: Part = intel(0x10676, [0x0728_0202, 0, 0, 0x503], false);
pub(crate) const NEHALEM: Part = intel(0x106a5, [0x0730_0403, 0x44, 0, 0x603], false);
pub(crate) const HASWELL: Part = intel(0x306c3, [0x0730_0403, 0, 0, 0x603], true);
pub(crate) const BROADWELL: Part = intel(0x306d4, [0x0730_0403, 0, 0, 0x603], true);
pub(crate) const V4: Part = intel(0x506e3, [0x0730_0404, 0, 0, 0x603], false);
pub(crate) const V4_WIDE: Part = intel(0x506e3, [0x0730_0404, 0, 0, 0x603], true);
pub(crate) const V5: Part = intel(0x606a6, [0x0830_0805, 0, 0xf, 0x8604], true);
pub(crate) const TREMONT: Part = intel(0x80665, [0x0730_0405, 0, 0x7, 0x8603], true);
pub(crate) const K7: Part = part(0x681, Design::AmdLegacy);
pub(crate) const K8: Part = part(0x60fb1, Design::AmdLegacy);
pub(crate) const BULLDOZER: Part = part(0x60_0f12, Design::AmdExtCore);
pub(crate) const ZEN: Part = part(0x80_0f12, Design::AmdExtCore);
pub(crate) const ZEN_4: Part = part(0xa1_0f11, Design::AmdV2 { counters: 6 });

pub(crate) const ALL: [Part; 18] = [
    PENTIUM_3, CORE_2, P4, P4_HT, V1, V2, NEHALEM, HASWELL, BROADWELL, V4, V4_WIDE, V5, TREMONT,
    K7, K8, BULLDOZER, ZEN, ZEN_4,
];

impl Part {
    pub(crate) fn threads(&self) -> usize {
        match self.design {
            Design::P4 { threads } => threads,
            _ => 1,
        }
    }

    pub(crate) fn is_amd(&self) -> bool {
        self.vendor != b"GenuineIntel"
    }

    pub(super) fn is_zen(&self) -> bool {
        self.signature >> 20 >= 8 || self.has_zen_host
    }

    /// Whether a general counter sees `umask << 8 | event`. Only some of each core's ties are here.
    pub(super) fn is_wired(&self, code: u16, counter: u32) -> bool {
        let counters = match (self.signature, code & 0xff) {
            (0x683 | 0x6e8 | 0x6fb | 0x10676, 0x12) => 1..2,
            (0x683 | 0x6e8 | 0x6fb | 0x10676, 0x14) => 0..1,
            (0x106a5, 0x51) => 0..2,
            (0x306c3 | 0x306d4, _) if code == 0x0148 => 2..3,
            (0x306c3, 0xcd) => 3..4,
            (0x506e3, _) if code == 0x01c0 => 1..2,
            (0x606a6, 0xd1) => 0..4,
            (0x60_0f12, 0x76 | 0x7d | 0x7e) => 0..3,
            (0x60_0f12, 0x03) => 3..4,
            _ => 0..8,
        };
        counters.contains(&counter)
    }

    pub(super) fn cpuid(&self, cpu: usize, leaf: u32) -> [u32; 4] {
        let word = |at: usize| u32::from_le_bytes(self.vendor[at..at + 4].try_into().unwrap());
        let (last, last_extended) = match self.design {
            Design::Intel { .. } | Design::Core | Design::None => (0xa, 0x8000_0008),
            Design::AmdV2 { .. } => (1, 0x8000_0022),
            _ => (2, 0x8000_0008),
        };
        match (leaf, self.design) {
            (0, _) => [last, word(0), word(8), word(4)],
            (1, design) => {
                let has_capabilities = matches!(
                    design,
                    Design::Intel {
                        full_width: true,
                        ..
                    }
                );
                [
                    self.signature,
                    (cpu as u32) << 24 | (self.threads() as u32) << 16,
                    u32::from(has_capabilities) << 15 | u32::from(self.under_hypervisor) << 31,
                    1 << 9 | 1 << 28,
                ]
            }
            (0x8000_0000, _) => [last_extended, 0, 0, 0],
            // Past the last leaf, the answer is not zeros.
            _ if leaf > last && leaf < 0x8000_0000 || leaf > last_extended => [0x7f30_0407; 4],
            (7, _) => [0, 0, 0, self.features],
            (0xa, Design::Intel { leaf, .. }) => leaf,
            (0x8000_0001, Design::AmdExtCore | Design::AmdV2 { .. }) => [0, 0, 1 << 23, 0],
            (0x8000_0022, Design::AmdV2 { counters }) => [1, counters, 0, 0],
            _ => [0; 4],
        }
    }
}
