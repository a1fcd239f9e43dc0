//! Renders a chat with the model's template, and finds the parts of that text which the model must generate.
//!
//! `record` reads a [`Conversation`] from any of the shapes that datasets have, and `template` renders it. A template
//! with generation tags marks those parts itself. For any other, `end_tokens` learns from sample chats how a turn ends,
//! `fences` finds where the inputs lie in the text, and `turns` finds each turn between them. `docs/chats.md` has the rule.

mod end_tokens;
mod fences;
mod python_json;
mod record;
mod rewrite;
mod special_tokens;
mod template;
mod turns;
mod values;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use chrono::{Local, NaiveDate};
use minijinja::Value;
use shard_reader::internal::without_bom;
use shard_reader::manifest::{ChatEntry, Hash};
use xxhash_rust::xxh3::xxh3_64;

use self::record::Conversation;
pub use self::record::RECORD_KEYS;
pub(crate) use self::record::has_chat_keys;
use self::special_tokens::SpecialTokenFinder;
use self::template::{MAX_TEMPLATE_BYTES, Template};
use self::turns::TurnFinder;
use crate::counts::Findings;
use crate::error::{Error, Result};
use crate::options::{BuildOptions, SpecialTokens, TrainOn};
use crate::paths::expand_home;
use crate::tokenizer::{ChatTemplates, Tokenizer};

/// The chat settings of a build, ready for any number of threads.
pub(crate) struct Chat {
    /// What the dataset records of them.
    pub entry: ChatEntry,
    default: TurnFinder,
    tool_use: Option<TurnFinder>,
    special_tokens: SpecialTokenFinder,
    train_on: TrainOn,
    column: Option<String>,
}

/// One chat as text.
pub(crate) struct Rendered {
    pub text: String,
    /// The bytes to train on, in rising order.
    pub trained: Vec<Range<usize>>,
    pub findings: Findings,
}

impl Chat {
    /// `None` if the build is not of chats. `earlier_date` gives the date to use in place of today's.
    pub fn new(
        options: &BuildOptions,
        tokenizer: &Tokenizer,
        earlier_date: &dyn Fn() -> Option<String>,
    ) -> Result<Option<Self>> {
        let Some(chat) = &options.chat else { return Ok(None) };
        let ChatTemplates { default, tool_use } = match &chat.template {
            Some(path) => ChatTemplates { default: read_template(&expand_home(path))?, tool_use: None },
            None => tokenizer.chat_templates()?.ok_or_else(|| {
                let problem = format!(
                    "is needed, since the tokenizer {} has no template; give a .jinja file, or the \
                     tokenizer of a chat model",
                    tokenizer.name()
                );
                Error::option("chat_template", problem)
            })?,
        };
        // Jinja does the same.
        let [default, tool_use] = [Some(default), tool_use].map(|source| Some(source?.replace("\r\n", "\n")));
        let sources = [default.as_deref(), tool_use.as_deref()].map(Option::unwrap_or_default);

        let date = chat.date.clone().or_else(earlier_date).map_or(Ok(Local::now().date_naive()), |date| {
            let problem = |_| format!("{date:?} is not a date; write it as YYYY-MM-DD");
            date.parse::<NaiveDate>().map_err(|cause| Error::option("chat_date", problem(cause)))
        })?;
        let given = variables(&chat.variables)?;
        let entry = ChatEntry {
            template: Hash(xxh3_64(sources.join("\0").as_bytes())),
            date: sources.iter().any(|source| source.contains("strftime_now")).then(|| date.to_string()),
            variables: given.iter().map(|(key, value)| (key.clone(), python_json::compact(value))).collect(),
        };
        let tokens = tokenizer.token_variables().into_iter().map(|(key, text)| (key, Value::from(text)));
        let variables: BTreeMap<_, _> = tokens.chain(given).collect();
        let finder = |source| TurnFinder::new(Template::new(source, &variables, date)?, tokenizer);
        Ok(Some(Self {
            entry,
            default: finder(sources[0])?,
            tool_use: tool_use.as_deref().map(finder).transpose()?,
            special_tokens: SpecialTokenFinder::new(
                tokenizer,
                options.special_tokens == Some(SpecialTokens::Text),
            )?,
            train_on: chat.train_on,
            column: options.column.clone(),
        }))
    }

    /// Whether the template prints no token after the last answer, as GLM's does.
    pub fn leaves_last_turn_open(&self) -> bool {
        self.default.leaves_last_turn_open()
    }

    /// Renders the record on a line of JSON. The error says what is wrong with the record.
    pub fn render(&self, line: &[u8]) -> Result<Rendered, String> {
        let mut conversation = Conversation::parse(line, self.column.as_deref())?;
        let special_tokens = self.special_tokens.check(&mut conversation)?;
        let finder =
            self.tool_use.as_ref().filter(|_| !conversation.tools.is_none()).unwrap_or(&self.default);
        let mut rendered = finder.render(&conversation, self.train_on == TrainOn::Last)?;
        rendered.findings.special_tokens = special_tokens;
        rendered.findings.has_unknown_role = conversation.has_unknown_role();
        Ok(rendered)
    }
}

fn read_template(path: &Path) -> Result<String> {
    let mut source = String::new();
    let read = File::open(path)
        .and_then(|file| without_bom(file).take(MAX_TEMPLATE_BYTES as u64 + 4).read_to_string(&mut source));
    let problem =
        |cause| format!("cannot read {} ({cause}); give a text file with a Jinja template", path.display());
    read.map(|_| source).map_err(|cause| Error::option("chat_template", problem(cause)))
}

fn variables(given: &BTreeMap<String, String>) -> Result<BTreeMap<String, Value>> {
    let variable = |(key, json): (&String, &String)| {
        let is_name = key.starts_with(|c: char| !c.is_ascii_digit())
            && key.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !is_name || template::OWN_VARIABLES.contains(&&**key) {
            return Err(format!("{key:?} is not a variable that can be set; name another"));
        }
        let problem = |_| {
            format!("the value of {key} is not JSON; write true, false, a number, or text in double quotes")
        };
        Ok((key.clone(), values::parse(json).map_err(problem)?))
    };
    given
        .iter()
        .map(variable)
        .collect::<Result<_, _>>()
        .map_err(|problem| Error::option("chat_vars", problem))
}
