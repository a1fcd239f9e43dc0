//! gzip and Zstandard, known by their first bytes.

use std::io::{self, BufRead, Read};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            // The magic number, the only compression method, and flags with no reserved bit set.
            [0x1f, 0x8b, 8, ..32, ..] => Some(Self::Gzip),
            // A frame, or the skippable frame that parallel compressors begin with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Decodes all the members or frames of `input`. Without the cargo feature `zstd`, that codec fails with
    /// [`io::ErrorKind::Unsupported`].
    pub fn decoder<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        match self {
            Self::Gzip => Ok(Box::new(flate2::bufread::MultiGzDecoder::new(input))),
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                // Corpora made with `zstd --long=31` need the largest window, of 2 GiB.
                decoder.window_log_max(31)?;
                Ok(Box::new(decoder))
            }
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
