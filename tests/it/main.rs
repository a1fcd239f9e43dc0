//! Tests of the whole loader, through the public API.

mod bad_input;
mod chains;
mod changed_files;
mod changes;
mod defaults;
mod embedding;
mod errors;
mod fingerprints;
mod fixed_shapes;
mod formats;
mod golden;
mod index;
mod model;
mod queries;
mod recipes;
mod resume;
mod shuffle;
mod steering;
mod stream;
mod support;
mod validation;
mod warnings;
mod workers;
