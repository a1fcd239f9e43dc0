//! Runs a Jinja template as `transformers` does. A template is foreign code, so its steps, depth and output are bounded.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use chrono::{NaiveDate, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Tuple, ValueKind};
use minijinja::{Environment, ErrorKind, State, Value, escape_formatter};

use super::fences::Markers;
use super::record::Conversation;
use super::rewrite::{COPY_FILTER, rewritten};
use super::{python_json, values};
use crate::error::{Error, Result};

pub(super) const MAX_TEMPLATE_BYTES: usize = 256 << 10;
/// The variables that each record sets.
pub(super) const OWN_VARIABLES: [&str; 4] = ["messages", "tools", "documents", "add_generation_prompt"];

/// How deep loops and macros may lie in each other.
const MAX_DEPTH: usize = 200;
/// A step is an instruction, or about 64 bytes of data. Every chat may take this many, and a large one more.
const BASE_STEPS: usize = 1 << 20;
const MAX_STEPS: usize = 200 << 20;
const BASE_OUTPUT_BYTES: usize = 1 << 20;

/// The template with its generation tags doing nothing, and with them printing markers.
const PLAIN: &str = "plain";
const MARKED: &str = "marked";
/// The variable that holds the two markers.
const MARKERS: &str = "__markers";
const MARK_FILTER: &str = "__mark";

pub(super) struct Template {
    environment: Environment<'static>,
    /// Whether it has `{% generation %}` tags.
    pub has_tags: bool,
}

impl Template {
    pub fn new(source: &str, variables: &BTreeMap<String, Value>, date: NaiveDate) -> Result<Self> {
        let refuse = |problem: String| Error::option("chat_template", problem);
        if source.len() > MAX_TEMPLATE_BYTES {
            return Err(refuse(format!(
                "it is past the limit of {} KiB; is it a template?",
                MAX_TEMPLATE_BYTES >> 10
            )));
        }
        let mut environment = environment(date);
        variables.iter().for_each(|(key, value)| environment.add_global(key.clone(), value.clone()));
        let [plain, marked] = ["string", MARK_FILTER].map(|filter| rewritten(source, filter));
        let has_tags = plain != marked;
        let marked = has_tags.then_some((MARKED, marked));
        for (name, source) in [(PLAIN, plain)].into_iter().chain(marked) {
            let added = environment.add_template_owned(name, source);
            added.map_err(|error| {
                refuse(format!("it is not valid Jinja: {}; correct it", describe(&error)))
            })?;
        }
        Ok(Self { environment, has_tags })
    }

    /// The text of `messages`, with the tools and documents of `conversation`.
    pub fn render(
        &self,
        conversation: &Conversation,
        messages: &[Value],
        adds_prompt: bool,
    ) -> Result<String, String> {
        self.run(PLAIN, conversation, messages, adds_prompt, Value::UNDEFINED)
    }

    /// The parts of a conversation's `text` that generation tags enclose.
    pub fn tagged_spans(&self, conversation: &Conversation, text: &str) -> Result<Vec<Range<usize>>, String> {
        let markers = Markers::for_text(text);
        let pair = Value::from([markers.marker(0), markers.marker(1)]);
        let marked = self.run(MARKED, conversation, &conversation.messages, false, pair)?;
        let marks = markers
            .locate(&marked, text)
            .ok_or("the template changes the text that its generation tags enclose")?;
        let (mut spans, mut open) = (Vec::new(), Vec::new());
        for mark in marks {
            match mark.number {
                0 => open.push(mark.offset),
                _ => spans.extend(open.pop().filter(|_| open.is_empty()).map(|start| start..mark.offset)),
            }
        }
        Ok(spans)
    }

    fn run(
        &self,
        name: &str,
        conversation: &Conversation,
        messages: &[Value],
        adds_prompt: bool,
        markers: Value,
    ) -> Result<String, String> {
        let values =
            [messages.into(), conversation.tools.clone(), conversation.documents.clone(), adds_prompt.into()];
        let context = Value::from_pairs(OWN_VARIABLES.into_iter().zip(values).chain([(MARKERS, markers)]));
        // Some templates look through all the earlier messages for each one.
        let steps = BASE_STEPS + 16 * conversation.bytes + 1024 * messages.len() + 32 * messages.len().pow(2);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(steps.min(MAX_STEPS) as u64));
        let text = environment.get_template(name).and_then(|template| template.render(context));
        let text = text.map_err(|error| format!("the template fails on it: {}", describe(&error)))?;
        let limit = BASE_OUTPUT_BYTES + 32 * conversation.bytes;
        if text.len() > limit {
            Err(format!("the template prints over {limit} bytes for it"))
        } else {
            Ok(text)
        }
    }
}

fn environment(date: NaiveDate) -> Environment<'static> {
    let fail = |problem: String| minijinja::Error::new(ErrorKind::InvalidOperation, problem);
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment.set_recursion_limit(MAX_DEPTH);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", python_json::tojson);
    environment
        .add_function("raise_exception", move |message: Value| Err::<Value, _>(fail(message.to_string())));
    environment.add_function("strftime_now", move |format: &str| {
        let mut text = String::new();
        let written = write!(text, "{}", date.and_time(NaiveTime::MIN).format(format));
        written.map(|()| text).map_err(|_| fail(format!("{format:?} is not a format for a date")))
    });
    environment.add_filter(MARK_FILTER, |state: &State, text: &str| {
        let markers = state.lookup(MARKERS).unwrap_or_default();
        Ok(format!("{}{text}{}", markers.get_item_by_index(0)?, markers.get_item_by_index(1)?))
    });

    environment.add_filter(COPY_FILTER, |state: &State, value: &Value| plain_copy(state, value, 0));

    // Here minijinja differs from Python.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        value.is_undefined() || matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map)
    });
    let as_python = |value: &Value| {
        let float = f64::try_from(value.clone()).ok().filter(|_| value.is_number() && !value.is_integer());
        float.map(|float| Value::from(python_json::float(float)))
    };
    environment.set_formatter(move |out, state, value| {
        escape_formatter(out, state, as_python(value).as_ref().unwrap_or(value))
    });
    environment.add_filter("string", move |state: &State, value: &Value| {
        minijinja::filters::string(state, as_python(value).as_ref().unwrap_or(value))
    });
    environment
}

fn describe(error: &minijinja::Error) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too many steps".to_owned(),
        (ErrorKind::InvalidOperation | ErrorKind::SyntaxError, Some(detail)) => format!("{detail:.500}"),
        (kind, Some(detail)) => format!("{kind}: {detail:.500}"),
        (kind, None) => kind.to_string(),
    };
    error.line().map_or(cause.clone(), |line| format!("{cause} (line {line} of the template)"))
}

/// A copy of `value` that is made of plain lists and maps, which a template may keep from one turn of a loop to the next.
fn plain_copy(state: &State, value: &Value, depth: usize) -> Result<Value, minijinja::Error> {
    if depth > values::MAX_DEPTH {
        return Err(minijinja::Error::new(ErrorKind::InvalidOperation, "it nests values too deeply"));
    }
    state.consume_fuel(1)?;
    let copy = |inner: Value| plain_copy(state, &inner, depth + 1);
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(copy).collect::<Result<Vec<_>, _>>()?;
            Ok(if value.is_tuple() { Tuple::from(items).into() } else { items.into() })
        }
        ValueKind::Map => {
            let pairs = values::pairs(value).map(|(key, value)| Ok((copy(key)?, copy(value)?)));
            pairs.collect::<Result<Vec<_>, _>>().map(Value::from_pairs)
        }
        _ => Ok(value.clone()),
    }
}
