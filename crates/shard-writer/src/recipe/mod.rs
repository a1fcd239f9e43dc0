//! The options of a build, checked against what the input holds and with every default filled in.

mod compare;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shard_reader::Dtype;
use shard_reader::internal::{DefaultMasks, TokenizerId};
use shard_reader::manifest::{ChatEntry, Manifest, ShardFormat};

use crate::counts::Counts;
use crate::error::{Error, Result, list};
use crate::options::BuildOptions;
use crate::record::Content;
use crate::report::Summary;
use crate::spelling::Spelling;
use crate::tokenizer::Tokenizer;

const DEFAULT_SHARD_TOKENS: u64 = 100_000_000;
const MAX_EOS_COUNT: u32 = 1024;
const MAX_ROW_LEN: u64 = 1 << 30;
const MAX_THREADS: usize = 1024;

/// What a build will write. Equal recipes give equal bytes from equal input.
///
/// The journal stores it under these field names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub shard_format: ShardFormat,
    pub dtype: Dtype,
    pub row_len: Option<u64>,
    pub tokenizer: Option<TokenizerId>,
    /// The added tokens that the tokenizer's digest does not account for, with their ids.
    #[serde(default)]
    pub added_tokens: BTreeMap<String, u32>,
    pub eos_id: Option<u64>,
    pub bos_id: Option<u64>,
    #[serde(default)]
    pub chat: Option<ChatEntry>,
    #[serde(default)]
    pub has_origins: bool,
    /// Whether the ends of documents are stored.
    pub indexed: bool,
    pub masked: bool,
    /// Whether a shard whose mask is all ones is stored without it.
    #[serde(default)]
    pub mask_is_optional: bool,
    /// `false` if the first release began the build. It applied no default mask but `labels`.
    #[serde(default)]
    pub applies_default_masks: bool,
    /// The masks that the input has without their having been named. They serve only messages.
    #[serde(skip)]
    pub default_masks: DefaultMasks,
    /// Tokens added before each document.
    pub before: Vec<u32>,
    /// Tokens added after each document.
    pub after: Vec<u32>,
    /// Whether documents of no tokens are stored, so that a converted source keeps its document numbers.
    pub keeps_empty: bool,
    /// Whether a shard may only end where a document or row does.
    pub whole_documents: bool,
    pub shard_tokens: u64,
    pub token_limit: u64,
    /// The options that act before tokens are shaped.
    reading: BTreeMap<String, String>,
}

/// Refuses what is wrong whatever the input is.
pub(crate) fn check_options(options: &BuildOptions) -> Result<()> {
    let within = |option, value: Option<u64>, most: u64| match value {
        Some(0) => Err(Error::option(option, "it must be at least 1")),
        Some(value) if value > most => {
            Err(Error::option(option, format!("{value} is past the limit of {most}")))
        }
        _ => Ok(()),
    };
    // llm.c's header counts tokens in an `i32`.
    let largest_shard = if options.out_format == ShardFormat::Llmc { i32::MAX as u64 } else { u64::MAX };
    within("shard_tokens", options.shard_tokens, largest_shard)?;
    within("token_limit", options.token_limit, u64::MAX)?;
    within("row_len", options.row_len, MAX_ROW_LEN)?;
    within("threads", options.threads.map(|threads| threads as u64), MAX_THREADS as u64)?;
    within("eos_count", options.eos_count.filter(|&count| count > 0).map(u64::from), MAX_EOS_COUNT.into())?;
    if options.eos_id.is_some() && options.eos_count == Some(0) {
        let problem = format!("is set, but {} is 0; remove one of them", options.spelling.name("eos_count"));
        return Err(Error::option("eos_id", problem));
    }
    if let Some(name) = options
        .keep
        .iter()
        .enumerate()
        .find(|(at, name)| name.is_empty() || options.keep[..*at].contains(name))
    {
        return Err(Error::option(
            "keep",
            format!("{:?} is empty or given twice; name each column once", name.1),
        ));
    }
    if options.chat.is_some() {
        let adds_end = options.eos_id.is_none() && options.eos_count > Some(1);
        let unused =
            [("bos_id", options.bos_id.is_some()), ("eos_count", adds_end), ("strip", options.strip)];
        if let Some((option, _)) = unused.into_iter().find(|&(_, is_given)| is_given) {
            return Err(Error::option(
                option,
                "a chat is stored as its template prints it; leave the option out",
            ));
        }
    }
    if options.part.is_some() && options.token_limit.is_some() {
        let part = options.spelling.name("part");
        let problem =
            format!("parts do not know each other's tokens; drop {part}, or limit the loader with `range`");
        return Err(Error::option("token_limit", problem));
    }
    Ok(())
}

