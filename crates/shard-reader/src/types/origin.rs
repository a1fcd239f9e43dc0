//! Where a document came from.

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// The input that a document was made from. What was not recorded is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The input file: its path below the folder that the build was given, or else its own name.
    pub file: Option<String>,
    /// The line where the document starts, or its row in a table, from 1.
    pub record: Option<u64>,
    /// The columns that the build was told to keep, as the text of a JSON object.
    #[serde(serialize_with = "as_json")]
    pub fields: Option<String>,
}

fn as_json<S: Serializer>(text: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    let value = text.as_deref().map(serde_json::from_str::<&RawValue>).transpose();
    value.map_err(serde::ser::Error::custom)?.serialize(serializer)
}
