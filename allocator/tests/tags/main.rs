//! Tags, histograms and the report on each chunk, from outside the crate.

mod calls;
mod chunks;
mod futures;
mod grouping;
mod manual;
mod model;
mod pages;
mod report;
mod scopes;
mod table;
mod threads;
