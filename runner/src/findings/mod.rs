//! What any kernel can find out and send. Each finding has a folder, with the code that collects
//! its records, shows it in the terminal, and draws its section of the report.
//!
//! ```text
//! records ─ a finding's Collector ─┬─ the terminal
//!                                  └─ results ─ JSON ─ saved ─ the finding's html ─ page
//! ```
//!
//! The report is drawn from a saved run alone. All markup comes from `maud`, which escapes what it
//! is given. The page is whole without its script, which only steps through snapshots and zooms the
//! flame graph.

mod collector;
pub(crate) mod heap_map;
pub(crate) mod page;
pub(crate) mod parts;
pub(crate) mod profile;
pub(crate) mod recording;
pub(crate) mod results;
pub(crate) mod saved;
pub(crate) mod sites;
pub(crate) mod tags;
pub(crate) mod working_set;

pub(crate) use self::collector::Collector;
