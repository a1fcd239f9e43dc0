//! Text for people, and JSON for programs.
//!
//! A URL may turn up in any name or message, so its secrets are taken out here, where everything is printed.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::HumanCount;
use serde::Serialize;
use tokenfeed::redact_urls;
use tokenfeed::report::Origin;

/// Like `println!`, but a closed pipe is an error instead of a panic.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($arguments)*)
    }};
}
pub(crate) use say;

/// Writes `level: message` to stderr.
pub fn complain(level: &str, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(plain).collect();
    // In one write, so that the lines of several ranks do not mix.
    let _ = io::stderr().write_all(format!("{level}: {}\n", lines.join("\n")).as_bytes());
}

/// An error's message, followed by each of its causes that the message does not include already.
///
/// The library's errors include their causes. The context that a command adds to an error does not.
pub fn describe_error(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(say!("{}", redact_urls(&serde_json::to_string_pretty(value)?))?)
}

/// For JSON with documents' text or fields, which have to stay as they are, with any URLs in them. The caller takes the
/// secrets out of the names of sources.
pub fn json_with_texts(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(say!("{}", serde_json::to_string_pretty(value)?)?)
}

/// The lines of a document's text. The marks stand in the margin, where no text can imitate them.
pub fn marked_lines(text: &str, is_trained: Option<bool>) -> impl Iterator<Item = String> {
    let margin = is_trained.map_or("", |is_trained| if is_trained { "trained " } else { "masked  " });
    text.lines().map(move |line| format!("  {margin}| {}", escaped(&line.replace('\t', "    "))))
}

/// What is known of an origin, to follow a document's number: ` from a.jsonl, record 3 {"id":7}`.
pub fn describe_origin(Origin { file, record, fields, .. }: &Origin) -> String {
    let place: Vec<_> = file.iter().cloned().chain(record.map(|record| format!("record {record}"))).collect();
    let from = (!place.is_empty()).then(|| format!(" from {}", place.join(", ")));
    escaped(
        &(from.unwrap_or_default() + &fields.as_ref().map_or(String::new(), |fields| format!(" {fields}"))),
    )
}

/// A name or a message, made safe to show.
pub fn plain(text: &str) -> String {
    escaped(&redact_urls(text))
}

/// Escapes control characters, so that a file's name or a document's text cannot send commands to the
/// terminal.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// A number with commas between the thousands.
pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// A large number in thousands, millions, billions or trillions, such as `1.25 B`.
pub fn rounded(number: f64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")];
    match units.into_iter().find(|&(size, _)| number >= size) {
        Some((size, unit)) => format!("{:.2} {unit}", number / size),
        None => format!("{number:.0}"),
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Prints aligned columns. A heading that starts with `>` aligns its column to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [titles].into_iter().chain(rows).map(|row| row.map(|cell| plain(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let cell = |i: usize| {
            let gap = " ".repeat(widths[i] - row[i].chars().count());
            if headings[i].starts_with('>') { gap + &row[i] } else { row[i].clone() + &gap }
        };
        say!("{}", (0..N).map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
