//! Text for people, and JSON for programs.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// `println!` that returns a closed pipe as an error instead of panicking.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($arguments)*)
    }};
}
pub(crate) use say;

pub fn complain(level: &str, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(plain).collect();
    let _ = writeln!(io::stderr(), "{level}: {}", lines.join("\n"));
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(say!("{}", serde_json::to_string_pretty(value)?)?)
}

/// Escapes control characters, so that a name or a document cannot drive the terminal.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(
            |letter| if letter.is_control() { letter.escape_default().collect() } else { letter.to_string() },
        )
        .collect()
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// To three or four digits: `1.25 B`.
pub fn rounded(number: f64) -> String {
    let unit =
        [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")].into_iter().find(|(size, _)| number >= *size);
    unit.map_or(format!("{number:.0}"), |(size, unit)| format!("{:.2} {unit}", number / size))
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
