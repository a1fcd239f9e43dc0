//! The burn adapter, against the stream that it wraps and burn's own loss, splitting and trainer.

mod epochs;
mod example;
mod loss;
mod table_model;
mod trainer;
