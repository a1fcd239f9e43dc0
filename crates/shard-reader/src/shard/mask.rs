//! Which tokens of a shard are trained on.

use std::fmt::Display;

use super::{ShardSpec, probe};
use crate::column::Column;
use crate::types::{Error, PADDING, Result};

/// How a mask's values are to be understood. In all of them -100 means "not trained on".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskKind {
    /// Zeros and ones.
    Flags,
    /// The ids themselves.
    Labels,
    /// A column or file that the user named: [`settle`] decides between `Flags` and `Marks`.
    Unknown,
    /// The ids themselves, or 0 or 1, all of which are trained on.
    Marks,
}

pub(crate) struct Mask {
    /// One for each token.
    pub values: Column,
    pub kind: MaskKind,
    /// The fingerprint of all the flags, where it is known already.
    pub fingerprint: Option<u64>,
}

impl Mask {
    pub fn boxed(values: Column, kind: MaskKind) -> Box<Self> {
        Box::new(Self { values, kind, fingerprint: None })
    }
}

impl MaskKind {
    /// Whether [`flags`](Self::flags) looks at the ids.
    pub fn needs_ids(self) -> bool {
        self != Self::Flags
    }

    /// Turns the stored `values` from offset `at` on into flags.
    pub fn flags(
        self,
        path: impl Display,
        at: u64,
        values: &[i64],
        ids: &[i64],
        out: &mut [u8],
    ) -> Result<()> {
        let ignored = if self.needs_ids() { PADDING } else { 0 };
        for (flag, &value) in out.iter_mut().zip(values) {
            *flag = u8::from(value != PADDING && value != ignored);
        }
        let takes_flags = self != Self::Labels;
        let is_wrong = |(&value, &id): (&i64, &i64)| {
            (value != PADDING) & (value != id) & !(takes_flags & (value as u64 <= 1))
        };
        let wrong = if !self.needs_ids() {
            values.iter().position(|value| is_wrong((value, &0)))
        } else if values.iter().zip(ids).fold(false, |any, pair| any | is_wrong(pair)) {
            values.iter().zip(ids).position(is_wrong)
        } else {
            None
        };
        let Some(wrong) = wrong else { return Ok(()) };
        let (offset, value) = (at + wrong as u64, values[wrong]);
        let problem = match ids.get(wrong).filter(|_| self.needs_ids()) {
            Some(id) => format!(
                "the label at offset {offset} is {value}, but the id there is {id}; labels must be \
                 unshifted, each the id or -100, so correct them or set mask = \"none\""
            ),
            None => {
                format!("its mask holds zeros and ones, but has {value} at offset {offset}; correct the mask")
            }
        };
        Err(Error::unusable(path, problem))
    }
}

/// Decides, for a whole source, whether the masks that the user named are zeros and ones.
pub(crate) fn settle(shards: &mut [ShardSpec]) -> Result<()> {
    let mut kind = MaskKind::Flags;
    let unknown = shards.iter().filter_map(|shard| Some((shard.mask.as_ref()?, shard.count)));
    for (mask, count) in unknown.filter(|(mask, count)| mask.kind == MaskKind::Unknown && *count > 0).take(16)
    {
        let reader = mask.values.reader()?;
        let mut values = probe(0..count, |at, out| reader.read(at, out))?;
        let mut head = vec![0; count.min(16 << 10) as usize];
        reader.read(0, &mut head)?;
        values.append(&mut head);
        if values.iter().any(|&value| value as u64 > 1) {
            kind = MaskKind::Marks;
        }
    }
    for mask in shards.iter_mut().filter_map(|shard| shard.mask.as_mut()) {
        if mask.kind == MaskKind::Unknown {
            mask.kind = kind;
        }
    }
    Ok(())
}
