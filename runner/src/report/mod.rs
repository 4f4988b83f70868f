//! The report: one HTML file, drawn from a saved run alone.
//!
//! ```text
//! bytes ─ saved: encoding, format, limits ─ Run ─ page ─ a section for each scene that it has
//! ```
//!
//! All markup comes from `maud`, which escapes what it is given. The page is whole without its
//! script, which only steps through snapshots and zooms the flame graph.

mod flame;
mod heap_map;
mod page;
mod parts;
mod saved;
mod summary;
mod tags;
#[cfg(test)]
mod tests;
mod versus;
mod working_set;

use anyhow::Result;

pub(crate) use self::saved::{FORMAT, read};

/// The report on the saved run in `bytes`.
pub(crate) fn draw(bytes: &[u8]) -> Result<String> {
    let text = saved::decode(bytes)?;
    Ok(page::draw(&saved::Run::parse(&text)?)?.into_string())
}
