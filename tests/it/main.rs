//! Tests of the whole loader, through the public API.

mod formats;
mod bad_input;
mod changes;
mod golden;
mod model;
mod queries;
mod recipes;
mod resume;
mod shuffle;
mod stream;
mod support;
mod workers;
