//! The running totals of a build. The journal stores them under these field names.

use serde::{Deserialize, Serialize};

/// The totals behind a summary.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub tokens: u64,
    pub documents: u64,
    pub empty: u64,
    pub bad: u64,
    pub truncated_documents: u64,
    pub truncated_tokens: u64,
    /// `None` if the first release did some of the work, since it did not count them.
    pub targets: Option<Targets>,
    #[serde(default)]
    pub findings: Findings,
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            tokens: 0,
            documents: 0,
            empty: 0,
            bad: 0,
            truncated_documents: 0,
            truncated_tokens: 0,
            targets: Some(Targets::default()),
            findings: Findings::default(),
        }
    }
}

impl Counts {
    /// The totals of this work and of the work that follows it.
    pub fn plus(self, next: Self) -> Self {
        Self {
            tokens: self.tokens + next.tokens,
            documents: self.documents + next.documents,
            empty: self.empty + next.empty,
            bad: self.bad + next.bad,
            truncated_documents: self.truncated_documents + next.truncated_documents,
            truncated_tokens: self.truncated_tokens + next.truncated_tokens,
            targets: self.targets.zip(next.targets).map(|(targets, next)| targets.plus(next)),
            findings: self.findings.plus(next.findings),
        }
    }
}

/// What was seen in the input that may call for a notice or a warning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Findings {
    /// Special tokens that were spelt out in the text.
    pub special_tokens: u64,
    /// Added tokens in the text, for which the first release gave other ids.
    pub corrected_tokens: u64,
    /// Whether some text begins with the start token.
    pub has_start: bool,
    /// Whether some text does not.
    pub lacks_start: bool,
    /// Whether some text ends with the end token.
    pub has_end: bool,
    /// Whether a token is hidden by a mask that the first release, which began this build, did not apply.
    pub has_ignored_mask: bool,
    /// Whether a chat template printed a list of text parts as Python would, brackets and all.
    pub has_printed_parts: bool,
    /// Whether a message of a chat has a role that is not known, and so is not trained on.
    pub has_unknown_role: bool,
}

impl Findings {
    pub fn plus(self, other: Self) -> Self {
        Self {
            special_tokens: self.special_tokens + other.special_tokens,
            corrected_tokens: self.corrected_tokens + other.corrected_tokens,
            has_start: self.has_start | other.has_start,
            lacks_start: self.lacks_start | other.lacks_start,
            has_end: self.has_end | other.has_end,
            has_ignored_mask: self.has_ignored_mask | other.has_ignored_mask,
            has_printed_parts: self.has_printed_parts | other.has_printed_parts,
            has_unknown_role: self.has_unknown_role | other.has_unknown_role,
        }
    }
}

/// The targets in a run of stored tokens: those that are not padding, not masked, and not the first of a document.
///
/// The run is counted as if it began a document. It may begin inside one, as a part of a build can, and the last
/// three fields let [`plus`](Self::plus) correct for that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Targets {
    pub count: u64,
    pub documents_without: u64,
    /// Whether the first token is neither padding nor masked.
    first_may_count: bool,
    /// Whether the first document that ends has a target. `None` if none ends.
    in_first_document: Option<bool>,
    /// Whether the unfinished last document has a target. `None` if there is no such document.
    in_open_document: Option<bool>,
}

impl Targets {
    /// The end of a document.
    pub const END: Self = Self {
        count: 0,
        documents_without: 1,
        first_may_count: false,
        in_first_document: Some(false),
        in_open_document: None,
    };

    /// Some tokens of one document, of which `unmasked` are neither padding nor masked.
    pub fn of_piece(unmasked: u64, first_may_count: bool) -> Self {
        let count = unmasked - u64::from(first_may_count);
        Self { count, first_may_count, in_open_document: Some(count > 0), ..Self::default() }
    }

    /// The targets of this run and of the one that follows it.
    pub fn plus(self, mut next: Self) -> Self {
        if let Some(has_target) = self.in_open_document {
            // `next` goes on with a document, so its first token is a target like any other.
            next.count += u64::from(next.first_may_count);
            let has_target = has_target || next.first_may_count;
            match &mut next.in_first_document {
                Some(in_first) if has_target && !*in_first => {
                    (*in_first, next.documents_without) = (true, next.documents_without.saturating_sub(1));
                }
                Some(_) => {}
                None => next.in_open_document = Some(has_target || next.in_open_document == Some(true)),
            }
        }
        let is_empty = self.in_first_document.is_none() && self.in_open_document.is_none();
        Self {
            count: self.count + next.count,
            documents_without: self.documents_without + next.documents_without,
            first_may_count: if is_empty { next.first_may_count } else { self.first_may_count },
            in_first_document: self.in_first_document.or(next.in_first_document),
            in_open_document: next.in_open_document,
        }
    }
}
