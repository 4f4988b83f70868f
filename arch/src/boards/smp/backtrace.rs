//! Stack walks by frame pointer.

use core::iter;

use super::{Machine, This};
use crate::isa::frame::RECORD_BELOW;
use crate::isa::probe::read;

/// An address within each call that led to `frame`, innermost first.
///
/// `frame` may be anything: a bad frame pointer ends the walk, and never faults.
pub(crate) fn callers(mut frame: usize) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let record = frame.checked_sub(RECORD_BELOW).filter(|&it| it != 0)?;
        let (outer, return_address) = (read(record)?, read(record.checked_add(8)?)?);
        // Stacks grow down, so a chain that does not climb is broken.
        frame = if outer > frame { outer } else { 0 };
        let call = return_address.checked_sub(1)?;
        This::code().contains(&call).then_some(call)
    })
}
