//! The saved state: a position in the run, and everything that decides which image lies there.
//!
//! Its bytes are a magic number whose last character is the format's version, nine little-endian `u64`s,
//! and the XXH3-64 of all that.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Dataset, Error, Options, Result};

const MAGIC: &[u8; 8] = b"\x89TFCIFR1";
/// Where an endless run stops, so that arithmetic on steps and positions never overflows.
pub(crate) const MAX_POSITION: u64 = 1 << 62;

/// Where a run stands. Keep it in the trainer's own checkpoint, as bytes or through serde.
///
/// Any rank's checkpoint resumes every rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<u8>", try_from = "Vec<u8>")]
pub struct Checkpoint {
    pub(crate) step: u64,
    pub(crate) position: u64,
    images: u64,
    fingerprint: u64,
    /// The values of [`stream_settings`].
    settings: [u64; 5],
}

#[derive(Clone, Copy)]
enum Setting {
    Number(u64),
    Flag(bool),
}

impl Setting {
    fn to_u64(self) -> u64 {
        match self {
            Self::Number(number) => number,
            Self::Flag(flag) => flag.into(),
        }
    }
}

/// The options that shape the stream, in the order in which a checkpoint stores them.
fn stream_settings(options: &Options) -> [(&'static str, Setting); 5] {
    [
        ("seed", Setting::Number(options.seed)),
        ("shuffle", Setting::Flag(options.shuffle)),
        ("flip", Setting::Flag(options.flip)),
        ("crop_padding", Setting::Number(options.crop_padding as u64)),
        ("normalize", Setting::Flag(options.normalize)),
    ]
}

impl Checkpoint {
    /// The state before the first step.
    pub(crate) fn start(data: &Dataset, options: &Options) -> Self {
        let settings = stream_settings(options).map(|(_, setting)| setting.to_u64());
        Self { step: 0, position: 0, images: data.len() as u64, fingerprint: data.fingerprint, settings }
    }

    /// Refuses data or options that would not continue its stream.
    pub(crate) fn check(&self, data: &Dataset, options: &Options) -> Result<()> {
        if self.images != data.len() as u64 || self.fingerprint != data.fingerprint {
            return Err(refusal(format!(
                "it was made on {} images with hash {:016x}, but these are {} with hash {:016x}; \
                 open the same split of the same files",
                self.images,
                self.fingerprint,
                data.len(),
                data.fingerprint
            )));
        }
        for ((name, now), was) in stream_settings(options).into_iter().zip(self.settings) {
            if was != now.to_u64() {
                let change = match now {
                    Setting::Number(now) => format!("was {was} and is now {now}"),
                    Setting::Flag(now) => format!("was {} and is now {now}", was != 0),
                };
                return Err(refusal(format!("{name} {change}; set it back")));
            }
        }
        Ok(())
    }

    /// The next step to deliver.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// How many images all ranks together have had.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The checkpoint as 88 bytes, with a checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let words =
            [self.step, self.position, self.images, self.fingerprint].into_iter().chain(self.settings);
        let mut bytes: Vec<u8> = MAGIC.iter().copied().chain(words.flat_map(u64::to_le_bytes)).collect();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Some(rest) = bytes.strip_prefix(MAGIC) else {
            return Err(refusal("it is not a CIFAR-10 checkpoint; give the bytes that to_bytes made".into()));
        };
        let (words, remainder) = rest.as_chunks::<8>();
        match words.iter().copied().map(u64::from_le_bytes).collect::<Vec<_>>()[..] {
            [step, position, images, fingerprint, seed, shuffle, flip, padding, normalize, checksum]
                if remainder.is_empty()
                    && checksum == xxh3_64(&bytes[..bytes.len() - 8])
                    && step.max(position) <= MAX_POSITION =>
            {
                let settings = [seed, shuffle, flip, padding, normalize];
                Ok(Self { step, position, images, fingerprint, settings })
            }
            _ => Err(refusal("it is damaged or cut short; use an earlier one".into())),
        }
    }
}

fn refusal(problem: String) -> Error {
    Error::Resume { problem }
}

impl From<Checkpoint> for Vec<u8> {
    fn from(checkpoint: Checkpoint) -> Self {
        checkpoint.to_bytes()
    }
}

impl TryFrom<Vec<u8>> for Checkpoint {
    type Error = Error;

    fn try_from(bytes: Vec<u8>) -> Result<Self> {
        Self::from_bytes(&bytes)
    }
}
