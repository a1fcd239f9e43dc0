//! Learns from sample chats which tokens end an assistant's turn under one template.

use minijinja::Value;

use super::record::{Conversation, message};
use super::template::Template;
use super::values::{self, with};
use crate::error::{Error, Result};
use crate::tokenizer::Tokenizer;

/// The texts of the samples. No template prints any of them by itself.
const QUESTIONS: [&str; 2] = ["Question7301", "Question7302"];
const ANSWERS: [&str; 2] = ["Answer7303", "Answer7304"];
const ARGUMENT: &str = "Argument7305";
const RESULT: &str = "Result7306";
/// Mistral's templates want an id of nine characters.
const CALL_ID: &str = "call73070";
const TOOLS: &str = r#"[{"type": "function", "function": {"name": "look_up", "description": "Looks a word up.",
    "parameters": {"type": "object", "properties": {"word": {"type": "string", "description": "A word."}}, "required": ["word"]}}}]"#;

/// What a template was seen to do.
pub(super) struct EndTokens {
    pub texts: Vec<String>,
    /// Whether no token follows a final answer.
    pub leaves_last_turn_open: bool,
    /// Whether it renders a message with a tool call, but prints no call.
    pub drops_calls: bool,
}

struct Sampler<'a> {
    template: &'a Template,
    tokenizer: &'a Tokenizer,
    /// Whether content is given as a list of parts, which some templates need.
    in_parts: bool,
}

impl EndTokens {
    pub fn learn(template: &Template, tokenizer: &Tokenizer) -> Result<Self> {
        let refuse = |problem: String| Error::option("chat_template", problem);
        let [as_text, in_parts] = [false, true].map(|in_parts| Sampler { template, tokenizer, in_parts });
        let (sampler, chat) = match (as_text.two_turns(), in_parts.two_turns()) {
            (Ok(chat), _) => (as_text, chat),
            (_, Ok(chat)) => (in_parts, chat),
            (Err(problem), _) => {
                return Err(refuse(format!(
                    "it cannot render a plain chat of two turns: {problem}; give another"
                )));
            }
        };
        let between = after(&chat, ANSWERS[0]).split(QUESTIONS[1]).next().unwrap_or_default();
        let first = sampler.tokens(between)?.first().copied();
        // Some templates print a generation prompt whether or not it is asked for.
        let prompt =
            sampler.render(&[sampler.message("user", QUESTIONS[0])], false, true).unwrap_or_default();
        let in_prompt = sampler.tokens(after(&prompt, QUESTIONS[0]))?;
        let last = |text| -> Result<_> {
            let is_own = |token: &&str| {
                Some(*token) == first || !in_prompt.get(1..).unwrap_or_default().contains(token)
            };
            Ok(sampler.tokens(text)?.into_iter().rfind(is_own))
        };
        let after_answer = last(after(&chat, ANSWERS[1]))?;

        let calls = sampler.calls();
        let printed = calls.iter().find(|(call, _)| call.contains(ARGUMENT));
        let after_call = match printed {
            Some((call, _)) if after_answer.is_some() => last(after(call, ARGUMENT))?,
            Some((call, with_result)) => {
                let added = after(with_result, ARGUMENT).strip_prefix(after(call, ARGUMENT).trim_end());
                sampler.tokens(added.unwrap_or_default())?.first().copied()
            }
            None => None,
        };
        // Tags need no token to find a turn's end, but something must still tell the model to stop.
        let is_ended_by_text = template.has_tags && !after(&chat, ANSWERS[1]).trim().is_empty();
        if first.or(after_answer).is_none() && !is_ended_by_text {
            return Err(refuse(format!(
                "it ends a turn with no added token of the tokenizer {}, so the model could not learn to stop; check that \
                 the two belong together",
                tokenizer.name()
            )));
        }
        Ok(Self {
            texts: [first, after_answer, after_call].into_iter().flatten().map(String::from).collect(),
            leaves_last_turn_open: after_answer.is_none() && first.is_some(),
            drops_calls: !calls.is_empty() && printed.is_none(),
        })
    }
}

/// What follows the last `word` in `text`.
fn after<'a>(text: &'a str, word: &str) -> &'a str {
    text.rsplit_once(word).map_or("", |(_, rest)| rest)
}

impl<'a> Sampler<'a> {
    fn message(&self, role: &str, text: &str) -> Value {
        let part = Value::from_pairs([("type", "text"), ("text", text)]);
        message(role, if self.in_parts { Value::from(vec![part]) } else { text.into() })
    }

    fn render(&self, messages: &[Value], has_tools: bool, adds_prompt: bool) -> Result<String, String> {
        let tools = has_tools.then(|| values::parse(TOOLS).expect("the sample is valid JSON")).into();
        let conversation =
            Conversation { messages: Vec::new(), tools, documents: ().into(), first_trained: 0, bytes: 0 };
        self.template.render(&conversation, messages, adds_prompt)
    }

    /// The added tokens in `text` that are not white space.
    fn tokens(&self, text: &str) -> Result<Vec<&'a str>> {
        Ok(self
            .tokenizer
            .added_tokens_in(text)?
            .into_iter()
            .filter(|token| !token.trim().is_empty())
            .collect())
    }

    fn two_turns(&self) -> Result<String, String> {
        let turn = |(question, answer)| [self.message("user", question), self.message("assistant", answer)];
        let messages: Vec<_> = QUESTIONS.into_iter().zip(ANSWERS).flat_map(turn).collect();
        // A template that is only for tools may need some.
        let text = self
            .render(&messages, false, false)
            .or_else(|problem| self.render(&messages, true, false).or(Err(problem)))?;
        if text.contains(QUESTIONS[1]) && text.contains(ANSWERS[1]) {
            Ok(text)
        } else {
            Err("it prints no messages".into())
        }
    }

    /// The text of a chat that ends with a tool call, and of the same with the call's result, for each form of arguments
    /// that the template takes: an object, or its JSON text.
    fn calls(&self) -> Vec<(String, String)> {
        let object = serde_json::json!({ "word": ARGUMENT });
        let render = |arguments: serde_json::Value| {
            let calls = serde_json::json!([{"type": "function", "id": CALL_ID, "function": {"name": "look_up", "arguments": arguments}}]);
            let call =
                with(&self.message("assistant", ""), "tool_calls", values::parse(&calls.to_string()).ok()?);
            let result = with(
                &with(&message("tool", RESULT), "tool_call_id", CALL_ID.into()),
                "name",
                "look_up".into(),
            );
            let messages = [self.message("user", QUESTIONS[0]), call, result];
            Some((
                self.render(&messages[..2], true, false).ok()?,
                self.render(&messages, true, false).unwrap_or_default(),
            ))
        };
        [object.clone(), object.to_string().into()].into_iter().filter_map(render).collect()
    }
}
