//! Tests of the whole loader, through the public API.

mod formats;
