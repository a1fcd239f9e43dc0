//! `tokenfeed build`: text or ids to shards.

mod progress;
mod summary;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::str::FromStr;

use tokenfeed::build::{
    self, BuildOptions, Builder, ChatOptions, Existing, InputFormat, Part, ShardFormat, SpecialTokens,
    Spelling, Split, Tokenizer, TrainOn,
};
use tokenfeed::{Dtype, Format, TokenRange};

use self::progress::Reporter;
use crate::flags::count;
use crate::output::{self, say};

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, globs or URLs of text, JSON Lines, CSV, Parquet, Arrow or tokens; - is stdin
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

    /// Columns to store with each document's origin, such as id,url
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Input")]
    keep: Vec<String>,

    /// Render each record with the model's chat template, and train only on what the assistant says
    #[arg(long, help_heading = "Chats")]
    chat: bool,
    /// assistant (the default), last (only its last turn), or all (every token)
    #[arg(long, value_name = "TURNS", value_parser = parsed::<TrainOn>, requires = "chat", help_heading = "Chats")]
    train_on: Option<TrainOn>,
    /// A file with the Jinja template [default: the tokenizer's]
    #[arg(long, value_name = "FILE", requires = "chat", help_heading = "Chats")]
    chat_template: Option<PathBuf>,
    /// The date for a template that prints one [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", requires = "chat", help_heading = "Chats")]
    chat_date: Option<String>,
    /// A variable for the template, such as enable_thinking=false; may be repeated
    #[arg(long, value_name = "KEY=JSON", value_parser = variable, requires = "chat", help_heading = "Chats")]
    chat_var: Vec<(String, String)>,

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

    /// The token after each document, as an id or a text [default: the tokenizer's]; with ids, only recorded
    #[arg(long, value_name = "TOKEN", value_parser = token, help_heading = "Documents")]
    eos_id: Option<Token>,
    /// Add no end token
    #[arg(long, conflicts_with_all = ["eos_id", "eos_count"], help_heading = "Documents")]
    no_eos: bool,
    /// End tokens after each document; 0 is --no-eos [default: 1]
    #[arg(long, value_name = "N", help_heading = "Documents")]
    eos_count: Option<u32>,
    /// A token before each document: an id, a text, auto (the tokenizer's) or none; with ids, only recorded
    #[arg(long, value_name = "TOKEN", value_parser = token, help_heading = "Documents")]
    bos_id: Option<Token>,
    /// What special tokens that are spelt out in the text become: ids (the default), or text
    #[arg(long, value_name = "AS", value_parser = parsed::<SpecialTokens>, help_heading = "Documents")]
    special_tokens: Option<SpecialTokens>,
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
        ("chat_vars", _) => "--chat-var".to_owned(),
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

/// A token's id, or else its text.
type Token = (Option<u32>, Option<String>);

fn token(text: &str) -> Result<Token, String> {
    match text.parse::<i128>() {
        Ok(number) => {
            Ok((Some(number.try_into().map_err(|_| format!("an id is from 0 to {}", u32::MAX))?), None))
        }
        Err(_) => Ok((None, Some(text.to_owned()))),
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (key, json) = text.split_once('=').ok_or("give KEY=JSON, such as enable_thinking=false")?;
    Ok((key.to_owned(), json.to_owned()))
}

impl Args {
    fn chat_options(&self) -> ChatOptions {
        let mut chat = ChatOptions::default();
        chat.train_on = self.train_on.unwrap_or_default();
        chat.template.clone_from(&self.chat_template);
        chat.date.clone_from(&self.chat_date);
        chat.variables = self.chat_var.iter().cloned().collect();
        chat
    }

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
        options.keep.clone_from(&self.keep);
        options.chat = self.chat.then(|| self.chat_options());
        options.source.dtype = self.dtype;
        options.source.format = self.format;
        options.source.mask.clone_from(&self.mask);
        options.source.range = self.range.clone().unwrap_or_default();
        options.source.exclude.clone_from(&self.exclude);
        (options.eos_id, options.eos_token) = self.eos_id.clone().unwrap_or_default();
        options.eos_count = if self.no_eos { Some(0) } else { self.eos_count };
        (options.bos_id, options.bos_token) = self.bos_id.clone().unwrap_or_default();
        options.special_tokens = self.special_tokens;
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
        if self.json {
            return output::json_with_texts(&summary::as_json(&summary));
        }
        Ok(say!("{}", summary::as_text(&summary, self, options.tokenizer.as_ref()))?)
    }
}
