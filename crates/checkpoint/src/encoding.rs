//! The bytes of a checkpoint.
//!
//! | Bytes | Content |
//! |---|---|
//! | 8 | [`Checkpoint::MAGIC`] |
//! | 4 | The format version, little-endian |
//! | any | The payload, in bincode's standard encoding |
//! | 8 | The XXH3-64 of everything before it, little-endian |
//!
//! Only the payload depends on the format version. [`crate::state`] says how to add a version.

use bincode::error::DecodeError;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::state::State;
use crate::{Checkpoint, Error, format_1};

/// The format that is written. Every earlier one is still read.
const VERSION: u32 = 2;

/// The largest checkpoint that is read. It has room for about ten million shards.
pub(crate) const MAX_BYTES: usize = 1 << 30;

pub(crate) fn encode(state: &State) -> Vec<u8> {
    let mut bytes = [&Checkpoint::MAGIC[..], &VERSION.to_le_bytes()].concat();
    bincode::serde::encode_into_std_write(state, &mut bytes, bincode::config::standard())
        .expect("plain data always encodes into memory");
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// Errors name `origin`, which is the file's path or a description of where the bytes came from.
pub(crate) fn decode(bytes: &[u8], origin: &str) -> Result<Checkpoint, Error> {
    let damaged = |problem: String| Error::Damaged { origin: origin.to_owned(), problem };
    let cut_short = || damaged(format!("it is cut short at {} bytes", bytes.len()));

    let Some(after_magic) = bytes.strip_prefix(Checkpoint::MAGIC) else {
        if Checkpoint::MAGIC.starts_with(bytes) {
            return Err(cut_short());
        }
        return Err(Error::NotACheckpoint { origin: origin.to_owned() });
    };
    let (version, after_version) = after_magic.split_first_chunk().ok_or_else(cut_short)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err(Error::Newer { origin: origin.to_owned(), found: version, supported: VERSION });
    }
    if bytes.len() > MAX_BYTES {
        return Err(damaged(format!("it is larger than the limit of {MAX_BYTES} bytes")));
    }
    let (payload, checksum) = after_version.split_last_chunk().ok_or_else(cut_short)?;
    if xxh3_64(&bytes[..bytes.len() - checksum.len()]) != u64::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match, so it was cut short or changed".into()));
    }
    let decoded = match version {
        1 => decode_payload::<format_1::State>(payload).map(|(state, used)| (state.into(), used)),
        VERSION => decode_payload::<State>(payload),
        _ => return Err(damaged(format!("there is no format version {version}"))),
    };
    match decoded {
        Ok((state, used)) if used == payload.len() => Ok(Checkpoint {
            older_bytes: (version < VERSION).then(|| bytes.into()),
            ..Checkpoint::from_state(state)
        }),
        Ok(_) => Err(damaged("it has bytes after its end".into())),
        Err(cause) => Err(damaged(cause.to_string())),
    }
}

/// Decodes a payload and counts the bytes used, without letting a damaged length cause a huge allocation.
///
/// bincode allocates a string by the length that the input states, up to a limit. That limit has to be a
/// compile-time constant, so we pick the smallest of three that is enough for this payload. bincode counts
/// a number at its full width in memory, so one byte of payload can count as up to 16.
fn decode_payload<P: DeserializeOwned>(payload: &[u8]) -> Result<(P, usize), DecodeError> {
    fn with_limit<P: DeserializeOwned, const LIMIT: usize>(
        payload: &[u8],
    ) -> Result<(P, usize), DecodeError> {
        bincode::serde::borrow_decode_from_slice(payload, bincode::config::standard().with_limit::<LIMIT>())
    }
    const SMALL: usize = 1 << 20;
    const MEDIUM: usize = 32 << 20;
    match 16 * payload.len() {
        ..SMALL => with_limit::<P, SMALL>(payload),
        SMALL..MEDIUM => with_limit::<P, MEDIUM>(payload),
        _ => with_limit::<P, MAX_BYTES>(payload),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Cursor, ShardState, SourceState, Value};

    fn example() -> Checkpoint {
        let shard = ShardState { name: "é.bin".into(), tokens: 9, hash: u64::MAX, ..Default::default() };
        Checkpoint::from_state(State {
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
    fn text_is_lower_case_hexadecimal_and_reads_in_either_case() {
        let json = serde_json::to_string(&example()).unwrap();
        assert!(json.starts_with("\"89544f4b4645454402000000"), "{json}");
        assert_eq!(serde_json::from_str::<Checkpoint>(&json.to_uppercase()).unwrap(), example());
        for text in ["\"895\"", "\"89zz\""] {
            let message = serde_json::from_str::<Checkpoint>(text).unwrap_err().to_string();
            assert!(message.contains("not hexadecimal"), "{message}");
        }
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
        bytes[8] = 3;
        let message = Checkpoint::from_bytes(&bytes).unwrap_err().to_string();
        assert!(message.contains("version 3") && message.contains("upgrade"), "{message}");
    }

    #[test]
    fn a_string_far_longer_than_the_checkpoint_is_refused_before_it_is_allocated() {
        // The first worker's source has 2^28 bytes.
        let payload = [1, 0, 0, 0, 0, 1, 0, 252, 0, 0, 0, 16];
        assert!(matches!(decode_payload::<State>(&payload), Err(DecodeError::LimitExceeded)));
    }

    #[test]
    fn checkpoints_of_any_size_decode() {
        for count in [4_000, 4_200, 131_000, 131_200] {
            let source =
                SourceState { shards: vec![ShardState::default(); count].into(), ..Default::default() };
            let saved = Checkpoint::from_state(State { sources: vec![source], ..Default::default() });
            assert!(Checkpoint::from_bytes(&saved.to_bytes()).unwrap() == saved);
        }
    }

    #[test]
    fn a_huge_length_under_a_valid_checksum_is_refused() {
        let mut bytes = example().to_bytes()[..17].to_vec();
        bytes.extend([253, 255, 255, 255, 255, 255, 255, 255, 127]);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        assert!(matches!(Checkpoint::from_bytes(&bytes), Err(Error::Damaged { .. })));
    }
}
