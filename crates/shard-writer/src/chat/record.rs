//! Reads a chat from a record, in any of the shapes that datasets have.

use minijinja::Value;
use minijinja::value::ValueKind;
use shard_reader::internal::json_lines;

use super::values::{self, get, items, pairs, with};
use crate::error::list;

/// The keys of a record that can be part of its chat.
pub const RECORD_KEYS: [&str; 11] = [
    "messages",
    "conversations",
    "instruction",
    "input",
    "output",
    "history",
    "prompt",
    "completion",
    "system",
    "tools",
    "documents",
];

/// Roles that some templates have beside the usual four, for a system message or a tool's result.
const OTHER_ROLES: [&str; 6] =
    ["developer", "environment", "function", "ipython", "tool_response", "tool_results"];

/// Whether a record that `has` some keys is in the shape of a chat.
pub(crate) fn has_chat_keys(has: impl Fn(&str) -> bool) -> bool {
    has("messages")
        || has("conversations")
        || has("instruction") && has("output")
        || has("prompt") && has("completion")
}

/// A chat as a template takes it.
#[derive(Clone)]
pub(super) struct Conversation {
    /// Each is a map with a `role`.
    pub messages: Vec<Value>,
    /// A list, or none.
    pub tools: Value,
    pub documents: Value,
    /// The messages before this one are a prompt, and are not trained on whoever speaks.
    pub first_trained: usize,
    /// The size of its record, which bounds the work of rendering it.
    pub bytes: usize,
}

impl Conversation {
    /// `column` names the list of messages, if that is not under one of the usual keys.
    pub fn parse(line: &[u8], column: Option<&str>) -> Result<Self, String> {
        let line =
            simdutf8::basic::from_utf8(line).map_err(|_| "invalid UTF-8, perhaps from another encoding")?;
        let is_wanted =
            |key: &str| RECORD_KEYS.contains(&key) || column.is_some_and(|name| name.starts_with(key));
        let record = json_lines::parse(line.as_bytes(), |json| {
            let json = String::from_utf8_lossy(json);
            let value = |(key, json): (String, _)| {
                let value = if is_wanted(&key) { values::convert(json, 0)? } else { Value::from(()) };
                Ok((key, value))
            };
            values::members(&json)?
                .into_iter()
                .map(value)
                .collect::<Result<Vec<_>, _>>()
                .map(Value::from_pairs)
        })?;

        let (mut messages, mut first_trained) = messages_of(&record, column)?;
        let system = get(&record, "system").filter(|text| text.as_str().is_some_and(|text| !text.is_empty()));
        if let Some(system) =
            system.filter(|_| messages.first().is_none_or(|first| !has_role(first, "system")))
        {
            messages.insert(0, message("system", system));
            first_trained += 1;
        }
        let optional_list =
            |key| Ok::<_, String>(get(&record, key).map(|value| as_list(key, value)).transpose()?.into());
        Ok(Self {
            messages,
            tools: optional_list("tools")?,
            documents: optional_list("documents")?,
            first_trained,
            bytes: line.len(),
        })
    }

    /// Whether some message has a role that no known template uses, such as a misspelling of `assistant`.
    pub fn has_unknown_role(&self) -> bool {
        let is_known = |role: &str| usual_role(role).is_some() || OTHER_ROLES.contains(&role);
        !self
            .messages
            .iter()
            .all(|message| get(message, "role").is_some_and(|role| role.as_str().is_some_and(is_known)))
    }
}

pub(super) fn message(role: &str, content: impl Into<Value>) -> Value {
    Value::from_pairs([("role", Value::from(role)), ("content", content.into())])
}

pub(super) fn has_role(message: &Value, role: &str) -> bool {
    get(message, "role").is_some_and(|own| own.as_str() == Some(role))
}

/// The texts in a message's content: the content itself, or each of its parts.
pub(super) fn texts_of(message: &Value) -> Vec<Value> {
    let content = get(message, "content").unwrap_or_default();
    if content.as_str().is_some() {
        vec![content]
    } else {
        items(&content).filter_map(|part| get(&part, "text")).collect()
    }
}

