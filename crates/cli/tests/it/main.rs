//! Tests of the real binary.

mod commands;
mod crash;
mod questions;
mod support;
