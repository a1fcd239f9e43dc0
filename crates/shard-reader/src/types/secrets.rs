//! URLs, and keeping their passwords and signatures out of messages.

use std::borrow::Cow;
use std::path::Path;

/// `path` as text, if it begins with a scheme such as `s3://`.
pub fn as_url(path: &Path) -> Option<Cow<'_, str>> {
    let is_scheme =
        |scheme: &str| !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some(path.to_string_lossy())
        .filter(|text| text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme)))
}

/// `path` as it may be shown. A URL loses its password, which comes before an `@`, and its query, which
/// often holds a signature.
pub(crate) fn without_secrets(path: &Path) -> String {
    redact_urls(&path.to_string_lossy())
}

/// `text` with the password and the query taken out of every URL in it.
pub fn redact_urls(text: &str) -> String {
    let (mut shown, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("://") {
        // A quote inside a password is rare, and one that closes the URL is common, so white space and a quote
        // at the end of a word are taken as its end.
        let word = after.split(char::is_whitespace).next().unwrap_or_default();
        let url = word.trim_end_matches(['"', '\'', '`', ',', ';', ':', ')', ']']);
        let host_and_path = url.split('?').next().unwrap_or_default();
        let host_end = host_and_path.find('/').unwrap_or(host_and_path.len());
        let login_end = host_and_path[..host_end].rfind('@').or_else(|| {
            // A password may hold a slash or a question mark, and then what looks like the host has no valid port.
            let port = host_and_path[..host_end].split_once(':')?.1;
            url.rfind('@').filter(|_| port.parse::<u16>().is_err())
        });
        let public = &url[login_end.map_or(0, |at| at + 1)..];
        shown += &format!("{before}://{}", public.split('?').next().unwrap_or_default());
        rest = &after[url.len()..];
    }
    shown + rest
}
