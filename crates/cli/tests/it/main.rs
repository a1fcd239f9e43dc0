//! Tests of the real binary.

mod cache;
mod commands;
mod crash;
mod mistakes;
mod questions;
mod saving;
mod steering;
mod support;
mod tracing_back;
mod trained;
