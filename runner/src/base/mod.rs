//! What every group needs: the boards, the terminal, files and units.

pub(crate) mod board;
pub(crate) mod console;
pub(crate) mod files;
pub(crate) mod screen;
pub(crate) mod units;