impl Recipe {
    pub fn new(options: &BuildOptions, content: &Content, tokenizer: &Tokenizer) -> Result<Self> {
        let row_len = options.row_len.or(content.row_len);
        let indexed = row_len.is_none() && !content.is_flat;
        let (eos_id, after) = end_tokens(options, content, tokenizer)?;
        let identity = match &options.tokenizer {
            None if content.holds_ids => content.tokenizer.clone(),
            _ => Some(tokenizer.identity().clone()),
        };
        if let (Some(given), Some(own)) = (&identity, &content.tokenizer)
            && given.digest != own.digest
        {
            let problem =
                format!("the input holds ids of {}, not of {}; leave the option out", own.name, given.name);
            return Err(Error::option("tokenizer", problem));
        }
        let is_text =
            |token: &Option<String>| token.as_deref().is_some_and(|text| !["auto", "none"].contains(&text));
        if content.holds_ids
            && options.tokenizer.is_none()
            && (is_text(&options.bos_token) || is_text(&options.eos_token))
        {
            return Err(Error::option(
                "tokenizer",
                "it is needed to turn a token's text into an id; give it, or give the id",
            ));
        }
        // An optional mask is refused only once it hides a token.
        let (holds_masks, mask_is_optional) =
            (options.out_format == ShardFormat::Npy, content.default_masks.are_optional());
        let is_masked = content.is_masked && (content.holds_ids || !options.trains_on_all());
        if is_masked && !holds_masks && !mask_is_optional {
            return Err(cannot_hold_mask("the input has a loss mask", options.out_format, options.spelling));
        }
        let bos_id = options.bos_id.map(u64::from).or(content.bos_id);
        let largest = (tokenizer.vocab_size() - 1).max(eos_id.max(bos_id).unwrap_or(0));
        let whole_rows = |tokens: u64| row_len.map_or(tokens, |row| tokens - tokens % row);
        if let Some(limit) = options.token_limit.filter(|&limit| whole_rows(limit) == 0) {
            let row = row_len.unwrap_or_default();
            return Err(Error::option(
                "token_limit",
                format!("{limit} is less than one row of {row} tokens"),
            ));
        }
        let default_shard = match options.out_format {
            _ if !content.has_shards => DEFAULT_SHARD_TOKENS,
            ShardFormat::Llmc => i32::MAX as u64,
            _ => u64::MAX,
        };
        Ok(Self {
            shard_format: options.out_format,
            dtype: dtype(options, content, largest)?,
            row_len,
            tokenizer: identity,
            added_tokens: if content.holds_ids { BTreeMap::new() } else { tokenizer.corrected_tokens() },
            eos_id,
            bos_id,
            chat: None,
            has_origins: !content.lacks_origins,
            indexed,
            masked: is_masked && holds_masks,
            mask_is_optional,
            applies_default_masks: true,
            default_masks: content.default_masks,
            before: options.bos_id.filter(|_| !content.holds_ids).into_iter().collect(),
            after,
            keeps_empty: content.holds_ids && indexed,
            whole_documents: whole_documents(options, content),
            shard_tokens: whole_rows(options.shard_tokens.unwrap_or(default_shard)).max(row_len.unwrap_or(1)),
            token_limit: whole_rows(options.token_limit.unwrap_or(u64::MAX)),
            reading: compare::reading_options(options),
        })
    }

    /// Stores masks as an `earlier` run did, whose shards this build keeps.
    pub fn keep_masks_of(&mut self, earlier: &Self) {
        if !earlier.applies_default_masks {
            (self.masked, self.mask_is_optional, self.applies_default_masks) = (earlier.masked, false, false);
        }
    }

