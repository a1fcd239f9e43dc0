//! Reads the headers of the Hugging Face hub, for the downloads of datasets and of tokenizers alike.

/// The seconds to wait by a `RateLimit` header. In `"resolvers";r=0;t=55`, no request is left for 55 seconds.
pub fn hub_pause(rate_limit: &str) -> Option<u64> {
    let fields = rate_limit.split([';', ',']).map(str::trim);
    let seconds: u64 = fields
        .skip_while(|&field| field != "r=0")
        .find_map(|field| field.strip_prefix("t=")?.parse().ok())?;
    // The hub rounds to whole seconds.
    Some(seconds.saturating_add(1))
}

/// The address in a `Link` header's `<ADDRESS>; rel="next"`, among other links.
pub fn next_link(links: &str) -> Option<String> {
    let mut links = links.split('<').skip(1).filter_map(|link| link.split_once('>'));
    links.find(|(_, relation)| relation.contains("next")).map(|(address, _)| address.into())
}

/// Whether `text` is the full hash of a commit.
pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[test]
fn only_an_address_in_angle_brackets_is_a_link() {
    assert_eq!(next_link(r#"<a>; rel="prev", <b>; rel="next""#).as_deref(), Some("b"));
    assert_eq!(next_link(r#"a>; rel="next""#), None);
}
