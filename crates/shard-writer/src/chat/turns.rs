//! Finds what the model must generate in each of the assistant's turns.
//!
//! ```text
//! <|user|>Hi<|end|><|assistant|>Hello<|end|><|user|>Bye<|end|>
//!           ----------------------------------------              the turn lies between two inputs
//!           --------------------                                  the end of the generation prompt is passed over
//!                               ------------                      trained, through the last end token
//! ```

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use minijinja::Value;

use super::Rendered;
use super::end_tokens::EndTokens;
use super::fences::{self, Mark, Markers};
use super::record::{Conversation, has_role, texts_of};
use super::template::Template;
use super::values::{get, items};
use crate::counts::Findings;
use crate::error::{Result, list};
use crate::tokenizer::Tokenizer;

/// A template, and what was learnt about it.
pub(super) struct TurnFinder {
    template: Template,
    end_tokens: EndTokens,
}

/// Assistant messages in a row.
struct Turn {
    messages: Range<usize>,
    /// The inputs since the turn before.
    inputs: Range<usize>,
    /// The last message of a user before it.
    user: usize,
    /// The text from the end of those inputs to the start of the next.
    between: Range<usize>,
    is_followed: bool,
}

impl TurnFinder {
    pub fn new(template: Template, tokenizer: &Tokenizer) -> Result<Self> {
        Ok(Self { end_tokens: EndTokens::learn(&template, tokenizer)?, template })
    }

    pub fn leaves_last_turn_open(&self) -> bool {
        self.end_tokens.leaves_last_turn_open
    }

    pub fn render(&self, conversation: &Conversation, only_last: bool) -> Result<Rendered, String> {
        const NOTHING: &str = "it has no answer of the assistant to train on";
        let Conversation { messages, first_trained, .. } = conversation;
        if !messages.iter().any(|message| has_role(message, "assistant")) {
            let roles = messages.iter().filter_map(|message| get(message, "role"));
            let roles: BTreeSet<_> = roles.map(|role| format!("{:?}", role.to_string())).collect();
            return Err(format!("{NOTHING}, only the roles [{}]", list(roles)));
        }
        let text = self.template.render(conversation, messages, false)?;
        let (markers, is_input) = (Markers::for_text(&text), fences::inputs(conversation));
        let fence = |(number, message): (usize, &Value)| {
            if is_input[number] { markers.fence(message, number) } else { message.clone() }
        };
        let fenced: Vec<_> = messages.iter().enumerate().map(fence).collect();
        let marked = self.template.render(conversation, &fenced, false).unwrap_or_default();
        let marks = markers.locate(&marked, &text).ok_or(
            "the template treats some input by what it says, so the turns cannot be told apart; a tool's result needs \
             the role \"tool\"",
        )?;
        let turns = turns(messages, &is_input, &marks, text.len())?;

        let first = turns.iter().position(|turn| turn.messages.end > *first_trained).unwrap_or(turns.len());
        let first = if only_last { first.max(turns.len().saturating_sub(1)) } else { first };
        let mut trained = Vec::new();
        for (number, turn) in turns.iter().enumerate() {
            let is_by_rule = !self.template.has_tags;
            let span = if is_by_rule {
                self.span(conversation, &fenced, &markers, turn, &text)?
            } else {
                turn.between.clone()
            };
            self.check_printed(messages, turn, &text, &span)?;
            trained.extend((is_by_rule && number >= first).then_some(span));
        }
        if self.template.has_tags {
            let is_limited = only_last || *first_trained > 0;
            let from =
                if is_limited { turns.get(first).map_or(text.len(), |turn| turn.between.start) } else { 0 };
            trained = self.template.tagged_spans(conversation, &text)?;
            trained.iter_mut().for_each(|span| span.start = span.start.max(from));
        }
        trained.retain(|span| !span.is_empty());
        trained.sort_by_key(|span| span.start);
        if trained.is_empty() {
            return Err(NOTHING.into());
        }
        let findings =
            Findings { has_printed_parts: markers.has_printed_part(&marked), ..Findings::default() };
        Ok(Rendered { text, trained, findings })
    }

    /// The part of `text` that the model generates in `turn`.
    fn span(
        &self,
        conversation: &Conversation,
        fenced: &[Value],
        markers: &Markers,
        turn: &Turn,
        text: &str,
    ) -> Result<Range<usize>, String> {
        let between = &text[turn.between.clone()];
        // With all the earlier messages, a long chat would take quadratic time. Few templates need them.
        let prompt = self.template.render(conversation, &context_of(turn, fenced), true);
        let prompt =
            prompt.or_else(|_| self.template.render(conversation, &fenced[..turn.messages.start], true))?;
        let start = repeated(markers.tail(&prompt).unwrap_or_default(), between);

        let ends = self
            .end_tokens
            .texts
            .iter()
            .filter_map(|token| Some(start + between[start..].rfind(&**token)? + token.len()));
        let end =
            if self.leaves_last_turn_open() && !turn.is_followed { Some(between.len()) } else { ends.max() };
        let end = end
            .ok_or_else(|| format!("the template prints no end token after message {}", turn.messages.end))?;
        Ok(turn.between.start + start..turn.between.start + end)
    }

