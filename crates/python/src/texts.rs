//! The answers that need a tokenizer, as JSON text.

use tokenfeed::Stream;
use tokenfeed::report::Row;
#[cfg(feature = "full")]
use tokenfeed::{build, data::StoredDocument, text};

use crate::error::Failure;
use crate::stream::json;

#[cfg(feature = "full")]
pub fn explain(stream: &Stream, rows: Vec<Row>, tokenizer: Option<&str>) -> Result<String, Failure> {
    json(Ok(text::explain(stream, rows, tokenizer)?))
}

#[cfg(not(feature = "full"))]
pub fn explain(_: &Stream, rows: Vec<Row>, _: Option<&str>) -> Result<String, Failure> {
    json(Ok(rows))
}

#[cfg(feature = "full")]
fn tokenizer_of(stream: &Stream, given: Option<&str>) -> build::Result<Option<build::Tokenizer>> {
    text::tokenizer(stream, given.map(build::Tokenizer::load).transpose()?)
}

#[cfg(feature = "full")]
pub fn document(
    stream: &Stream,
    number: u64,
    source: Option<&str>,
    tokenizer: Option<&str>,
) -> Result<String, Failure> {
    #[derive(serde::Serialize)]
    struct Answer {
        #[serde(flatten)]
        document: StoredDocument,
        text: Option<String>,
    }
    let document = stream.document(source, number)?;
    let text = tokenizer_of(stream, tokenizer)?
        .map(|tokenizer| text::decode(&tokenizer, &document.tokens))
        .transpose()?;
    json(Ok(Answer { document, text }))
}

#[cfg(feature = "full")]
pub fn find(
    stream: &Stream,
    passages: &[String],
    source: Option<&str>,
    tokenizer: Option<&str>,
) -> Result<String, Failure> {
    let tokenizer = text::required(tokenizer_of(stream, tokenizer)?)?;
    match text::find(stream, &tokenizer, source, passages)
        .map_err(|error| error.downcast::<tokenfeed::Error>())
    {
        Ok(matches) => json(Ok(matches)),
        Err(Ok(error)) => Err((*error).into()),
        Err(Err(error)) => Err(Failure::setting(error.to_string())),
    }
}
