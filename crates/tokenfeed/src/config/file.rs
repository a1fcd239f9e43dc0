//! Reads a config file into a TOML table.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use checkpoint::durable::folder_of;
use checkpoint::paths;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::table;
use crate::{Error, Result, Settings};

const MAX_BYTES: u64 = 16 << 20;

pub(super) fn load(path: &Path) -> Result<Settings> {
    let refuse = |problem: String| Error::Config { path: paths::show(path), problem };
    let path = &paths::local(path).map_err(|cause| refuse(format!("cannot read the config: {cause}")))?;
    let text = read_text(path).map_err(refuse)?;
    let table = text.parse().map_err(|cause| refuse(describe_syntax_error(&cause, &text)))?;
    // It is made absolute in case the program changes its working directory before it opens the data.
    let folder = std::path::absolute(folder_of(path)).unwrap_or_else(|_| folder_of(path).to_owned());
    table::to_settings(table, Some(&folder)).map_err(|cause| refuse(cause.to_string()))
}

/// The parser's message quotes the wrong line. In a broken line nobody can tell where a URL's secrets end, so for
/// one with a URL we give only its number.
fn describe_syntax_error(error: &toml::de::Error, text: &str) -> String {
    let message = error.to_string();
    let Some(span) = error.span().filter(|_| message.contains(":/")) else {
        return message.trim_end().to_owned();
    };
    let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    format!("TOML parse error at line {line}: {}", error.message())
}

/// Reads UTF-8, or UTF-16 with a byte order mark as PowerShell writes it, with any kind of line ending.
fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read the config: {cause}; check the path"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!(
            "is larger than {} MiB, the limit for a config; check the path",
            MAX_BYTES >> 20
        ));
    }
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&bytes[..]);
    let text = std::io::read_to_string(decoder).map_err(|_| "is not UTF-8 text; save it as UTF-8")?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
