//! Lets a [`Checkpoint`] be a field of the trainer's own checkpoint, through serde.
//!
//! It is serialised as the same bytes as its file, checksum included. Text formats get those bytes in
//! hexadecimal, because their numbers may not hold 64 bits.

use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Checkpoint;

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(problem) = self.data_change() {
            Err(serde::ser::Error::custom(problem))
        } else if serializer.is_human_readable() {
            serializer.serialize_str(&hex::encode(self.to_bytes()))
        } else {
            serializer.serialize_bytes(&self.to_bytes())
        }
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_string(CheckpointVisitor)
        } else {
            deserializer.deserialize_byte_buf(CheckpointVisitor)
        }
    }
}

struct CheckpointVisitor;

impl<'de> Visitor<'de> for CheckpointVisitor {
    type Value = Checkpoint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tokenfeed checkpoint")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Checkpoint, E> {
        Checkpoint::from_bytes(bytes).map_err(E::custom)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Checkpoint, E> {
        let bytes =
            hex::decode(text).map_err(|_| E::custom("the checkpoint is damaged: it is not hexadecimal"))?;
        self.visit_bytes(&bytes)
    }

    /// For binary formats that have no type for bytes, and store a list of numbers.
    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Checkpoint, A::Error> {
        let mut bytes = Vec::new();
        while let Some(byte) = seq.next_element()? {
            bytes.push(byte);
        }
        self.visit_bytes(&bytes)
    }
}
