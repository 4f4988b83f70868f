//! Intel's P6: two counters, with one enable bit between them.

use super::identity::Identity;
use super::select::{Codes, Select};
use super::wiring::Wiring;
use crate::tools::pmu::driver::{Counter, Driver, Field, Setting};
use crate::tools::pmu::{Model, Request};

const PERFCTR0: u32 = 0xc1;
const EVNTSEL0: u32 = 0x186;
/// Requests to the second-level cache in none of its states, which never happen.
const NOTHING: u64 = 0x002e;

const CODES: Codes = Codes {
    cycles: 0x0079,
    cache_references: 0x0f2e,
    cache_misses: 0x012e,
    ..Codes::ARCHITECTURAL
};

#[derive(Clone, Copy)]
pub(super) struct P6 {
    /// A Core or Core 2 whose firmware hides its architectural PMU. It has that PMU's event codes,
    /// and an enable bit for each counter.
    is_core: bool,
    wiring: Wiring,
}

impl P6 {
    pub(super) fn detect(id: &Identity<'_>) -> Option<Self> {
        (id.family == 6 && matches!(id.model, 0..=15 | 22 | 23 | 29)).then_some(Self {
            is_core: id.model >= 14,
            wiring: Wiring::of(id),
        })
    }

    /// The register whose enable bit gates the counter of `control`.
    fn gate(self, control: u32) -> u32 {
        if self.is_core { control } else { EVNTSEL0 }
    }
}

impl Driver for P6 {
    fn model(&self) -> Model {
        Model::P6
    }

    fn counter(&self, index: usize) -> Option<Counter> {
        self.control(index).map(|control| Counter {
            msr: PERFCTR0 + index as u32,
            width: 40,
            write_width: 32,
            global_bit: 0,
            running: (self.gate(control), Select::EN.bits()),
        })
    }

    fn control(&self, index: usize) -> Option<u32> {
        (index < 2).then(|| EVNTSEL0 + index as u32)
    }

    fn idle(&self, _: u32) -> (u64, u64) {
        (Select::COMMON.bits(), NOTHING)
    }

    fn encode(&self, index: usize, request: Request, interrupt: bool) -> Option<Setting> {
        let codes = if self.is_core {
            Codes::ARCHITECTURAL
        } else {
            CODES
        };
        let (control, code) = (self.control(index)?, codes.of(request.event)?);
        if !self.wiring.reaches(code, index) {
            return None;
        }
        let select = Select::COMMON.field(control, code, request, interrupt)?;
        let gate = Field {
            msr: self.gate(control),
            mask: Select::EN.bits(),
            bits: 0,
            enable: Select::EN.bits(),
        };
        let select = Field {
            enable: 0,
            ..select
        };
        Some([Some(select), Some(gate)])
    }
}
