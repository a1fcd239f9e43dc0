//! Shards from files, or from a Python iterable.

mod masks;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyIterator, PyString, PyTuple};
use shard_reader::internal::{DefaultMasks, redact_urls};
use tokenfeed::build::{BuildOptions, Builder, ChatOptions, Document, Event, Existing, Spelling, Tokenizer};

use crate::error::Failure;
use crate::process::interruptible;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Has the library's messages name the keyword arguments of `tokenfeed.build`.
pub const KEYWORDS: Spelling = Spelling(|option, value| match (option, value) {
    ("files", None) => "tokenfeed.build_files".to_owned(),
    (_, None) => option.to_owned(),
    ("existing", Some(choice)) => format!("{choice}=True"),
    (_, Some("true")) => format!("{option}=True"),
    (_, Some(number)) if number.parse::<u64>().is_ok() => format!("{option}={number}"),
    (_, Some(text)) => format!("{option}={text:?}"),
});

pub fn add_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("CHAT_KEYS", tokenfeed::build::RECORD_KEYS)?;
    module.add_function(wrap_pyfunction!(build, module)?)?;
    module.add_function(wrap_pyfunction!(masks::default_masks, module)?)?;
    module.add_function(wrap_pyfunction!(masks::combine_masks, module)?)
}

/// The keyword arguments of `tokenfeed.build`, whose types and ranges it has checked.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    tokenizer: Option<String>,
    /// An id, or else a text.
    eos_id: (Option<u32>, Option<String>),
    eos_count: u32,
    bos_id: (Option<u32>, Option<String>),
    special_tokens: Option<String>,
    strip: bool,
    skip_bad: bool,
    token_limit: Option<u64>,
    row_len: Option<u64>,
    shard_tokens: Option<u64>,
    out_dtype: Option<String>,
    out_format: String,
    append: bool,
    overwrite: bool,
    threads: Option<usize>,
    column: Option<String>,
    mask: Vec<String>,
    keep: Vec<String>,
    chat: Option<ChatKeywords>,
    files: Option<FileOptions>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ChatKeywords {
    train_on: String,
    template: Option<PathBuf>,
    date: Option<String>,
    variables: BTreeMap<String, String>,
}

/// Those that only `tokenfeed.build_files` has.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct FileOptions {
    input_format: Option<String>,
    split: String,
    dtype: Option<String>,
    format: Option<String>,
    range: Option<String>,
    exclude: Vec<String>,
}

impl Options {
    /// It may download the tokenizer.
    fn resolve(self) -> Result<BuildOptions, Failure> {
        let mut options = BuildOptions::default();
        options.spelling = KEYWORDS;
        options.existing = match (self.append, self.overwrite) {
            (true, true) => Err(Failure::setting("append and overwrite: both are set; choose one"))?,
            (true, false) => Existing::Append,
            (false, true) => Existing::Overwrite,
            (false, false) => Existing::Refuse,
        };
        (options.eos_id, options.eos_token) = self.eos_id;
        options.eos_count = Some(self.eos_count);
        options.out_dtype = self.out_dtype.map(|dtype| word("out_dtype", &dtype)).transpose()?;
        options.out_format = word("out_format", &self.out_format)?;
        (options.bos_id, options.bos_token) = self.bos_id;
        options.special_tokens = self.special_tokens.map(|name| word("special_tokens", &name)).transpose()?;
        options.strip = self.strip;
        options.skip_bad = self.skip_bad;
        options.token_limit = self.token_limit;
        options.row_len = self.row_len;
        options.shard_tokens = self.shard_tokens;
        options.threads = self.threads;
        (options.column, options.source.mask, options.keep) = (self.column, self.mask, self.keep);
        if let Some(ChatKeywords { train_on, template, date, variables }) = self.chat {
            let chat = options.chat.insert(ChatOptions::default());
            (chat.train_on, chat.template, chat.date, chat.variables) =
                (word("train_on", &train_on)?, template, date, variables);
        }
        if let Some(files) = self.files {
            options.input_format = files.input_format.map(|name| word("input_format", &name)).transpose()?;
            options.split = word("split", &files.split)?;
            options.source.dtype = files.dtype.map(|name| word("dtype", &name)).transpose()?;
            options.source.format = files.format.map(|name| word("format", &name)).transpose()?;
            options.source.range =
                files.range.map(|range| word("range", &range)).transpose()?.unwrap_or_default();
            options.source.exclude = files.exclude;
        }
        options.tokenizer = self.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
        Ok(options)
    }
}

fn word<T: std::str::FromStr<Err: ToString>>(key: &str, word: &str) -> Result<T, Failure> {
    word.parse().map_err(|cause: T::Err| {
        let cause = redact_urls(&cause.to_string());
        // The parser names the setting as its own crate knows it.
        Failure::setting(format!("{key}: {}", cause.split_once(": ").map_or(&*cause, |(_, rest)| rest)))
    })
}

