//! The settings of a build.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use shard_reader::internal::parse_choice;
use shard_reader::manifest::ShardFormat;
use shard_reader::{Dtype, SourceOptions};

use crate::error::{Error, Result, list};
use crate::spelling::Spelling;
use crate::tokenizer::Tokenizer;

/// The settings of a build. Start from `default()`: byte tokens in `.npy` shards.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BuildOptions {
    /// Encodes text; `bytes` when unset. With ids, it is only recorded.
    pub tokenizer: Option<Tokenizer>,
    /// What the input files hold, where neither their names nor their contents tell.
    pub input_format: Option<InputFormat>,
    /// The column of text or ids. The default is `text`, or else `input_ids`.
    pub column: Option<String>,
    /// Columns to store, as they are, with each document's origin.
    pub keep: Vec<String>,
    /// Reads each record as a chat. `column` then names a list of messages.
    pub chat: Option<ChatOptions>,
    /// What makes a document in plain text.
    pub split: Split,
    /// How to read token files: `dtype`, `format`, `mask`, `range` and `exclude`. Its `path`,
    /// `column`, `eos_id` and `bos_id` are replaced by this build's.
    pub source: SourceOptions,
    /// The token that ends each document of text; the tokenizer's when unset. With ids, it is only recorded.
    pub eos_id: Option<u32>,
    /// In place of `eos_id`, that token's text, such as `</s>`.
    pub eos_token: Option<String>,
    /// How many end tokens follow each document of text, from 0 to 1,024. Unset, it is 1.
    pub eos_count: Option<u32>,
    /// A token to put before each document of text. With ids, it is only recorded.
    pub bos_id: Option<u32>,
    /// In place of `bos_id`, that token's text, such as `<s>`. `auto` is the token that the tokenizer itself puts
    /// before a text, if any. `none` is no token, and no warning about that.
    pub bos_token: Option<String>,
    /// What becomes of a special token that is spelt out in a text. Unset, it becomes its id.
    pub special_tokens: Option<SpecialTokens>,
    /// Trims white space from both ends of each document.
    pub strip: bool,
    /// Counts and reports bad records, and goes on without them.
    pub skip_bad: bool,
    /// Stops after exactly this many tokens, or the whole rows that they make.
    pub token_limit: Option<u64>,
    /// Stores each document as one row of this length, cut or padded with -100.
    pub row_len: Option<u64>,
    /// Tokens in a shard. Unset, it is 100 million, and token files keep their own shard boundaries.
    pub shard_tokens: Option<u64>,
    /// The stored type. Unset, it is the smallest that holds the vocabulary, the type that ids
    /// come in, or `i32` for padded rows and for ids of unstated type.
    pub out_dtype: Option<Dtype>,
    /// The kind of file that holds the tokens.
    pub out_format: ShardFormat,
    /// What to do about a dataset that is already in the folder.
    pub existing: Existing,
    /// Builds one piece of the dataset, for [`Builder::join`](crate::Builder::join) to publish.
    pub part: Option<Part>,
    /// Threads that tokenize; one a core when unset. It never changes the output.
    pub threads: Option<usize>,
    /// How messages and notes name these options.
    #[doc(hidden)]
    pub spelling: Spelling,
}

impl BuildOptions {
    /// The tokenizer, as this build uses it.
    pub(crate) fn tokenizer(&self) -> Tokenizer {
        let tokenizer = self.tokenizer.clone().unwrap_or_else(Tokenizer::bytes);
        tokenizer.with_special_tokens_as_text(self.special_tokens == Some(SpecialTokens::Text))
    }

    /// Whether chats, or prompts and their completions, go without a mask.
    pub(crate) fn trains_on_all(&self) -> bool {
        self.source.mask == ["none"] || self.chat.as_ref().is_some_and(|chat| chat.train_on == TrainOn::All)
    }

