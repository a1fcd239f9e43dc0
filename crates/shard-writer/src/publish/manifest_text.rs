//! Edits a manifest as text, so that an append keeps every field that this release does not know.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use shard_reader::internal::{MANIFEST, without_bom};
use shard_reader::manifest::Manifest;

/// The parts of a manifest that are edited. Each borrows from the text, which tells where it lies.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    tokens: &'a RawValue,
    documents: Option<&'a RawValue>,
    tokenizer: Option<&'a RawValue>,
    shards: &'a RawValue,
}

pub(super) struct ManifestText(String);

impl ManifestText {
    /// The manifest in the folder `out`, if there is one that can be read.
    pub fn read(out: &Path) -> Option<Self> {
        let mut text = String::new();
        without_bom(File::open(out.join(MANIFEST)).ok()?).read_to_string(&mut text).ok()?;
        Some(Self(text))
    }

    /// The added tokens that the tokenizer's digest does not account for.
    pub fn added_tokens(&self) -> BTreeMap<String, u32> {
        #[derive(Deserialize)]
        struct Only {
            added_tokens: BTreeMap<String, u32>,
        }
        serde_json::from_str(&self.0).map(|only: Only| only.added_tokens).unwrap_or_default()
    }

    /// This text with the totals of `manifest`, and with its shards after the first `kept`.
    ///
    /// The result is the same if the text already has those shards, so a stopped publication can repeat this.
    pub fn appended(&self, manifest: &Manifest, kept: usize) -> Option<String> {
        let (text, fields) = (&*self.0, serde_json::from_str::<Fields<'_>>(&self.0).ok()?);
        let entries: Vec<&RawValue> = serde_json::from_str(fields.shards.get()).ok()?;
        let list = place(text, fields.shards);
        let start = entries.get(..kept)?.last().map_or(list.start + "[".len(), |last| place(text, last).end);
        let mut new_entries = String::new();
        for (number, shard) in manifest.shards.iter().enumerate().skip(kept) {
            new_entries += if number == 0 { "\n    " } else { ",\n    " };
            new_entries += &serde_json::to_string(shard).ok()?;
        }
        let mut edits = vec![
            (start..list.end, new_entries + "\n  ]"),
            (place(text, fields.tokens), manifest.tokens.to_string()),
        ];
        edits.extend(
            fields.documents.zip(manifest.documents).map(|(old, new)| (place(text, old), new.to_string())),
        );
        // From the back, so that no edit moves the place of the next.
        edits.sort_by_key(|(place, _)| std::cmp::Reverse(place.start));
        let mut text = text.to_owned();
        edits.into_iter().for_each(|(place, new)| text.replace_range(place, &new));
        Some(text)
    }
}

/// The text of a new dataset's manifest.
pub(super) fn of_new_dataset(manifest: &Manifest, added_tokens: &BTreeMap<String, u32>) -> String {
    let mut text = String::from_utf8(manifest.to_bytes()).expect("JSON is UTF-8");
    if !added_tokens.is_empty()
        && let Ok(Fields { tokenizer: Some(tokenizer), .. }) = serde_json::from_str(&text)
    {
        let at = place(&text, tokenizer).end;
        text.insert_str(at, &format!(",\n  \"added_tokens\": {}", serde_json::json!(added_tokens)));
    }
    text
}

/// Where in `text` a value lies that was parsed from it.
fn place(text: &str, value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + value.get().len()
}
