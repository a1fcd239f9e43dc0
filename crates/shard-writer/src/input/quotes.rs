//! Checks the quotes of a CSV row.
//!
//! The CSV parser never fails. It drops a quote that opens a cell and closes in the middle of it, and lets one that
//! never closes swallow the rows after it. This finds both in the row as it was written.

/// The numbers of the cells that open with a quote and do not end with the one that closes it.
pub(super) fn badly_quoted_cells(mut row: &[u8], separator: u8) -> Vec<usize> {
    let mut bad = Vec::new();
    if !row.contains(&b'"') {
        return bad;
    }
    for cell in 0.. {
        let is_quoted = row.starts_with(b"\"");
        if is_quoted {
            match after_closing_quote(&row[1..]) {
                Some(rest) => row = rest,
                None => return [bad, vec![cell]].concat(),
            }
        }
        let end = row.iter().position(|&byte| byte == separator);
        if is_quoted && !row[..end.unwrap_or(row.len())].trim_ascii().is_empty() {
            bad.push(cell);
        }
        let Some(end) = end else { break };
        row = &row[end + 1..];
    }
    bad
}

/// What follows the quote that closes a cell. Two quotes in a row stand for one, and close nothing.
fn after_closing_quote(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        text = &text[memchr::memchr(b'"', text)? + 1..];
        match text.strip_prefix(b"\"") {
            Some(rest) => text = rest,
            None => return Some(text),
        }
    }
}
