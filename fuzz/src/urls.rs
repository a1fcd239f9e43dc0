//! Removes secrets from URLs in a message, takes a web address's path apart, and reads the hub's headers. Nothing is
//! requested.

#[path = "../../crates/shard-reader/src/remote/spelling.rs"]
mod spelling;

use shard_reader::internal::{as_url, hub_pause, next_link, redact_urls};

use crate::Target;

pub fn target() -> Target {
    let seeds = [
        "cannot read \"https://me:p%40ss@host:8443/a b.npy?sig=1&x=2#f\": gone",
        "[\"s3://bucket/part-?.npy\", \"abfs://c@account/é\"]\n/work/s3:/b",
        "refs%2Fpr/a%2Bb/100%.npy",
        "<https://host/tree?cursor=a>; rel=\"prev\", </tree?cursor=b>; rel=\"next\"",
        "\"api\";r=3;t=9, \"resolvers\";r=0;t=18446744073709551615",
    ];
    Target { seeds: seeds.map(Vec::from).into(), run: Box::new(|input| str::from_utf8(input).is_ok_and(run)) }
}

fn run(text: &str) -> bool {
    as_url(text.as_ref());
    assert!(hub_pause(text).is_none_or(|seconds| seconds > 0 && text.contains("r=0")));
    assert!(next_link(text).is_none_or(|link| text.contains(&format!("<{link}>"))));
    assert!(redact_urls(text).len() <= text.len());
    let url = "http://me:SECRET@host/a?sig=SECRET";
    let shown = redact_urls(&format!("{text} {url} {text}"));
    assert!(text.contains("SECRET") || !shown.contains("SECRET"), "{shown}");

    if let Ok(url) = url::Url::parse(&format!("http://host/{text}")) {
        spelling::Spelling::of(&url).0.restore(url.path());
    }
    true
}
