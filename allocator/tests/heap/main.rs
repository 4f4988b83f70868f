//! The heap, tested through its public API: properties against a shadow model, and named claims.

mod fixture;

mod advice;
mod audit;
mod bad_input;
mod blocks;
mod compat;
mod growth;
#[cfg(all(unix, target_pointer_width = "64"))]
mod huge;
mod page_map;
mod pressure;
mod properties;
mod regions;
mod slabs;
mod threads;
