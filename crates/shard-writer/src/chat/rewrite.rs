//! Changes two kinds of tag in a template's source, for which minijinja has no hook.
//!
//! - `{% generation %}` is a tag of `transformers`. It becomes a block that applies a filter.
//! - `{% set ns.x = … %}` is the only way to carry a value from one turn of a loop to the next. With it, a loop could nest
//!   a list a million deep, or put a namespace into itself, and printing or dropping that would overflow the stack. So
//!   the value goes through a filter that bounds its depth.

pub(super) const COPY_FILTER: &str = "__copy";

/// `source` with `filter` applied to what its generation tags enclose. Lines and white space stay as they are.
pub(super) fn rewritten(mut source: &str, filter: &str) -> String {
    let mut out = String::new();
    while let Some(start) = source.find('{') {
        let (before, rest) = source.split_at(start);
        let len = match rest.as_bytes().get(1) {
            Some(b'#') => rest.find("#}"),
            Some(b'{') => find_outside_strings(rest, "}}"),
            Some(b'%') => find_outside_strings(&rest[2..], "%}").map(|len| len + 2),
            _ => Some(1),
        };
        let (mut piece, mut after) = rest.split_at(len.unwrap_or(rest.len()));
        let statement = piece.strip_prefix("{%").map_or("", |inside| inside.trim_matches(['-', '+']).trim());
        let new = match statement {
            "generation" => Some(format!("filter {filter}")),
            "endgeneration" => Some("endfilter".to_owned()),
            "raw" => {
                (piece, after) = rest.split_at(rest.find("endraw").unwrap_or(rest.len()));
                None
            }
            _ => match statement.strip_prefix("set").and_then(|assignment| assignment.split_once('=')) {
                Some((target, value)) if target.contains('.') && !target.contains('|') => {
                    Some(format!("set{target}= ({value}) | {COPY_FILTER}"))
                }
                _ => None,
            },
        };
        out.extend([before, &new.map_or(piece.to_owned(), |new| piece.replacen(statement, &new, 1))]);
        source = after;
    }
    out + source
}

/// Where `end` first stands in `code`, outside quotes.
fn find_outside_strings(code: &str, end: &str) -> Option<usize> {
    let (mut quote, mut bytes) = (None, code.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (None, _) if code.as_bytes()[at..].starts_with(end.as_bytes()) => return Some(at),
            (None, b'"' | b'\'') => quote = Some(byte),
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
    }
    None
}

#[test]
fn only_real_tags_are_changed() {
    let untouched = "{# {% generation %} #}{{ '{% generation %}' }}{% raw %}{% generation %}{% endraw %}{% set a = b.c %}{";
    assert_eq!(rewritten(untouched, "f"), untouched);
    assert_eq!(
        rewritten("{%- generation %}{% set n.a = '%}' if b == c -%}{%endgeneration%}", "f"),
        "{%- filter f %}{% set n.a = ( '%}' if b == c) | __copy -%}{%endfilter%}"
    );
}
