//! AMD's counters: four since the K7, six with PerfCtrExtCore, and global control with PerfMonV2.

use super::identity::{Identity, bit, bits};
use super::select::{Codes, Select};
use super::wiring::Wiring;
use crate::tools::pmu::driver::{Counter, Driver, Global, Setting};
use crate::tools::pmu::{Event, Model, Request};

const LEGACY_CONTROL0: u32 = 0xc001_0000;
const LEGACY_COUNTER0: u32 = 0xc001_0004;
/// Each of these controls is followed by its counter.
const CORE_CONTROL0: u32 = 0xc001_0200;

const GLOBAL: Global = Global {
    status: 0xc000_0300,
    enable: 0xc000_0301,
    clear: 0xc000_0302,
};

const SELECT: Select = Select::all().difference(Select::ANY_THREAD);

const FIRST_ZEN_FAMILY: u32 = 0x17;

const BEFORE_ZEN: Codes = Codes {
    cycles: 0x0076,
    cache_references: 0x077d,
    cache_misses: 0x077e,
    branches: 0x00c2,
    branch_misses: 0x00c3,
};

const ZEN: Codes = Codes {
    cache_references: 0xff60,
    cache_misses: 0x0964,
    ..BEFORE_ZEN
};

#[derive(Clone, Copy)]
pub(super) struct Amd {
    model: Model,
    family: u32,
    counters: usize,
    wiring: Wiring,
    /// A hypervisor names a family before Zen. It passes event codes to its host unchanged, and that
    /// may be a Zen, on which the cache events have other codes.
    may_hide_zen: bool,
}

impl Amd {
    pub(super) fn detect(id: &Identity<'_>) -> Option<Self> {
        let has_ext_core = bit(id.leaf(0x8000_0001)[2], 23);
        let [v2_features, v2_counts, ..] = id.leaf(0x8000_0022);
        let (model, counters) = match id.family {
            ..6 => return None,
            _ if !has_ext_core => (Model::AmdLegacy, 4),
            _ if !bit(v2_features, 0) => (Model::AmdExtCore, 6),
            _ => (Model::AmdPerfMonV2, bits(v2_counts, 0, 4) as usize),
        };
        (counters > 0).then_some(Self {
            model,
            family: id.family,
            counters,
            wiring: Wiring::of(id),
            may_hide_zen: id.is_virtual() && id.family < FIRST_ZEN_FAMILY,
        })
    }
}

impl Driver for Amd {
    fn model(&self) -> Model {
        self.model
    }

    fn counter(&self, index: usize) -> Option<Counter> {
        self.control(index).map(|control| Counter {
            msr: match self.model {
                Model::AmdLegacy => LEGACY_COUNTER0 + index as u32,
                _ => control + 1,
            },
            width: 48,
            write_width: 48,
            global_bit: 1 << index,
            running: (control, Select::EN.bits()),
        })
    }

    fn control(&self, index: usize) -> Option<u32> {
        (index < self.counters).then(|| match self.model {
            Model::AmdLegacy => LEGACY_CONTROL0 + index as u32,
            _ => CORE_CONTROL0 + 2 * index as u32,
        })
    }

    fn idle(&self, _: u32) -> (u64, u64) {
        (SELECT.bits(), 0)
    }

    fn encode(&self, index: usize, request: Request, interrupt: bool) -> Option<Setting> {
        let codes = match self.family {
            FIRST_ZEN_FAMILY.. => ZEN,
            _ => BEFORE_ZEN,
        };
        let code = codes.of(request.event)?;
        let is_of_cache = matches!(request.event, Event::CacheReferences | Event::CacheMisses);
        if is_of_cache && self.may_hide_zen || !self.wiring.reaches(code, index) {
            return None;
        }
        // Event numbers grew to twelve bits in family 10h.
        let mut select = SELECT;
        select.set(Select::EVENT_HIGH, self.family >= 0x10);
        let field = select.field(self.control(index)?, code, request, interrupt)?;
        Some([Some(field), None])
    }

    fn global(&self) -> Option<Global> {
        (self.model == Model::AmdPerfMonV2).then_some(GLOBAL)
    }

    fn has_late_nmis(&self) -> bool {
        true
    }
}
