//! What each CPU model has. A driver describes its registers, and `plan` does the rest.

#![forbid(unsafe_code)]

mod amd;
mod identity;
mod intel;
mod p4;
mod p6;
mod select;
mod wiring;

use core::ops::Deref;

use self::identity::{Identity, Vendor};
use super::Model;
use super::driver::Driver;
use super::machine::Registers;

/// A driver that needs no allocation.
#[derive(Clone, Copy)]
pub(super) struct AnyDriver(Kind);

#[derive(Clone, Copy)]
enum Kind {
    P6(p6::P6),
    P4(p4::P4),
    Intel(intel::Intel),
    Amd(amd::Amd),
}

impl Deref for AnyDriver {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Kind::P6(driver) => driver,
            Kind::P4(driver) => driver,
            Kind::Intel(driver) => driver,
            Kind::Amd(driver) => driver,
        }
    }
}

/// The current CPU's driver, and its type.
pub(super) fn detect(cpu: Registers<'_>) -> (Option<AnyDriver>, &'static str) {
    let id = Identity::of(cpu);
    let kind = match id.vendor {
        _ if !id.has_apic() => None,
        Vendor::Amd => amd::Amd::detect(&id).map(Kind::Amd),
        Vendor::Intel => (intel::Intel::detect(&id).map(Kind::Intel))
            .or_else(|| p4::P4::detect(&id).map(Kind::P4))
            .or_else(|| p6::P6::detect(&id).map(Kind::P6)),
        Vendor::Other => None,
    };
    let driver = kind.map(AnyDriver);
    let model = driver.map_or(Model::None, |driver| driver.model());
    (driver, id.cpu_type(model))
}
