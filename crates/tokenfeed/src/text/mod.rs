//! Questions about a run that are asked or answered in text.
//!
//! ```
//! use tokenfeed::build::{BuildOptions, Builder};
//! use tokenfeed::{Config, Stream, text};
//!
//! # let folder = tempfile::tempdir()?;
//! # let data = folder.path().join("data");
//! let question = "which planet of the solar system has the most moons";
//! Builder::new(&data, &BuildOptions::default()).documents(["a first text", &format!("Quiz: {question}?")])?;
//! let stream = Stream::open(&Config::builder().path(data).seq_len(8).batch_size(1).epochs(1).build())?;
//!
//! let tokenizer = text::tokenizer(&stream, None)?.expect("a built dataset keeps its tokenizer");
//! let matches = text::find(&stream, &tokenizer, None, &[question])?;
//! assert_eq!((matches[0].document, matches[0].origin.record), (Some(1), Some(2)));
//! assert!(!matches[0].rows.hits.is_empty());
//! # Ok::<(), tokenfeed::BoxError>(())
//! ```

mod passage;
mod row;

use batcher::{BoxError, Element, Match, Stream};
use serde::Serialize;
use shard_reader::Source;
use shard_reader::internal;
use shard_writer::{Error, Result, Tokenizer};

use self::passage::{ENOUGH_WORDS, Passage};
pub use self::row::{RowPart, RowText};

/// The tokenizer for the stream's sources: the copy that a built dataset keeps, or else the `given` one.
///
/// It refuses a given one that differs from that copy. For a dataset that names its tokenizer but has no copy, as
/// those of the first release do, that is a warning of the stream.
pub fn tokenizer<T: Element>(stream: &Stream<T>, given: Option<Tokenizer>) -> Result<Option<Tokenizer>> {
    let sources: Vec<_> = stream.sources().collect();
    tokenizer_of(&sources, given, &|kind, message| stream.warn(kind, message))
}

/// The same for named `sources` that are in no stream.
#[doc(hidden)]
pub fn tokenizer_of(
    sources: &[(&str, &Source)],
    given: Option<Tokenizer>,
    warn: &dyn Fn(&'static str, String),
) -> Result<Option<Tokenizer>> {
    let named = sources.iter().find_map(|&(name, source)| Some((name, internal::tokenizer(source)?)));
    let Some((name, own)) =
        named.filter(|(_, own)| given.as_ref().is_none_or(|given| given.digest() != own.digest))
    else {
        return Ok(given);
    };
    let stored =
        sources.iter().find_map(|(_, source)| Tokenizer::stored_in(source).transpose()).transpose()?;
    let Some(given) = given else { return Ok(stored) };
    let fact =
        format!("source {name:?} was built with the tokenizer {}, and {} is another", own.name, given.name());
    if stored.is_some() {
        let problem = format!("{fact}; leave the option out, since the dataset keeps its own");
        return Err(Error::Option { option: "tokenizer", problem });
    }
    warn("other-tokenizer", format!("{fact}, so the text may not be what was trained on; give that one"));
    Ok(Some(given))
}

/// The text of stored `tokens`, without their padding.
pub fn decode(tokenizer: &Tokenizer, tokens: &[i64]) -> Result<String> {
    tokenizer.decode(&tokens.iter().filter_map(|&token| token.try_into().ok()).collect::<Vec<u32>>())
}

/// Every place where one of `passages` stands, in `source` or in any. See [`Stream::find_tokens`].
///
/// A passage of eight words or more is found whatever comes before and after it, and its first and last word are
/// ignored, since their tokens depend on that. A shorter one may be missed, and the stream gets a warning about it.
pub fn find<T: Element>(
    stream: &Stream<T>,
    tokenizer: &Tokenizer,
    source: Option<&str>,
    passages: &[impl AsRef<str>],
) -> Result<Vec<Match>, BoxError> {
    let (mut patterns, mut query_of_pattern, mut short) = (Vec::new(), Vec::new(), Vec::new());
    for (number, text) in passages.iter().enumerate() {
        let passage = Passage::new(text.as_ref(), tokenizer)?;
        if passage.patterns.is_empty() {
            let problem = format!("query {number} has no tokens; give some text");
            return Err(Error::Option { option: "queries", problem }.into());
        }
        short.extend(passage.is_short.then_some(number));
        query_of_pattern.extend(passage.patterns.iter().map(|_| number));
        patterns.extend(passage.patterns);
    }
    if let [first, others @ ..] = &short[..] {
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        let message = format!(
            "query {first}{more} has fewer than {ENOUGH_WORDS} words, so it is missed where its neighbours change its \
             tokens; give a longer passage"
        );
        stream.warn("short-query", message);
    }
    let mut matches = stream.find_tokens(source, &patterns.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    matches.iter_mut().for_each(|found| found.query = query_of_pattern[found.query]);
    Ok(matches)
}

/// A row as the command and Python show it.
#[doc(hidden)]
#[derive(Serialize)]
pub struct ExplainedRow {
    #[serde(flatten)]
    pub row: batcher::Row,
    pub text: Option<String>,
    pub parts: Option<Vec<RowPart>>,
}

/// Adds their text to `rows` of `stream`. If no tokenizer was `given`, a row that cannot be decoded only goes without.
#[doc(hidden)]
pub fn explain<T: Element>(
    stream: &Stream<T>,
    rows: Vec<batcher::Row>,
    given: Option<&str>,
) -> Result<Vec<ExplainedRow>> {
    let tokenizer = tokenizer(stream, given.map(Tokenizer::load).transpose()?)?;
    let explained = |row: batcher::Row| {
        let text = match tokenizer.as_ref().map_or(Ok(None), |tokenizer| RowText::of(&row, tokenizer)) {
            Err(error) if given.is_none() => {
                stream.warn("text-unreadable", error.to_string());
                None
            }
            text => text?,
        };
        let (text, parts) = text.map(|text| (text.text, text.parts)).unzip();
        Ok(ExplainedRow { row, text, parts })
    };
    rows.into_iter().map(explained).collect()
}

/// The tokenizer of [`tokenizer`], for a task that cannot do without one.
#[doc(hidden)]
pub fn required(tokenizer: Option<Tokenizer>) -> Result<Tokenizer> {
    let problem =
        "is needed, since the data keeps no copy of its own; give the one that made the tokens".into();
    tokenizer.ok_or(Error::Option { option: "tokenizer", problem })
}