    /// These options, with `bos_id` and `eos_id` set to what `bos_token` and `eos_token` name.
    pub(crate) fn with_token_ids(&self) -> Result<Self> {
        let tokenizer = self.tokenizer();
        let name = tokenizer.name();
        let id_of = |option, id: Option<u32>, text: &Option<String>| {
            match (option, text.as_deref()) {
            (_, None) => Ok(id),
            _ if id.is_some() => Err(Error::option(option, "is set, and so is the token's text; remove one of them")),
            ("bos_id", Some("none")) | ("eos_id", Some("auto")) => Ok(None),
            ("bos_id", Some("auto")) => match tokenizer.start_tokens() {
                several @ [_, _, ..] => {
                    let tokens = list(several.iter().map(|&id| tokenizer.describe(id)));
                    Err(Error::option(option, format!("tokenizer {name} puts several tokens before a text, {tokens}; name one")))
                }
                start => Ok(start.first().copied()),
            },
            (_, Some(text)) => tokenizer.token_id(text).map(Some).ok_or_else(|| {
                let problem = format!("{text:?} is not a token of the tokenizer {name}; give an id, or a token as its vocabulary spells it");
                Error::option(option, problem)
            }),
        }
        };
        Ok(Self {
            bos_id: id_of("bos_id", self.bos_id, &self.bos_token)?,
            eos_id: id_of("eos_id", self.eos_id, &self.eos_token)?,
            ..self.clone()
        })
    }
}

/// How chats are rendered, and what in them is trained on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ChatOptions {
    /// The tokens to train on.
    pub train_on: TrainOn,
    /// A file with the Jinja template. Unset, it is the tokenizer's own.
    pub template: Option<PathBuf>,
    /// The date for a template that prints one, as `YYYY-MM-DD`. Unset, it is that of the work which this build
    /// goes on with, or else today.
    pub date: Option<String>,
    /// Variables for the template, such as `enable_thinking`. Each value is JSON text.
    pub variables: BTreeMap<String, String>,
}

/// The tokens of a chat that are trained on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum TrainOn {
    /// What the model must generate in each of the assistant's turns.
    #[default]
    Assistant,
    /// The same, in the last turn only.
    Last,
    /// Every token.
    All,
}

impl FromStr for TrainOn {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_choice(name).map_err(|problem| Error::option("train_on", problem))
    }
}

/// What becomes of a special token, such as `</s>`, that is spelt out in a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum SpecialTokens {
    /// It becomes its id, as in Hugging Face's libraries.
    #[default]
    Ids,
    /// It is encoded like any other characters.
    Text,
}

impl FromStr for SpecialTokens {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_choice(name).map_err(|problem| Error::option("special_tokens", problem))
    }
}

/// What to do about a dataset that is already in the output folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Existing {
    /// Stop with an error.
    #[default]
    Refuse,
    /// Add shards after its own.
    Append,
    /// Replace it, once the new dataset is whole.
    Overwrite,
}

/// What makes a document in plain text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Split {
    /// The whole file.
    #[default]
    File,
    /// Each line, without its line end.
    Line,
    /// Each block of lines between blank lines.
    Block,
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_choice(name).map_err(|problem| Error::option("split", problem))
    }
}

/// What an input holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum InputFormat {
    /// Plain text.
    Text,
    /// A JSON object a line.
    Jsonl,
    /// A table with a header line, separated by commas, semicolons, tabs or bars.
    Csv,
    /// Parquet.
    Parquet,
    /// An Arrow IPC stream or file.
    Arrow,
    /// Token files in any format that the loader reads.
    Tokens,
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_choice(name).map_err(|problem| Error::option("input_format", problem))
    }
}

/// Piece `K` of `N` of a build, written `K/N` and counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    number: u32,
    count: u32,
}

impl Part {
    /// A build that is not in parts.
    pub(crate) const WHOLE: Self = Self { number: 1, count: 1 };
    const MAX_COUNT: u32 = 1_000_000;

    /// Part `number` of `count`, where `1 <= number <= count <= 1_000_000`.
    pub fn new(number: u32, count: u32) -> Result<Self> {
        if number == 0 || number > count || count > Self::MAX_COUNT {
            let problem = format!(
                "there is no part {number}/{count}: in K/N, K counts from 1 to N, and N is at most {}",
                Self::MAX_COUNT
            );
            return Err(Error::option("part", problem));
        }
        Ok(Self { number, count })
    }

    /// `K`, from 1.
    pub fn number(self) -> u32 {
        self.number
    }

    /// `N`.
    pub fn count(self) -> u32 {
        self.count
    }

    /// This part's range of `0..total`. The ranges of all parts cover it without overlap.
    pub(crate) fn share(self, total: u64) -> std::ops::Range<u64> {
        let boundary = |k: u32| (u128::from(total) * u128::from(k) / u128::from(self.count)) as u64;
        boundary(self.number - 1)..boundary(self.number)
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(k, n)| (k.trim().parse(), n.trim().parse())) {
            Some((Ok(number), Ok(count))) => Self::new(number, count),
            _ => Err(Error::option("part", format!("`{text}` is not of the form K/N, such as 3/8"))),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}