/// The messages, and how many of them are a prompt.
fn messages_of(record: &Value, column: Option<&str>) -> Result<(Vec<Value>, usize), String> {
    let field = |key: &str| {
        get(record, key).or_else(|| key.split('.').try_fold(record.clone(), |map, key| get(&map, key)))
    };
    let listed = |key: &str, value| {
        items(&as_list(key, value)?).map(|message| normalized(&message)).collect::<Result<Vec<_>, _>>()
    };
    let text = |key| match field(key) {
        Some(value) if value.as_str().is_none() => Err(format!("its {key:?} is not text")),
        value => Ok(value.map(|text| text.to_string()).unwrap_or_default()),
    };
    let keys = column.map_or(vec!["messages", "conversations"], |column| vec![column]);
    if let Some((key, value)) = keys.into_iter().find_map(|key| Some((key, field(key)?))) {
        return Ok((listed(key, value)?, 0));
    }
    match (column, field("prompt").zip(field("completion"))) {
        (None, _) if field("instruction").is_some() && field("output").is_some() => {
            let parts = [text("instruction")?, text("input")?];
            let question = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
            let earlier = items(&field("history").unwrap_or_default()).flat_map(|pair| items(&pair));
            let texts = earlier.chain([question.into(), text("output")?.into()]);
            Ok((
                texts
                    .zip(["user", "assistant"].into_iter().cycle())
                    .map(|(text, role)| message(role, text))
                    .collect(),
                0,
            ))
        }
        (None, Some((prompt, completion))) => {
            let side = |key, role, value: Value| {
                if value.as_str().is_some() { Ok(vec![message(role, value)]) } else { listed(key, value) }
            };
            let (prompt, completion) =
                (side("prompt", "user", prompt)?, side("completion", "assistant", completion)?);
            let first_trained = prompt.len();
            Ok(([prompt, completion].concat(), first_trained))
        }
        _ => {
            let usual = "messages, conversations, instruction and output, or prompt and completion";
            let keys = list(pairs(record).map(|(key, _)| format!("{:?}", key.to_string())));
            Err(format!("it has no {} that is not null; its keys are {keys}", column.unwrap_or(usual)))
        }
    }
}

/// Tables often hold a list as JSON text, since its items differ in their keys.
fn as_list(key: &str, value: Value) -> Result<Value, String> {
    let value = match value.as_str() {
        Some("") => Value::from(()),
        Some(json) => values::parse(json).unwrap_or_default(),
        None => value,
    };
    if value.is_none() || value.kind() == ValueKind::Seq {
        Ok(value)
    } else {
        Err(format!("its {key:?} is not a list"))
    }
}

/// A message in the form of `transformers`, without null keys.
fn normalized(given: &Value) -> Result<Value, String> {
    let is_share_gpt = get(given, "role").is_none();
    let renamed = |(key, value): (Value, Value)| match (key.as_str(), value.as_str()) {
        (Some("from"), Some(speaker)) if is_share_gpt => ("role".into(), role_of(speaker).into()),
        // Some templates have a role `observation` of their own, so a tool's role keeps its name.
        (Some("role"), Some(role)) if role_of(role) == "tool" => {
            (key, role.trim().to_ascii_lowercase().into())
        }
        (Some("role"), Some(role)) => (key, role_of(role).into()),
        (Some("value"), _) if is_share_gpt => ("content".into(), value),
        _ => (key, value),
    };
    let mut message = Value::from_pairs(pairs(given).filter(|(_, value)| !value.is_none()).map(renamed));
    if get(&message, "role").is_none_or(|role| role.as_str().is_none()) {
        return Err("a message is not an object with a role and content, or with from and value".into());
    }
    let content = get(&message, "content").unwrap_or_default();
    if is_share_gpt && has_role(&message, "function_call") {
        return as_tool_calls(&content);
    }
    let is_text_part = |part: Value| get(&part, "text").is_some_and(|text| text.as_str().is_some());
    let is_text = content.is_undefined()
        || content.as_str().is_some()
        || content.kind() == ValueKind::Seq && items(&content).all(is_text_part);
    // A tool's result may be any JSON.
    if !is_text && !has_role(&message, "tool") {
        return Err("the content of a message is neither text nor a list of text parts".into());
    }
    if let Some(reasoning) =
        ["reasoning_content", "thinking", "reasoning"].into_iter().find_map(|key| get(&message, key))
    {
        message = with(&with(&message, "reasoning_content", reasoning.clone()), "thinking", reasoning);
    }
    Ok(message)
}

/// The role that templates know a speaker by. A turn under another spelling would not be trained on.
fn role_of(speaker: &str) -> &str {
    usual_role(speaker).unwrap_or(speaker)
}

/// Which of the four usual roles `speaker` is a name for.
fn usual_role(speaker: &str) -> Option<&'static str> {
    match &*speaker.trim().to_ascii_lowercase() {
        "system" => Some("system"),
        "human" | "user" => Some("user"),
        "gpt" | "chatgpt" | "bing" | "bard" | "model" | "assistant" => Some("assistant"),
        "observation" | "function_response" | "tool" => Some("tool"),
        _ => None,
    }
}

/// ShareGPT's `function_call` has the JSON text of one call, or of a list of them.
fn as_tool_calls(content: &Value) -> Result<Value, String> {
    let parsed = content.as_str().and_then(|json| values::parse(json).ok()).unwrap_or_default();
    let functions: Vec<_> =
        if parsed.kind() == ValueKind::Seq { items(&parsed).collect() } else { vec![parsed] };
    if functions.iter().any(|function| get(function, "name").is_none()) {
        return Err("a function_call is not the JSON of a name and arguments".into());
    }
    let calls = functions
        .into_iter()
        .map(|function| Value::from_pairs([("type", "function".into()), ("function", function)]));
    Ok(with(&message("assistant", ""), "tool_calls", calls.collect()))
}
