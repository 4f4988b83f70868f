//! Tags, histograms and the report on each chunk, from outside the crate.

mod calls;
mod chunks;
mod grouping;
mod manual;
mod model;
mod report;
mod scopes;
mod table;
mod threads;
