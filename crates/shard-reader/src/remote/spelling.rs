//! Sends a web address's path as it was written.
//!
//! Paths are kept decoded, so that `a%20b.npy` is a shard named `a b.npy`, and `object_store` encodes them again
//! for each request. It escapes as little as it can, but to a server or a signature `a%2Bb` need not be `a+b`,
//! and `refs%2Fpr` is not `refs/pr`. So the segments that would come out differently are remembered.

use percent_encoding::percent_decode_str;
use url::Url;

/// A slash that is part of a name. It stays escaped in a decoded path.
const SLASH: &str = "%2F";

/// The segments of a path that `object_store` would not send as they were written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Spelling(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Segment {
    written: String,
    /// What `object_store` would send.
    usual: String,
}

impl Spelling {
    /// The spelling of `url`'s path, and that path decoded.
    pub fn of(url: &Url) -> (Self, String) {
        let (mut unusual, mut path) = (Vec::new(), String::new());
        for written in url.path_segments().into_iter().flatten() {
            let name = percent_decode_str(written).decode_utf8_lossy().replace('/', SLASH);
            let usual = usual_spelling(url.clone(), &name);
            if usual != written && is_escaped(written) {
                unusual.push(Segment { written: written.into(), usual });
            }
            path += &format!("/{name}");
        }
        (Self(unusual), path)
    }

    /// What to send in place of `object_store`'s `path`, if that may be something else.
    pub fn restore(&self, path: &str) -> Option<String> {
        let restore = |sent: &str| match self.0.iter().find(|segment| segment.usual == sent) {
            Some(segment) => segment.written.clone(),
            // A name that was made from a written one, as `a%2Fb.idx` is from `a%2Fb.bin`.
            None => sent.replace("%252F", SLASH),
        };
        (!self.0.is_empty()).then(|| path.split('/').map(restore).collect::<Vec<_>>().join("/"))
    }
}

/// Encodes a name with the same call as `object_store`.
fn usual_spelling(mut url: Url, name: &str) -> String {
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.clear().push(name);
    }
    url.path().trim_start_matches('/').into()
}

/// Whether every `%` begins an escape. The name `100%.npy` cannot be sent as it is.
fn is_escaped(written: &str) -> bool {
    written.split('%').skip(1).all(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
}