    /// The summary of a build by this recipe, but for its warnings.
    pub fn summary(&self, counts: Counts, shards: u64, resumed_shards: u64) -> Summary {
        Summary {
            shards,
            tokens: counts.tokens,
            documents: counts.documents,
            empty_documents: counts.empty,
            bad_records: counts.bad,
            truncated_documents: counts.truncated_documents,
            truncated_tokens: counts.truncated_tokens,
            resumed_shards: resumed_shards.min(shards),
            dtype: self.dtype,
            trained_tokens: counts.targets.map(|targets| targets.count),
            untrained_documents: counts.targets.map(|targets| targets.documents_without),
            bos_id: self.bos_id,
            eos_id: self.eos_id,
            spelt_special_tokens: counts.findings.special_tokens,
            example: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// A manifest of no shards yet.
    pub fn manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(self.shard_format, self.dtype);
        manifest.row_len = self.row_len;
        manifest.documents = self.indexed.then_some(0);
        manifest.tokenizer = self.tokenizer.clone();
        manifest.chat = self.chat.clone();
        (manifest.eos_id, manifest.bos_id) = (self.eos_id, self.bos_id);
        manifest
    }

    /// The error for a token that `dtype` cannot hold.
    pub fn does_not_fit(&self, input: &str, token: i64) -> Error {
        let wider = [Dtype::U16, Dtype::I32, Dtype::U32]
            .into_iter()
            .find(|&dtype| dtype.value_range().contains(&token));
        Error::DoesNotFit {
            input: input.to_owned(),
            token,
            dtype: self.dtype,
            wider: wider.unwrap_or(Dtype::I64),
        }
    }
}

/// The error for a loss mask in a format that has none. `fact` says what has the mask.
pub(crate) fn cannot_hold_mask(fact: &str, format: ShardFormat, spelling: Spelling) -> Error {
    let drop = spelling.set("mask", "none");
    Error::option(
        "out_format",
        format!("{fact}, which {format} files cannot hold; write npy, or drop it with {drop}"),
    )
}

/// Whether a shard may only end where a document or row does.
pub(crate) fn whole_documents(options: &BuildOptions, content: &Content) -> bool {
    options.row_len.or(content.row_len).is_some()
        || (options.out_format == ShardFormat::Megatron && !content.is_flat)
}

/// The end token to record, and the tokens to add after each document.
fn end_tokens(
    options: &BuildOptions,
    content: &Content,
    tokenizer: &Tokenizer,
) -> Result<(Option<u64>, Vec<u32>)> {
    let (id, count) = (options.eos_id, options.eos_count.unwrap_or(1));
    // A chat's own end tokens stand after each turn, so none of them marks the end of a document.
    if count == 0 || options.chat.is_some() && id.is_none() {
        return Ok((content.eos_id, Vec::new()));
    }
    if content.holds_ids && count > 1 {
        return Err(Error::option("eos_count", "the input holds ids, which are stored as they are"));
    }
    if content.holds_ids {
        return Ok((id.map(u64::from).or(content.eos_id), Vec::new()));
    }
    let id = id.or(tokenizer.eos_id()).ok_or_else(|| Error::Tokenizer {
        name: tokenizer.name().to_owned(),
        problem: format!(
            "{}; give one with {}, or pass {}",
            tokenizer.doubt_about_end().unwrap_or("it names no end-of-text token"),
            options.spelling.name("eos_id"),
            options.spelling.set("eos_count", "0")
        ),
    })?;
    Ok((Some(id.into()), vec![id; count as usize]))
}

/// The type to store. `largest` is the largest id that the tokenizer or a special token can give.
fn dtype(options: &BuildOptions, content: &Content, largest: u64) -> Result<Dtype> {
    use Dtype::{I8, I16, I32, I64, U8, U16, U32, U64};
    let format = options.out_format;
    let offered: &[Dtype] = match format {
        ShardFormat::Llmc => &[U16, U32],
        ShardFormat::Megatron => &[U16, I32, I64, U8, I8, I16],
        _ => &[U8, U16, U32, I32, I64, I8, I16, U64],
    };
    if format == ShardFormat::Llmc && options.row_len.or(content.row_len).is_some() {
        return Err(Error::option("out_format", "llmc files cannot hold rows; write npy"));
    }
    let holds = |dtype: &Dtype| *dtype.value_range().end() as u64 >= largest;
    let natural = match options.out_dtype {
        Some(dtype) if offered.contains(&dtype) => return Ok(dtype),
        Some(dtype) => {
            let problem = format!("{format} files cannot hold {dtype}, only {}", list(offered));
            return Err(Error::option("out_dtype", problem));
        }
        None if options.row_len.is_some() => I32,
        None if content.holds_ids => content.dtype.unwrap_or(I32),
        None => offered.iter().copied().find(holds).unwrap_or(I64),
    };
    Ok(match natural {
        _ if offered.contains(&natural) => natural,
        _ if format == ShardFormat::Llmc && natural.size() <= 2 => U16,
        _ if format == ShardFormat::Llmc => U32,
        U32 => I32,
        _ => I64,
    })
}
