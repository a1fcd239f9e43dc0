//! Reads a file of passages to search for.

use std::path::Path;

use shard_reader::internal::{FileType, json_lines};

use super::file::file_name;
use super::stream::{Stream, utf8};
use super::unreadable;
use crate::error::{Error, Result};
use crate::paths::expand_home;
use crate::record::MAX_RECORD_BYTES;

/// The passages in a file: one a line, or the `text` of each record in JSON. Blank lines do not count.
///
/// The file may be compressed and encoded like the input of a build, and `-` is stdin.
pub fn read_queries(path: &Path) -> Result<Vec<String>> {
    let name = path.display().to_string();
    let failed = |error| unreadable(&name, &error);
    let mut stream = Stream::open(&expand_home(path)).map_err(failed)?;
    let is_json = match FileType::by_name(&file_name(path)) {
        Some(FileType::Json) => true,
        _ => json_lines::is_json_lines(stream.head()) || json_lines::is_array_of_records(stream.head()),
    };
    if is_json {
        stream = stream.into_json_lines().map_err(failed)?;
    }
    let (mut queries, mut line) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        let query = match stream.read_line(&mut line, MAX_RECORD_BYTES).map_err(failed)? {
            0 => break,
            MAX_RECORD_BYTES => Err(format!("it is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20)),
            _ => {
                utf8(&line).map(|line| line.trim_start_matches('\u{FEFF}').trim()).and_then(|line| match line
                {
                    "" => Ok(None),
                    _ if is_json => text_of(line).map(Some),
                    _ => Ok(Some(line.to_owned())),
                })
            }
        };
        queries.extend(query.map_err(|problem| {
            Error::input(&name, format!("{} {number}: {problem}; correct it", stream.unit))
        })?);
    }
    if queries.is_empty() {
        Err(Error::input(name, "it holds no query; give one passage on each line"))
    } else {
        Ok(queries)
    }
}

fn text_of(line: &str) -> Result<String, String> {
    #[derive(serde::Deserialize)]
    struct Query {
        text: String,
    }
    json_lines::parse(line.as_bytes(), |json| serde_json::from_slice(json)).map(|Query { text }| text)
}
