//! Units, size classes, errors and statistics: what every other layer speaks in.
//!
//! Every file imports all of it, with the few items of `core` that an allocator is made of.

mod align;
mod class;
mod copy;
mod error;
mod histogram;
mod shortage;
mod stats;
mod units;

pub(crate) use core::alloc::{GlobalAlloc, Layout};
pub(crate) use core::ptr::{self, NonNull};
pub(crate) use core::{convert::identity, fmt, iter, mem, ops::Range, slice};

pub use self::{align::*, error::*, histogram::*, shortage::*, stats::*};
pub(crate) use self::{class::*, copy::*, units::*};
