//! The events that only some of a core's general counters can count. On another counter they count
//! nothing or something else, and no fault says so.

use super::identity::{Identity, Vendor, bit, bits};

/// A bit for each counter.
const ANY: u8 = u8::MAX;
const LOW_FOUR: u8 = 0b1111;

/// The cores that tie events to counters in one way.
#[derive(Clone, Copy)]
pub(super) enum Wiring {
    /// No tie is known.
    Free,
    P6,
    Yonah,
    Core2,
    Nehalem,
    Westmere,
    SandyBridge,
    IvyBridge,
    Haswell,
    Broadwell,
    Skylake,
    IceLake,
    GoldenCove,
    Bulldozer,
}

/// Whether this is one of the small cores of a hybrid, which has one model number for both kinds.
pub(super) fn is_hybrid_atom(id: &Identity<'_>) -> bool {
    bit(id.leaf(7)[3], 15) && bits(id.leaf(0x1a)[0], 24, 8) == 0x20
}

impl Wiring {
    pub(super) fn of(id: &Identity<'_>) -> Self {
        match (id.vendor, id.family) {
            (Vendor::Amd, 0x15) => Self::Bulldozer,
            (Vendor::Intel, 6) if !is_hybrid_atom(id) => match id.model {
                ..14 => Self::P6,
                14 => Self::Yonah,
                15 | 22 | 23 | 29 => Self::Core2,
                26 | 30 | 31 | 46 => Self::Nehalem,
                37 | 44 | 47 => Self::Westmere,
                42 | 45 => Self::SandyBridge,
                58 | 62 => Self::IvyBridge,
                60 | 63 | 69 | 70 => Self::Haswell,
                61 | 71 | 79 | 86 => Self::Broadwell,
                78 | 85 | 94 | 142 | 158 | 165 | 166 => Self::Skylake,
                106 | 108 | 125 | 126 | 140 | 141 | 167 => Self::IceLake,
                143 | 151 | 154 | 170 | 172..=174 | 183 | 186 | 191 | 207 => Self::GoldenCove,
                _ => Self::Free,
            },
            _ => Self::Free,
        }
    }

    /// Whether general counter `index` can count `code`, which is laid out as its control is.
    pub(super) fn reaches(self, code: u64, index: usize) -> bool {
        let event = (code & 0xff | code >> 24 & 0xf00) as u16;
        let counters = self.counters(event, (code >> 8) as u8);
        counters == ANY || u32::from(counters) >> index & 1 == 1
    }

    fn counters(self, event: u16, umask: u8) -> u8 {
        use Wiring::*;

        match (self, event, umask) {
            (Bulldozer, ..) => bulldozer(event, umask),

            // Arithmetic, on the cores with two counters.
            (P6 | Yonah | Core2, 0x11..=0x13, _) | (Yonah | Core2, 0x19, _) => 1 << 1,
            (P6 | Yonah | Core2, 0x14, _) | (P6 | Core2, 0x10, _) | (P6 | Yonah, 0xc1, _) => 1,
            (Core2, 0x18 | 0xa1 | 0xc9 | 0xcb, _) => 1,

            // The first-level data cache, and requests that leave the core.
            (Nehalem, 0x40..=0x43 | 0x48 | 0x4e, _) | (Nehalem | Westmere, 0x51 | 0x63, _) => 0b11,
            (Westmere, 0x60 | 0xb3, _) => 1,

            // Cycles with a miss outstanding in that cache.
            (SandyBridge, 0x48, _) | (IvyBridge | Haswell | Broadwell, 0x48, 1) => 1 << 2,
            (SandyBridge, 0xa3, 2 | 6) | (IvyBridge | Haswell, 0xa3, 8 | 0xc) => 1 << 2,
            (Broadwell, 0xa3, _) if umask & 8 != 0 => 1 << 2,
            // Precise instructions, and the latency of loads.
            (SandyBridge | IvyBridge | Haswell | Skylake, 0xc0, 1) => 1 << 1,
            (SandyBridge | Haswell, 0xcd, _) => 1 << 3,
            // With Hyper-Threading off these cores have eight counters, and the upper four do less.
            (SandyBridge, 0xa3, 4 | 5) | (IvyBridge, 0xa3, 2 | 4..=6) | (Haswell, 0xa3, 4) => {
                LOW_FOUR
            }
            (IvyBridge, 0x79, 2) | (IvyBridge, 0x9c, 1) => LOW_FOUR,
            (SandyBridge | IvyBridge | Haswell, 0xd0..=0xd3, _) => LOW_FOUR,
            (Broadwell | Skylake, 0xcd | 0xd0..=0xd2, _) | (Skylake, 0xc6, _) => LOW_FOUR,

            (IceLake, 0xa3, 4 | 0x10 | 0x14) | (GoldenCove, 0x2e | 0x3c, _) => ANY,
            (IceLake, 0x03..=0x0a | 0x1f..=0x28 | 0x32 | 0x48..=0x54 | 0x60..=0x8b, _) => LOW_FOUR,
            (IceLake, 0xa3 | 0xa8..=0xb0 | 0xb7..=0xbd | 0xd0..=0xe6 | 0xef..=0xf4, _) => LOW_FOUR,
            (GoldenCove, 0x01..=0x8f | 0xd0..=0xdf, _) | (GoldenCove, 0xa3, 1 | 2 | 8) => LOW_FOUR,
            (GoldenCove, 0xa4, 4 | 8) | (GoldenCove, 0xcd, 2) | (GoldenCove, 0xce, _) => 1,
            _ => ANY,
        }
    }
}

/// In AMD's family 15h, bits 7:4 of an event name a unit, and most units reach three counters.
fn bulldozer(event: u16, umask: u8) -> u8 {
    const LOW: u8 = 0b000_111;
    const HIGH: u8 = 0b111_000;

    match (event, event & 0xff) {
        (0x000, _) if umask & 0xf != 0 && umask >> 4 != 0 => 1 << 3,
        (0x004, _) if umask.count_ones() > 1 => 1 << 3,
        (0x003 | 0x00b | 0x00d | 0x02d, _) => 1 << 3,
        (0x02e, _) => 1 << 3 | 1,
        (0x08f | 0x187 | 0x188, _) => 1,
        (0x0db..=0x0df | 0x1d6 | 0x1d8, _) => ANY,
        (0x023 | 0x031 | 0x043 | 0x045 | 0x046 | 0x054 | 0x055, _) => LOW,
        (_, 0x00..=0x1f) => HIGH,
        (_, 0x60..=0x9f | 0xd0..=0xdf) => LOW,
        _ => ANY,
    }
}
