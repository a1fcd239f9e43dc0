//! Shows what a build has stored.

use tokenfeed::build::{Summary, TextPart, Tokenizer};

use super::Args;
use crate::output;

pub fn as_json(summary: &Summary) -> serde_json::Value {
    let warnings = summary
        .warnings
        .iter()
        .map(|warning| serde_json::json!({"kind": warning.kind(), "message": tokenfeed::redact_urls(&warning.to_string())}));
    serde_json::json!({
        "shards": summary.shards,
        "tokens": summary.tokens,
        "documents": summary.documents,
        "dtype": summary.dtype.to_string(),
        "empty_documents": summary.empty_documents,
        "bad_records": summary.bad_records,
        "truncated_documents": summary.truncated_documents,
        "truncated_tokens": summary.truncated_tokens,
        "resumed_shards": summary.resumed_shards,
        "trained_tokens": summary.trained_tokens,
        "untrained_documents": summary.untrained_documents,
        "bos_id": summary.bos_id,
        "eos_id": summary.eos_id,
        "spelt_special_tokens": summary.spelt_special_tokens,
        "example": summary.example,
        "warnings": warnings.collect::<Vec<_>>(),
    })
}

pub fn as_text(summary: &Summary, args: &Args, tokenizer: Option<&Tokenizer>) -> String {
    let counted = |count: u64, noun: &str| {
        format!("{} {noun}{}", output::count(count), if count == 1 { "" } else { "s" })
    };
    let (out, verb) = (
        output::plain(&args.out.to_string_lossy()),
        if args.append && args.part.is_none() { "added" } else { "wrote" },
    );
    let unit = if args.row_len.is_some() { "row" } else { "document" };
    let documents = match summary.documents {
        0 => String::new(),
        count => format!(" of {}", counted(count, unit)),
    };
    let (tokens, shards) = (counted(summary.tokens, "token"), counted(summary.shards, "shard"));
    let mut lines = vec![format!("{out}: {verb} {tokens}{documents} in {shards} ({})", summary.dtype)];
    let targets = match (summary.trained_tokens, summary.untrained_documents) {
        (Some(targets), Some(without @ 1..)) => {
            format!("trains on {}, and on none in {}", counted(targets, "target"), counted(without, unit))
        }
        (Some(targets), _) => format!("trains on {}", counted(targets, "target")),
        (None, _) => "targets not counted, since an earlier release began the build".to_owned(),
    };
    let (start, end) = (token("start", summary.bos_id, tokenizer), token("end", summary.eos_id, tokenizer));
    match summary.trained_tokens.filter(|_| args.chat || !summary.example.is_empty()) {
        Some(trained) => lines.push(format!(
            "{targets}: {:.1}% of the tokens",
            100.0 * trained as f64 / summary.tokens.max(1) as f64
        )),
        None => lines.push(format!("{targets}; {start}, {end}")),
    }
    if summary.empty_documents > 0 {
        lines.push(format!("skipped {}", counted(summary.empty_documents, "empty document")));
    }
    if summary.bad_records > 0 {
        lines.push(format!("skipped {}", counted(summary.bad_records, "bad record")));
    }
    if summary.truncated_documents > 0 {
        let (documents, tokens) = (summary.truncated_documents, summary.truncated_tokens);
        lines.push(format!(
            "truncated {}, which cut {}",
            counted(documents, "document"),
            counted(tokens, "token")
        ));
    }
    if let Some(part) = args.part {
        lines.push(format!("part {part} is finished; once all are, publish them with --join"));
    }
    if !summary.example.is_empty() {
        lines.push("\nfor example:".into());
        lines.extend(example(&summary.example));
    }
    lines.join("\n")
}

/// A record's text with its trained parts marked. Of a long part it shows the first and last lines, and of a long line
/// both ends.
fn example(parts: &[TextPart]) -> impl Iterator<Item = String> {
    const PARTS: usize = 8;
    const LINES: usize = 12;
    const CHARACTERS: usize = 200;
    fn ends<T>(mut items: Vec<T>, most: usize, gap: T) -> Vec<T> {
        if items.len() > most {
            items.splice(most / 2..items.len() - most / 2, [gap]);
        }
        items
    }
    let lines = |part: &TextPart| {
        let lines = output::marked_lines(&part.text, Some(part.trained));
        let short = lines.map(|line| ends(line.chars().collect(), CHARACTERS, '…').into_iter().collect());
        ends(short.collect(), LINES, "  …".to_owned())
    };
    ends(parts.iter().map(lines).collect(), PARTS, vec!["  …".to_owned()]).into_iter().flatten()
}

/// Such as `end token 2 "</s>"`.
fn token(role: &str, id: Option<u64>, tokenizer: Option<&Tokenizer>) -> String {
    let Some(id) = id else { return format!("no {role} token") };
    match tokenizer.and_then(|tokenizer| tokenizer.decode(&[id.try_into().ok()?]).ok()) {
        Some(text) => format!("{role} token {id} {text:?}"),
        None => format!("{role} token {id}"),
    }
}
