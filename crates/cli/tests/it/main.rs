//! Tests of the real binary.

mod cache;
mod commands;
mod crash;
mod mistakes;
mod questions;
mod saving;
mod support;
mod trained;
