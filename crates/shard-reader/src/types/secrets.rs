//! Recognises URLs, and keeps their passwords and signatures out of messages.
//!
//! A URL in a message is often one that is not valid, so no URL parser can do this. Where it is unclear how far
//! a secret reaches, too much is removed rather than too little.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;

/// Schemes in whose paths `?` is a wildcard, and `#` an ordinary character.
const STORE_SCHEMES: [&str; 10] = ["s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf", "hdfs", "file"];
const WEB_SCHEMES: [&str; 4] = ["http", "https", "ftp", "sftp"];
/// In `abfs://container@account`, what looks like a user's name is no secret.
const CONTAINER_SCHEMES: [&str; 3] = ["az", "abfs", "abfss"];
/// Characters that belong to the sentence if they follow a URL, and not to the URL.
const CLOSERS: [char; 12] = ['"', '\'', '`', '\\', '.', ',', ';', ':', ')', ']', '}', '>'];

/// The beginning of a URL in a text, such as `s3://`.
struct Start<'a> {
    scheme: &'a str,
    /// From the scheme to the end of the slashes.
    span: Range<usize>,
}

impl Start<'_> {
    fn is_among(&self, schemes: &[&str]) -> bool {
        schemes.iter().any(|scheme| scheme.eq_ignore_ascii_case(self.scheme))
    }
}

/// Where URLs begin in `text`. After a well-known scheme one slash is enough, because tidying a path, as
/// Python's `pathlib` does, turns `s3://bucket` into `s3:/bucket`.
fn starts(text: &str) -> impl Iterator<Item = Start<'_>> {
    text.match_indices(":/").filter_map(|(colon, _)| {
        let first = text[..colon].trim_end_matches(|c: char| c.is_ascii_alphanumeric()).len();
        let slashes = text[colon + 1..].bytes().take(2).take_while(|&byte| byte == b'/').count();
        let start = Start { scheme: &text[first..colon], span: first..colon + 1 + slashes };
        let is_known = start.is_among(&STORE_SCHEMES) || start.is_among(&WEB_SCHEMES);
        (is_known || slashes == 2 && first < colon).then_some(start)
    })
}

/// `path` as text, if it begins like a URL: `s3://b`, `git+https://h`, or `s3:/b`. White space before it is
/// left out.
pub fn as_url(path: &Path) -> Option<Cow<'_, str>> {
    let text = match path.to_string_lossy() {
        Cow::Borrowed(text) => Cow::Borrowed(text.trim_start()),
        Cow::Owned(text) => Cow::Owned(text.trim_start().into()),
    };
    let before = &text[..starts(&text).next()?.span.start];
    before.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:".contains(c)).then_some(text)
}

/// If a URL begins anywhere in `path`, the path as far as its scheme. For `/work/s3:/bucket`, which is what comes
/// of making `s3://bucket` absolute, that is `/work/s3:`.
pub(crate) fn up_to_scheme(path: &Path) -> Option<String> {
    let text = path.to_string_lossy();
    starts(&text).next().map(|start| text[..start.span.end].trim_end_matches('/').into())
}

/// `text` without the user name, password, query and fragment of any URL in it.
pub fn redact_urls(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let mut rest = line;
        while let Some(start) = starts(rest).next() {
            shown += &rest[..start.span.end];
            rest = &rest[start.span.end..];
            if rest.starts_with(char::is_whitespace) {
                continue;
            }
            let login = login(&start, until_next_url(rest));
            shown += &rest[..login.start];
            rest = &rest[login.end..];
            if let Some(query) = query_start(&start, until_next_url(rest)) {
                shown += &rest[..query];
                rest = &rest[query + query_len(&rest[query..])..];
            }
        }
        shown += rest;
    }
    shown
}

/// The `Debug` of a value, with [`redact_urls`] applied to it.
pub(crate) struct Redacted<T>(pub T);

impl<T: fmt::Debug> fmt::Debug for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_urls(&format!("{:?}", self.0)))
    }
}

fn until_next_url(text: &str) -> &str {
    &text[..starts(text).next().map_or(text.len(), |next| next.span.start)]
}

/// The start of `text`, up to white space or the end of a quoted item in a list.
fn first_word(text: &str) -> &str {
    let ends_word = |&(at, c): &(usize, char)| {
        c.is_whitespace() || ["\",", "\"]"].iter().any(|end| text[at..].starts_with(end))
    };
    text[..text.char_indices().find(ends_word).map_or(text.len(), |(at, _)| at)].trim_end_matches(CLOSERS)
}

/// Whether `text` begins like `name=value`. What follows the `?` in the glob `run?/year=2024` does not.
fn is_parameter(text: &str) -> bool {
    text.chars().take(64).find(|&c| c.is_whitespace() || "=/@".contains(c)) == Some('=')
}

/// Where the `user:password@` lies in `text`, which follows a URL's slashes. The range may be empty.
fn login(start: &Start<'_>, text: &str) -> Range<usize> {
    let word = first_word(text);
    // Browsers and `url` overlook further slashes.
    let first =
        if start.is_among(&WEB_SCHEMES) { word.len() - word.trim_start_matches('/').len() } else { 0 };
    let host = word[first..].split(['/', '?', '#']).next().unwrap_or_default();
    let is_password = |&colon: &usize| !host.starts_with('[') && host[colon + 1..].parse::<u16>().is_err();
    let Some(colon) = host.find(':').filter(is_password) else {
        // A name without a password is often a token.
        let at = host.rfind('@').filter(|_| !start.is_among(&CONTAINER_SCHEMES));
        return 0..at.map_or(0, |at| first + at + 1);
    };
    // A password may hold any character, even a slash or a space. So it ends at the last `@` before the query.
    let query = text.match_indices(['?', '#']).find(|(at, _)| is_parameter(&text[at + 1..]));
    let end = query.map_or(text.len(), |(at, _)| at);
    text[..end].rfind('@').map_or(first + colon..end.min(word.len()), |at| 0..at + 1)
}

/// Where the query or fragment begins in `text`, which follows a URL's login. It need not be in the first word,
/// because people leave spaces in paths.
fn query_start(start: &Start<'_>, text: &str) -> Option<usize> {
    let word_len = first_word(text).len();
    let is_query = |&(at, mark): &(usize, &str)| {
        let after = &text[at + 1..];
        let is_web_query = at + 1 < word_len || mark == "?" && after.starts_with(char::is_alphanumeric);
        is_parameter(after) || is_web_query && !start.is_among(&STORE_SCHEMES)
    };
    text.match_indices(['?', '#']).find(is_query).map(|(at, _)| at)
}

/// The length of the query that `text` begins with. Its values may hold spaces, and even other URLs.
fn query_len(text: &str) -> usize {
    let is_separate = |next: &Start<'_>| {
        text[..next.span.start].ends_with(|c: char| c.is_whitespace() || "\"',".contains(c))
    };
    let text = &text[..starts(text).find(is_separate).map_or(text.len(), |next| next.span.start)];
    let last = text.rmatch_indices('&').find(|(at, _)| is_parameter(&text[at + 1..])).map_or(0, |(at, _)| at);
    last + first_word(&text[last..]).len()
}
