//! The bytes of a checkpoint: magic, `u32` format version, bincode payload, and the XXH3-64 of all that.

use std::fmt::{self, Write};

use bincode::error::DecodeError;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::state::State;
use crate::{Checkpoint, Error};

const VERSION: u32 = 1;

/// The largest checkpoint that is read: room for some twenty million shards.
pub(crate) const MAX_BYTES: usize = 1 << 30;

pub(crate) fn encode(state: &State) -> Vec<u8> {
    let mut bytes = [&Checkpoint::MAGIC[..], &VERSION.to_le_bytes()].concat();
    bincode::serde::encode_into_std_write(state, &mut bytes, bincode::config::standard())
        .expect("plain data always encodes into memory");
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn decode(bytes: &[u8], origin: &str) -> Result<State, Error> {
    let origin = || origin.to_owned();
    let damaged = |problem: String| Error::Damaged { origin: origin(), problem };
    let cut_short = || damaged(format!("it is cut short at {} bytes", bytes.len()));

    let Some(rest) = bytes.strip_prefix(Checkpoint::MAGIC) else {
        let is_cut = Checkpoint::MAGIC.starts_with(bytes);
        return Err(if is_cut { cut_short() } else { Error::NotACheckpoint { origin: origin() } });
    };
    let (version, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err(Error::Newer { origin: origin(), found: version, supported: VERSION });
    }
    if bytes.len() > MAX_BYTES {
        return Err(damaged(format!("it is larger than the limit of {MAX_BYTES} bytes")));
    }
    let (payload, checksum) = rest.split_last_chunk().ok_or_else(cut_short)?;
    if version == 0 || xxh3_64(&bytes[..bytes.len() - 8]) != u64::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match, so it was cut short or changed".into()));
    }
    match decode_payload(payload) {
        Ok((state, used)) if used == payload.len() => Ok(state),
        Ok(_) => Err(damaged("it has bytes after its end".into())),
        Err(cause) => Err(damaged(cause.to_string())),
    }
}

/// bincode allocates a string by its stated length, up to a limit that must be a constant. So that is
/// chosen by the payload's size. It counts a number at its full width: up to 16 bytes for one.
fn decode_payload(payload: &[u8]) -> Result<(State, usize), DecodeError> {
    fn within<const LIMIT: usize>(payload: &[u8]) -> Result<(State, usize), DecodeError> {
        bincode::serde::borrow_decode_from_slice(payload, bincode::config::standard().with_limit::<LIMIT>())
    }
    const SMALL: usize = 1 << 20;
    const MEDIUM: usize = 32 << 20;
    match 16 * payload.len() {
        ..SMALL => within::<SMALL>(payload),
        SMALL..MEDIUM => within::<MEDIUM>(payload),
        _ => within::<MAX_BYTES>(payload),
    }
}

/// Hexadecimal in text formats, whose numbers may not hold 64 bits; plain bytes in the others.
impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.to_bytes();
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(&bytes);
        }
        let mut hex = String::with_capacity(2 * bytes.len());
        bytes.iter().try_for_each(|byte| write!(hex, "{byte:02x}")).map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&hex)
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_string(Encoded)
        } else {
            deserializer.deserialize_byte_buf(Encoded)
        }
    }
}

struct Encoded;

impl<'de> Visitor<'de> for Encoded {
    type Value = Checkpoint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tokenfeed checkpoint")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Checkpoint, E> {
        Checkpoint::from_bytes(bytes).map_err(E::custom)
    }

    fn visit_str<E: de::Error>(self, hex: &str) -> Result<Checkpoint, E> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8);
        let bytes: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(byte).collect();
        self.visit_bytes(&bytes.ok_or_else(|| E::custom("the checkpoint is damaged: it is not hexadecimal"))?)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Checkpoint, A::Error> {
        let mut bytes = Vec::new();
        while let Some(byte) = seq.next_element()? {
            bytes.push(byte);
        }
        self.visit_bytes(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Cursor, ShardState, SourceState, Value};

    fn example() -> Checkpoint {
        let shard = ShardState { name: "é.bin".into(), tokens: 9, hash: u64::MAX, ..Default::default() };
        Checkpoint(State {
            step: 3,
            workers: vec![Cursor::default()],
            settings: [("seed".to_owned(), Value::Number(u64::MAX.into()))].into(),
            sources: vec![SourceState { shards: [shard].into(), ..Default::default() }],
            ..Default::default()
        })
    }

    #[test]
    fn bytes_and_serde_give_the_checkpoint_back() {
        let saved = example();
        assert_eq!(Checkpoint::from_bytes(&saved.to_bytes()).unwrap(), saved);
        let json = serde_json::to_string(&(1, &saved)).unwrap();
        assert_eq!(serde_json::from_str::<(u8, Checkpoint)>(&json).unwrap().1, saved);
        let config = bincode::config::standard();
        let binary = bincode::serde::encode_to_vec((&saved, 1u8), config).unwrap();
        let (back, _): ((Checkpoint, u8), _) = bincode::serde::decode_from_slice(&binary, config).unwrap();
        assert_eq!(back, (saved, 1));
    }

    #[test]
    fn every_truncation_and_every_flipped_bit_is_refused() {
        let bytes = example().to_bytes();
        for len in 0..bytes.len() {
            assert!(matches!(Checkpoint::from_bytes(&bytes[..len]), Err(Error::Damaged { .. })), "{len}");
        }
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Checkpoint::from_bytes(&flipped).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let mut bytes = example().to_bytes();
        bytes[8] = 2;
        let message = Checkpoint::from_bytes(&bytes).unwrap_err().to_string();
        assert!(message.contains("version 2") && message.contains("upgrade"), "{message}");
    }

    #[test]
    fn a_string_far_longer_than_the_checkpoint_is_refused_before_it_is_allocated() {
        // The first worker's source has 2^28 bytes.
        let payload = [1, 0, 0, 1, 0, 252, 0, 0, 0, 16];
        assert!(matches!(decode_payload(&payload), Err(DecodeError::LimitExceeded)));
    }

    #[test]
    fn checkpoints_of_any_size_decode() {
        for count in [9_000, 10_000, 299_000, 300_000] {
            let source =
                SourceState { shards: vec![ShardState::default(); count].into(), ..Default::default() };
            let saved = Checkpoint(State { sources: vec![source], ..Default::default() });
            assert!(Checkpoint::from_bytes(&saved.to_bytes()).unwrap() == saved);
        }
    }

    #[test]
    fn a_huge_length_under_a_valid_checksum_is_refused() {
        let mut bytes = example().to_bytes()[..15].to_vec();
        bytes.extend([253, 255, 255, 255, 255, 255, 255, 255, 127]);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        assert!(matches!(Checkpoint::from_bytes(&bytes), Err(Error::Damaged { .. })));
    }
}