    /// Refuses a turn of which the template has left something out. `span` is its text, or more.
    fn check_printed(
        &self,
        messages: &[Value],
        turn: &Turn,
        text: &str,
        span: &Range<usize>,
    ) -> Result<(), String> {
        let mut calls_by_name = HashMap::new();
        for (number, message) in (turn.messages.start + 1..).zip(&messages[turn.messages.clone()]) {
            let calls: Vec<_> = items(&get(message, "tool_calls").unwrap_or_default()).collect();
            for call in &calls {
                let name = get(&get(call, "function").unwrap_or(call.clone()), "name")
                    .unwrap_or_default()
                    .to_string();
                let count = calls_by_name.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
                if self.end_tokens.drops_calls
                    || text[span.clone()].matches(&name).take(*count).count() < *count
                {
                    return Err(format!("the template leaves out a tool call of message {number}"));
                }
            }
            // Templates drop the text beside a call on purpose, and reasoning that the text has between tags.
            let answer = texts_of(message).pop().filter(|_| calls.is_empty()).unwrap_or_default();
            let answer = answer.as_str().filter(|answer| !answer.contains(['<', '['])).unwrap_or_default();
            let last_word = answer.rsplit(|c: char| !c.is_ascii_alphanumeric()).find(|word| !word.is_empty());
            if last_word.is_some_and(|word| !text[turn.between.clone()].contains(word)) {
                return Err(dropped(number, message));
            }
        }
        Ok(())
    }
}

fn dropped(number: usize, message: &Value) -> String {
    let role = get(message, "role").unwrap_or_default();
    let form = match get(message, "content") {
        None => return format!("message {number}, of the role {role}, has no content"),
        Some(content) if content.as_str().is_some() => "a list of parts",
        Some(_) => "text",
    };
    format!(
        "the template leaves out message {number}, of the role {role}; it may not know that role, or want the content as {form}"
    )
}

/// The turns that follow a user's message. It fails if some input has no mark.
fn turns(
    messages: &[Value],
    is_input: &[bool],
    marks: &[Mark],
    text_len: usize,
) -> Result<Vec<Turn>, String> {
    let mut last_marks = vec![None; messages.len()];
    for (index, mark) in marks.iter().enumerate() {
        *last_marks.get_mut(mark.number).ok_or("the template changes the text of a message")? = Some(index);
    }
    if let Some(missing) =
        (0..messages.len()).find(|&number| is_input[number] && last_marks[number].is_none())
    {
        return Err(dropped(missing + 1, &messages[missing]));
    }
    let (mut turns, mut inputs, mut user, mut start) = (Vec::new(), 0..0, None, 0);
    for run in is_input.chunk_by(|a, b| a == b) {
        let numbers = start..start + run.len();
        start = numbers.end;
        if run[0] {
            user = numbers.clone().rfind(|&number| has_role(&messages[number], "user")).or(user);
            inputs = numbers;
        } else if let Some(user) =
            user.filter(|_| messages[numbers.clone()].iter().any(|message| has_role(message, "assistant")))
        {
            // A template may move a system message far from its place, so that counts only if it lies here.
            let in_place = inputs.clone().filter(|&number| !has_role(&messages[number], "system"));
            let last = in_place
                .filter_map(|number| last_marks[number])
                .max()
                .or(last_marks[inputs.end - 1])
                .unwrap_or(0);
            let next = (last..marks.len())
                .find(|&index| !inputs.contains(&marks[index].number))
                .unwrap_or(marks.len());
            let between = marks[next - 1].offset..marks.get(next).map_or(text_len, |mark| mark.offset);
            turns.push(Turn {
                messages: numbers,
                inputs: inputs.clone(),
                user,
                between,
                is_followed: next < marks.len(),
            });
        }
    }
    Ok(turns)
}

/// The messages that the generation prompt before `turn` can depend on: the opening system message, the last user's
/// message, the new inputs, and the call that they answer.
fn context_of(turn: &Turn, messages: &[Value]) -> Vec<Value> {
    let mut numbers: BTreeSet<_> = turn.inputs.clone().chain([turn.user]).collect();
    numbers.extend(has_role(&messages[0], "system").then_some(0));
    if let Some(before) =
        turn.inputs.start.checked_sub(1).filter(|_| !has_role(&messages[turn.inputs.start], "user"))
    {
        numbers.extend(
            (0..before).rfind(|&number| has_role(&messages[number], "user")).filter(|_| turn.user > before),
        );
        numbers.insert(before);
    }
    numbers.into_iter().map(|number| messages[number].clone()).collect()
}

/// How many bytes at the start of `prompt` are also at the start of `text`, in whole `<tags>`, words or other characters.
fn repeated(prompt: &str, text: &str) -> usize {
    let mut len = 0;
    while let Some(first) = prompt[len..].chars().next() {
        let rest = &prompt[len..];
        let unit = match first {
            '<' => rest[1..]
                .find(['<', '>', '\n'])
                .filter(|&at| rest[1 + at..].starts_with('>'))
                .map_or(1, |at| at + 2),
            _ => rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()).max(first.len_utf8()),
        };
        if !text[len..].starts_with(&rest[..unit]) {
            break;
        }
        len += unit;
    }
    len
}
