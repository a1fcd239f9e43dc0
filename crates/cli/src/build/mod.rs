//! `tokenfeed build`: text or ids to shards.

mod progress;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::str::FromStr;

use tokenfeed::build::{
    self, BuildOptions, Builder, Existing, InputFormat, Part, ShardFormat, Spelling, Split, Summary,
    Tokenizer,
};
use tokenfeed::{Dtype, Format, TokenRange};

use self::progress::Reporter;
use crate::flags::count;
use crate::output::{self, say};

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders or globs of text, JSON Lines, CSV, Parquet, Arrow or tokens; - is stdin
    #[arg(value_name = "INPUT", required_unless_present = "join")]
    inputs: Vec<PathBuf>,
    /// The folder for the dataset
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// bytes (the default), a tokenizer.json, or a Hugging Face name such as openai-community/gpt2
    #[arg(long, value_name = "T")]
    tokenizer: Option<String>,
    /// Add to the dataset in DIR
    #[arg(long, conflicts_with = "overwrite")]
    append: bool,
    /// Replace the dataset in DIR, once the new one is whole
    #[arg(long)]
    overwrite: bool,
    /// Threads that tokenize [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    /// The column of text or ids [default: text, or else input_ids]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    column: Option<String>,
    /// A document in plain text: file, line, or block (lines between blank lines)
    #[arg(long, value_name = "UNIT", default_value = "file", value_parser = parsed::<Split>, help_heading = "Input")]
    split: Split,
    /// text, jsonl, csv, parquet, arrow or tokens [default: by name and content]
    #[arg(long, value_name = "FORMAT", value_parser = parsed::<InputFormat>, help_heading = "Input")]
    input_format: Option<InputFormat>,
    /// Count and report bad lines, and go on without them
    #[arg(long, help_heading = "Input")]
    skip_bad: bool,

    /// The type of raw token files
    #[arg(long, value_name = "TYPE", help_heading = "Input of tokens")]
    dtype: Option<Dtype>,
    /// The format of token files, as for the loader; text means decimal ids
    #[arg(long, help_heading = "Input of tokens")]
    format: Option<Format>,
    /// The column or files of the loss mask, or none
    #[arg(long, value_delimiter = ',', help_heading = "Input of tokens")]
    mask: Vec<String>,
    /// The part to convert, such as ..99%
    #[arg(long, help_heading = "Input of tokens")]
    range: Option<TokenRange>,
    /// Shards to leave out
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Input of tokens")]
    exclude: Vec<String>,

    /// The token after each document [default: the tokenizer's]; with ids, only recorded
    #[arg(long, value_name = "ID", help_heading = "Documents")]
    eos_id: Option<u32>,
    /// Add no end token
    #[arg(long, conflicts_with_all = ["eos_id", "eos_count"], help_heading = "Documents")]
    no_eos: bool,
    /// End tokens after each document; 0 is --no-eos
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Documents")]
    eos_count: u32,
    /// A token before each document; with ids, only recorded
    #[arg(long, value_name = "ID", help_heading = "Documents")]
    bos_id: Option<u32>,
    /// Trim white space from both ends of each document
    #[arg(long, help_heading = "Documents")]
    strip: bool,
    /// Store each document as a row of N tokens, cut or padded with -100
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Documents")]
    row_len: Option<u64>,

    /// Stop after exactly N tokens, or the whole rows in them
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Output")]
    token_limit: Option<u64>,
    /// Tokens in a shard [default: 100_000_000, or the shards of token files]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Output")]
    shard_tokens: Option<u64>,
    /// u8, i8, u16, i16, u32, i32, u64 or i64 [default: the smallest that holds the vocabulary]
    #[arg(long, value_name = "TYPE", help_heading = "Output")]
    out_dtype: Option<Dtype>,
    /// npy, megatron or llmc
    #[arg(long, value_name = "FORMAT", default_value = "npy", help_heading = "Output")]
    out_format: ShardFormat,

    /// Build only piece K of N, counted from 1; give every part the same command
    #[arg(long, value_name = "K/N", value_parser = parsed::<Part>, help_heading = "On a cluster")]
    part: Option<Part>,
    /// Publish the parts in DIR as one dataset, if all are finished; other settings come from them
    #[arg(long, conflicts_with = "part", help_heading = "On a cluster")]
    join: bool,
}

