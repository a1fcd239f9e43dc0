//! The dataset and the revision that an `hf://` address names.

use percent_encoding::percent_decode_str;

pub(super) struct Repository {
    /// `OWNER/NAME`.
    pub name: String,
    /// A branch, a tag or a commit.
    pub revision: String,
}

impl Repository {
    /// Reads `datasets/OWNER/NAME[@REVISION]`, and gives the rest, which is empty or starts with a slash.
    ///
    /// A slash in a revision is written `%2F`. As in the hub's own client, `refs/pr/N` and `refs/convert/NAME` may
    /// also be written as they are.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let (owner, rest) = text.strip_prefix("datasets/")?.split_once('/')?;
        let (name, rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
        let (revision, path) = match rest.strip_prefix('@') {
            None => ("main", rest),
            Some(rest) => {
                let is_ref = rest.starts_with("refs/pr/") || rest.starts_with("refs/convert/");
                let end = rest.match_indices('/').nth(if is_ref { 2 } else { 0 });
                rest.split_at(end.map_or(rest.len(), |(at, _)| at))
            }
        };
        let is_word = |word: &str| {
            word.starts_with(|c: char| c != '.')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let revision = percent_decode_str(revision).decode_utf8().ok()?.into_owned();
        (is_word(owner) && is_word(name) && revision.starts_with(|c: char| c != '.'))
            .then(|| (Self { name: format!("{owner}/{name}"), revision }, path))
    }
}