#[derive(FromPyObject)]
enum Inputs {
    Documents(Py<PyIterator>),
    Files(Vec<PathBuf>),
}

/// Takes the next `Document` of `_documents.py`, and counts the records that were left out before it.
fn next_document(items: Bound<'_, PyIterator>) -> Option<PyResult<(Document, DefaultMasks, u64)>> {
    let (skipped, item) =
        (0..).zip(items).find(|(_, item)| !item.as_ref().is_ok_and(|item| item.is_none()))?;
    Some(item.and_then(|item| document(&item)).map(|(document, masks)| (document, masks, skipped)))
}

fn document(item: &Bound<'_, PyAny>) -> PyResult<(Document, DefaultMasks)> {
    if item.is_instance_of::<PyString>() {
        return Ok((Document::Text(item.extract()?), DefaultMasks::default()));
    }
    if let Ok(json) = item.cast::<PyBytes>() {
        return Ok((
            Document::Json(String::from_utf8_lossy(json.as_bytes()).into()),
            DefaultMasks::default(),
        ));
    }
    let (ids, mask, names): (PyReadonlyArray1<'_, i64>, Option<PyReadonlyArray1<'_, i64>>, Vec<String>) =
        item.extract()?;
    let document = match mask {
        Some(mask) => Document::Masked { ids: ids.as_array().to_vec(), mask: mask.as_array().to_vec() },
        None => Document::Ids(ids.as_array().to_vec()),
    };
    Ok((document, masks::set_of(&names)))
}

/// The iterator and the callbacks run on the calling thread, which holds the GIL only for them.
#[pyfunction]
fn build(
    py: Python<'_>,
    inputs: Inputs,
    out: PathBuf,
    options: Options,
    progress: Option<Py<PyAny>>,
    note: Py<PyAny>,
    warn: Py<PyAny>,
) -> PyResult<Bound<'_, PyDict>> {
    let options = interruptible(py, || options.resolve())?;
    let summary = py.detach(|| -> PyResult<_> {
        // The first exception stops the build, and is raised as it was.
        let raised = RefCell::new(None);
        let keep = |error: PyErr| {
            raised.borrow_mut().get_or_insert(error);
        };
        let next = |documents: &Py<PyIterator>| {
            let next = Python::attach(|py| next_document(documents.bind(py).clone()));
            Some(next?.map_err(keep).map_err(|()| "the iterable raised an exception"))
        };
        let mut shown: Option<Instant> = None;
        let mut tell = |py: Python<'_>, event| match event {
            Event::Progress(done) if shown.is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL) => {
                shown = Some(Instant::now());
                progress.iter().try_for_each(|show| show.call1(py, (done.documents, done.tokens)).map(drop))
            }
            Event::Skipped(record) => note.call1(py, (format!("left out {record}"),)).map(drop),
            Event::Note(text) => note.call1(py, (text,)).map(drop),
            Event::Warning(warning) => warn.call1(py, (warning.to_string(),)).map(drop),
            _ => Ok(()),
        };
        let on_event = |event| {
            let result = Python::attach(|py| py.check_signals().and_then(|()| tell(py, event)));
            result.map_err(keep).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        };
        let builder = Builder::new(out, &options).on_event(on_event);
        let result = match &inputs {
            Inputs::Documents(documents) => builder.try_rows(iter::from_fn(|| next(documents))),
            Inputs::Files(paths) => builder.files(paths),
        };
        match raised.take() {
            Some(error) => Err(error),
            None => Ok(result.map_err(Failure::from)?),
        }
    })?;

    let fields = PyDict::new(py);
    for (name, count) in [
        ("shards", summary.shards),
        ("tokens", summary.tokens),
        ("documents", summary.documents),
        ("empty_documents", summary.empty_documents),
        ("bad_records", summary.bad_records),
        ("truncated_documents", summary.truncated_documents),
        ("truncated_tokens", summary.truncated_tokens),
        ("resumed_shards", summary.resumed_shards),
        ("spelt_special_tokens", summary.spelt_special_tokens),
    ] {
        fields.set_item(name, count)?;
    }
    for (name, number) in [
        ("trained_tokens", summary.trained_tokens),
        ("untrained_documents", summary.untrained_documents),
        ("bos_id", summary.bos_id),
        ("eos_id", summary.eos_id),
    ] {
        fields.set_item(name, number)?;
    }
    fields.set_item("dtype", summary.dtype.to_string())?;
    fields.set_item(
        "example",
        PyTuple::new(py, summary.example.into_iter().map(|part| (part.text, part.trained)))?,
    )?;
    Ok(fields)
}
