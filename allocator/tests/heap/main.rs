//! The heap, tested through its public API: properties against a shadow model, and named claims.

mod model;

mod properties;
