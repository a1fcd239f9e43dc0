//! Finds where the inputs of a chat lie in its text: what the user, the tools and the system say.
//!
//! Searching the text for them would go wrong, since an answer may repeat its question. So the chat is rendered again
//! with a numbered marker on each side of each input. Without the markers, that must be the real text.

use minijinja::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::record::{Conversation, has_role, texts_of};
use super::values::{get, items, map_texts, with};

/// Markers that do not occur in one text. They have no character that JSON, Python or a change of case would alter.
pub(super) struct Markers {
    prefix: String,
}

/// Where a marker stood in the real text.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub number: usize,
    pub offset: usize,
}

impl Markers {
    /// A text cannot hold its own hash.
    pub fn for_text(text: &str) -> Self {
        Self { prefix: format!("@{}:", xxh3_64(text.as_bytes())) }
    }

    pub fn marker(&self, number: usize) -> String {
        format!("{}{number}@", self.prefix)
    }

    /// The markers in `marked`, in order. `None` if the rest of it is not `text`.
    pub fn locate(&self, marked: &str, text: &str) -> Option<Vec<Mark>> {
        let (mut pieces, mut marks) = (marked.split(&*self.prefix), Vec::new());
        let mut rest = text.strip_prefix(pieces.next()?)?;
        for piece in pieces {
            let (number, piece) = piece.split_once('@')?;
            marks.push(Mark { number: number.parse().ok()?, offset: text.len() - rest.len() });
            rest = rest.strip_prefix(piece)?;
        }
        rest.is_empty().then_some(marks)
    }

    /// What follows the last marker in `marked`.
    pub fn tail<'a>(&self, marked: &'a str) -> Option<&'a str> {
        Some(marked.rsplit_once(&*self.prefix)?.1.split_once('@')?.1)
    }

    /// Whether a template printed a fenced text part as a Python dict.
    pub fn has_printed_part(&self, marked: &str) -> bool {
        marked.contains(&format!("'text': '{}", self.prefix))
    }

    /// `message` with the marker `number` around each of its texts, inside any white space that a template may trim.
    pub fn fence(&self, message: &Value, number: usize) -> Value {
        let marker = self.marker(number);
        let fence = |text: &str| {
            let end = text.trim_end().len();
            let start = end - text[..end].trim_start().len();
            [&text[..start], &marker, &text[start..end], &marker, &text[end..]].concat()
        };
        let content = get(message, "content").unwrap_or_default();
        let fenced_part =
            |part: Value| Some(with(&part, "text", fence(get(&part, "text")?.as_str()?).into()));
        let parts =
            items(&content).map(fenced_part).collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty());
        with(message, "content", parts.map_or_else(|| map_texts(&content, false, &fence), Value::from))
    }
}

/// For each message, whether it is an input. All others are the assistant's, or are empty and the system's.
pub(super) fn inputs(Conversation { messages, first_trained, .. }: &Conversation) -> Vec<bool> {
    let is_blank = |message| {
        texts_of(message).iter().all(|text| text.as_str().is_none_or(|text| text.trim().is_empty()))
    };
    let is_input = |(index, message): (usize, _)| match has_role(message, "assistant") {
        // A prompt may end with the start of the answer.
        true => {
            index + 1 == *first_trained
                && messages.get(index + 1).is_some_and(|next| has_role(next, "assistant"))
                && !is_blank(message)
        }
        false => !(has_role(message, "system") && is_blank(message)),
    };
    messages.iter().enumerate().map(is_input).collect()
}
