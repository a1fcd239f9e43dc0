//! The part of a source to keep, and the part to hold out. Percents are exact decimals, so every machine cuts at the same token.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::{Error, Result};

/// Percents are counted in units of 10^-16, so that 100% times any `u64` fits 128 bits.
const DECIMALS: usize = 16;
const PERCENT: u64 = 10u64.pow(DECIMALS as u32);

/// Part of a source, in tokens or percent: `"..99%"`, `"99.5%.."`, `"1_000..5000"`. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TokenRange {
    start: Option<Bound>,
    end: Option<Bound>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bound {
    Tokens(u64),
    Percent(u64),
}

impl TokenRange {
    /// The tokens that this range keeps of a source that has `total` tokens. Percents round down.
    pub(crate) fn resolve(&self, total: u64) -> Result<Range<u64>> {
        let token = |bound: Bound| bound.token(total);
        let (start, end) = (self.start.map_or(0, token), self.end.map_or(total, token));
        let problem = if start.max(end) > total {
            format!("\"{self}\" reaches past the end of the source, which has {total} tokens; lower it")
        } else if start > end {
            format!("\"{self}\" starts at token {start}, after its end at {end}; swap the bounds")
        } else {
            return Ok(start..end);
        };
        Err(Error::setting("range", problem))
    }

    /// Whether the range covers other tokens once some are taken out at the offset `at`.
    pub(crate) fn moves_without(&self, at: u64) -> bool {
        [self.start, self.end].into_iter().flatten().any(|bound| match bound {
            Bound::Tokens(token) => token > at,
            Bound::Percent(units) => units > 0 && units < 100 * PERCENT,
        })
    }
}

/// How much of the end of a source's `range` is set aside for validation: a percentage such as `"1%"`, or a number of
/// tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holdout(Bound);

impl Holdout {
    /// Whether it sets nothing aside.
    #[doc(hidden)]
    pub fn is_zero(self) -> bool {
        matches!(self.0, Bound::Tokens(0) | Bound::Percent(0))
    }

    /// How many of `total` tokens lie before it. A holdout of 1% starts where the range `..99%` ends.
    #[doc(hidden)]
    pub fn tokens_before(self, total: u64) -> u64 {
        match self.0 {
            Bound::Tokens(tokens) => total.saturating_sub(tokens),
            Bound::Percent(units) => Bound::Percent(100 * PERCENT - units).token(total),
        }
    }
}

impl From<u64> for Holdout {
    fn from(tokens: u64) -> Self {
        Self(Bound::Tokens(tokens))
    }
}

impl FromStr for Holdout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Bound::parse(text.trim()).map(Self).ok_or_else(|| {
            let problem =
                format!("is {text:?}; give a percentage up to 100, such as \"1%\", or a number of tokens");
            Error::setting("holdout", problem)
        })
    }
}

impl fmt::Display for Holdout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn digits(text: &str) -> Option<u64> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

impl Bound {
    fn token(self, total: u64) -> u64 {
        match self {
            Self::Tokens(token) => token,
            Self::Percent(units) => {
                (u128::from(total) * u128::from(units) / u128::from(100 * PERCENT)) as u64
            }
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some(percent) = text.strip_suffix('%') else {
            return digits(&text.replace('_', "")).map(Self::Tokens);
        };
        let percent = percent.trim_end();
        let (whole, fraction) = percent.split_once('.').unwrap_or((percent, "0"));
        let fraction = (fraction.len() <= DECIMALS).then(|| digits(&format!("{fraction:0<DECIMALS$}")))??;
        let units = digits(whole)?.checked_mul(PERCENT)?.checked_add(fraction)?;
        (units <= 100 * PERCENT).then_some(Self::Percent(units))
    }
}

impl FromStr for TokenRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bound = |side: &str| match side.trim() {
            "" => Some(None),
            side => Bound::parse(side).map(Some),
        };
        let parsed = text
            .split_once("..")
            .and_then(|(start, end)| Some(Self { start: bound(start)?, end: bound(end)? }));
        parsed.ok_or_else(|| {
            let forms = "\"..99%\", \"99.5%..\" or \"1_000..5_000\"";
            let problem =
                format!("{text:?} is not a range of tokens or of percents up to 100; write it like {forms}");
            Error::setting("range", problem)
        })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tokens(token) => write!(f, "{token}"),
            Self::Percent(units) => {
                let text = format!("{}.{:0DECIMALS$}", units / PERCENT, units % PERCENT);
                write!(f, "{}%", text.trim_end_matches('0').trim_end_matches('.'))
            }
        }
    }
}

impl fmt::Display for TokenRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |bound: Option<Bound>| bound.map(|bound| bound.to_string()).unwrap_or_default();
        write!(f, "{}..{}", side(self.start), side(self.end))
    }
}
