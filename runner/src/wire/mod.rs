//! What a guest's bytes mean: text, logs, records and addresses. It knows nothing of QEMU.
//!
//! Nothing here trusts the guest, and nothing grows with what it sends.

pub(crate) mod calls;
mod frames;
mod log_bounds;
mod logs;
mod pdb;
mod plain_defmt;
mod program;
mod record;
#[cfg(any(test, fuzzing))]
pub(crate) mod sample_table;
mod symbols;

pub(crate) use self::frames::{Deframer, Piece, Splitter};
pub(crate) use self::logs::{Log, LogTable};
pub(crate) use self::pdb::frame_sizes;
pub(crate) use self::plain_defmt::PlainDefmt;
pub(crate) use self::program::Program;
pub(crate) use self::record::RawRecord;
pub(crate) use self::symbols::{Site, Symbols, short_path};

/// For a kernel with these `logs`. One that has a logger of its own puts defmt's encoding on the line.
pub(crate) fn splitter(logs: Option<&LogTable>, uses_our_wire: bool) -> Box<dyn Splitter + '_> {
    match logs.filter(|_| !uses_our_wire) {
        Some(table) => Box::new(PlainDefmt::new(table)),
        None => Box::new(Deframer::default()),
    }
}
