//! Cuts a source's tokens into samples.
//!
//! Offsets here count from the start of the source's range. In every layout a later sample starts at a
//! later token, which is what lets a shard own a run of samples.

mod best_fit;
mod documents;

use std::ops::Range;

pub(crate) use documents::{Packing, document_start, documents_in};

/// Consecutive tokens that are consecutive ids of a sample.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub start: u64,
    pub ids: usize,
    pub last: Last,
}

/// The target of a span's last id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Last {
    /// The token after the span.
    #[default]
    Next,
    /// None: the data or the kept part of a document ends here.
    Cut,
    /// A whole document ends here.
    DocumentEnd,
}

impl Span {
    /// How many tokens are read for it.
    #[inline]
    pub fn len(&self) -> usize {
        self.ids + usize::from(self.last == Last::Next)
    }

    #[inline]
    pub fn tokens(&self) -> Range<u64> {
        self.start..self.start + self.len() as u64
    }
}

/// `packed` and `rows`: a window of `width + 1` tokens at every `stride`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    tokens: u64,
    stride: u64,
    width: u64,
    samples: u64,
}

impl Windows {
    /// With `pad`, the tokens after the last whole window make one more, if they hold a target.
    pub fn new(tokens: u64, stride: u64, width: u64, pad: bool) -> Self {
        let whole = tokens.checked_sub(width + 1).map_or(0, |spare| spare / stride + 1);
        let covered = whole.checked_sub(1).map_or(0, |last| last * stride + width + 1);
        let partial = pad && covered < tokens && whole * stride + 1 < tokens;
        Self { tokens, stride, width, samples: whole + u64::from(partial) }
    }

    #[inline]
    fn span(&self, sample: u64) -> Span {
        let start = sample * self.stride;
        let left = self.tokens - start;
        Span {
            start,
            ids: left.min(self.width) as usize,
            last: if left > self.width { Last::Next } else { Last::Cut },
        }
    }

    /// The samples whose first `reach` tokens hold `token`.
    fn reaching(&self, token: u64, reach: u64) -> Range<u64> {
        (token + 1).saturating_sub(reach).div_ceil(self.stride)..(token / self.stride + 1).min(self.samples)
    }
}

/// A layout with its settings resolved.
#[derive(Debug)]
pub(crate) enum Cutter {
    Windows(Windows),
    Documents(Packing),
}

/// What an epoch of a layout uses and loses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// Places that hold a token.
    pub ids: u128,
    /// Tokens in no sample.
    pub dropped: u64,
}

impl Cutter {
    pub fn samples(&self) -> u64 {
        match self {
            Self::Windows(windows) => windows.samples,
            Self::Documents(packing) => packing.samples(),
        }
    }

    /// Gives `each` the spans of `sample` in order; there is at least one.
    #[inline]
    pub fn spans(&self, sample: u64, mut each: impl FnMut(Span)) {
        match self {
            Self::Windows(windows) => each(windows.span(sample)),
            Self::Documents(packing) => packing.spans(sample, each),
        }
    }

    /// From the first token of `sample` to its last.
    pub fn extent(&self, sample: u64) -> Range<u64> {
        let mut extent = Range { start: u64::MAX, end: 0 };
        self.spans(sample, |span| extent = extent.start.min(span.start)..span.tokens().end);
        extent
    }

    /// How many samples start before `token`.
    pub fn samples_before(&self, token: u64) -> u64 {
        match self {
            Self::Windows(windows) => token.div_ceil(windows.stride).min(windows.samples),
            Self::Documents(packing) => packing.samples_before(token),
        }
    }

    /// The samples whose ids hold `token`; if there is none, those whose targets do.
    pub fn holding(&self, token: u64) -> Range<u64> {
        match self {
            Self::Windows(windows) => {
                let as_id = windows.reaching(token, windows.width);
                if as_id.is_empty() { windows.reaching(token, windows.width + 1) } else { as_id }
            }
            Self::Documents(packing) => packing.holding(token).map_or(0..0, |sample| sample..sample + 1),
        }
    }

    /// There is at least one sample.
    pub fn usage(&self) -> Usage {
        match self {
            Self::Windows(windows) => {
                let (before, last) = (windows.samples - 1, windows.span(windows.samples - 1));
                let gaps = before * windows.stride.saturating_sub(windows.width + 1);
                let ids = u128::from(before) * u128::from(windows.width) + last.ids as u128;
                Usage { ids, dropped: gaps + windows.tokens - last.tokens().end }
            }
            Self::Documents(packing) => packing.usage(),
        }
    }
}