/// Has the library's messages name this command's flags.
const FLAGS: Spelling = Spelling(|option, value| {
    let flag = format!("--{}", option.replace('_', "-"));
    match (option, value) {
        ("inputs", _) => "INPUT".to_owned(),
        ("existing", Some(choice)) => format!("--{choice}"),
        ("eos_count", Some("0")) => "--no-eos".to_owned(),
        (_, None | Some("true")) => flag,
        (_, Some(value)) => format!("{flag} {value}"),
    }
});

/// Parses a flag's value, with an error that names the flag as it is typed.
fn parsed<T: FromStr<Err = build::Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: build::Error| error.message(FLAGS))
}

impl Args {
    fn options(&self) -> anyhow::Result<BuildOptions> {
        let mut options = BuildOptions::default();
        options.spelling = FLAGS;
        options.existing = match (self.append, self.overwrite) {
            (true, _) => Existing::Append,
            (_, true) => Existing::Overwrite,
            _ => Existing::Refuse,
        };
        if self.join {
            return Ok(options);
        }
        options.tokenizer = self.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
        options.threads = self.threads;
        options.column.clone_from(&self.column);
        options.split = self.split;
        options.input_format = self.input_format;
        options.skip_bad = self.skip_bad;
        options.source.dtype = self.dtype;
        options.source.format = self.format;
        options.source.mask.clone_from(&self.mask);
        options.source.range = self.range.clone().unwrap_or_default();
        options.source.exclude.clone_from(&self.exclude);
        options.eos_id = self.eos_id;
        options.eos_count = Some(if self.no_eos { 0 } else { self.eos_count });
        options.bos_id = self.bos_id;
        options.strip = self.strip;
        options.row_len = self.row_len;
        options.token_limit = self.token_limit;
        options.shard_tokens = self.shard_tokens;
        options.out_dtype = self.out_dtype;
        options.out_format = self.out_format;
        options.part = self.part;
        Ok(options)
    }

    pub fn run(&self) -> anyhow::Result<()> {
        let options = self.options()?;
        let mut reporter = Reporter::new(self.token_limit);
        let builder = Builder::new(&self.out, &options).on_event(|event| {
            reporter.show(event);
            ControlFlow::Continue(())
        });
        let summary = if self.join { builder.join() } else { builder.files(&self.inputs) };
        drop(reporter);
        let summary = summary.map_err(|error| anyhow::anyhow!(error.message(FLAGS)))?;
        if self.json { output::json(&as_json(&summary)) } else { Ok(say!("{}", as_text(&summary, self))?) }
    }
}

fn as_json(summary: &Summary) -> serde_json::Value {
    serde_json::json!({
        "shards": summary.shards,
        "tokens": summary.tokens,
        "documents": summary.documents,
        "dtype": summary.dtype.to_string(),
        "empty_documents": summary.empty_documents,
        "bad_records": summary.bad_records,
        "truncated_documents": summary.truncated_documents,
        "truncated_tokens": summary.truncated_tokens,
        "resumed_shards": summary.resumed_shards,
    })
}

fn as_text(summary: &Summary, args: &Args) -> String {
    let counted = |count: u64, noun: &str| {
        format!("{} {noun}{}", output::count(count), if count == 1 { "" } else { "s" })
    };
    let (out, verb) = (
        output::plain(&args.out.to_string_lossy()),
        if args.append && args.part.is_none() { "added" } else { "wrote" },
    );
    let documents = match summary.documents {
        0 => String::new(),
        count => format!(" of {}", counted(count, if args.row_len.is_some() { "row" } else { "document" })),
    };
    let (tokens, shards) = (counted(summary.tokens, "token"), counted(summary.shards, "shard"));
    let mut lines = vec![format!("{out}: {verb} {tokens}{documents} in {shards} ({})", summary.dtype)];
    if summary.empty_documents > 0 {
        lines.push(format!("skipped {}", counted(summary.empty_documents, "empty document")));
    }
    if summary.bad_records > 0 {
        lines.push(format!("skipped {}", counted(summary.bad_records, "bad record")));
    }
    if summary.truncated_documents > 0 {
        let (documents, tokens) = (summary.truncated_documents, summary.truncated_tokens);
        lines.push(format!(
            "truncated {}, which cut {}",
            counted(documents, "document"),
            counted(tokens, "token")
        ));
    }
    if let Some(part) = args.part {
        lines.push(format!("part {part} is finished; once all are, publish them with --join"));
    }
    lines.join("\n")
}
