//! Applies the defaults of one source's settings, and says which of them shape the stream.

use std::collections::BTreeSet;
use std::path::Path;

use checkpoint::paths;
use shard_reader::internal::{as_url, redact_urls};
use shard_reader::{Holdout, Input, SourceOptions};

use crate::error::{Error, Result};
use crate::settings::{Layout, LongDocuments, Settings, SourceSettings, Split};

/// The name of the only source of a config, if it is given none.
pub(crate) const DEFAULT_SOURCE_NAME: &str = "data";

/// One source's settings, with the run's `defaults` applied. Its files have not been opened yet.
#[derive(Debug)]
pub(crate) struct ResolvedSource {
    pub name: String,
    pub reader_options: SourceOptions,
    /// The default depends on whether the files hold rows.
    pub layout: Option<Layout>,
    /// The default is `sample_len`, which may itself depend on the files.
    pub stride: Option<u64>,
    /// Whether `stride` was set on this source, and not just for all sources.
    pub has_own_stride: bool,
    pub document_rules: DocumentRules,
    /// Never zero.
    pub holdout: Option<Holdout>,
    pub max_epochs: Option<f64>,
    /// The numbers in `exclude_documents`, in rising order.
    pub banned_documents: Vec<u64>,
}

/// The settings of an opened source that shape the stream.
///
/// Checkpoints hold them, the `stream_id` covers them, and a resume refuses a change to any of them. A
/// setting that this source does not use is left out, so that it stays free to change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleSettings {
    pub sample_len: usize,
    pub layout: LayoutSettings,
    pub has_mask: bool,
    /// Set if this token marks document boundaries, and those decide the samples or the targets.
    pub eos_id: Option<u64>,
    /// Set if boundaries decide the samples or the targets, and the source has a `bos_id` but no `eos_id`.
    pub bos_id: Option<u64>,
}

/// The `layout` setting, together with the settings that this layout uses.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LayoutSettings {
    Packed { stride: u64 },
    Rows { row_len: u64 },
    Documents(DocumentRules),
    BestFit(DocumentRules),
}

/// The settings of the layouts `documents` and `best-fit`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DocumentRules {
    pub long_documents: LongDocuments,
    pub max_documents: Option<usize>,
    pub document_alignment: Option<usize>,
}

impl DocumentRules {
    /// The slots that a document of `len` tokens takes in a sample, with its padding.
    #[inline]
    pub fn aligned(&self, len: usize) -> usize {
        self.document_alignment.map_or(len, |alignment| len.next_multiple_of(alignment))
    }
}

impl SourceSettings {
    /// Its name, or the default name if it has none.
    #[doc(hidden)]
    pub fn resolved_name(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_SOURCE_NAME)
    }
}

impl ResolvedSource {
    /// The sources of `settings`, in the config's order. For validation, those are the ones with a holdout.
    pub fn all(settings: &Settings) -> Result<Vec<Self>> {
        check_names_and_paths(&settings.sources)?;
        let mut sources: Vec<_> =
            settings.sources.iter().map(|source| Self::new(source, settings)).collect::<Result<_>>()?;
        sources.iter().try_for_each(Self::check_urls)?;
        sources.retain(|source| settings.split == Split::Train || source.holdout.is_some());
        if sources.is_empty() {
            let problem = "is validation, but no source has a holdout; set one, such as holdout = \"1%\", for training too";
            return Err(Error::setting("split", problem));
        }
        Ok(sources)
    }

    /// Refuses a mistyped URL. Taken for a local path, it would be shown whole, with any secrets in it.
    fn check_urls(&self) -> Result<()> {
        let options = &self.reader_options;
        let data = options.path.iter().filter_map(|input| match input {
            Input::Path(path) => Some(("path", path.as_path())),
            _ => None,
        });
        let masks = options.mask.iter().map(|mask| ("mask", Path::new(mask)));
        let is_local = |path: &Path| options.base_dir.clone().unwrap_or_default().join(path).exists();
        let is_mistyped = |path: &Path| paths::is_like_url(path) && as_url(path).is_none() && !is_local(path);
        let Some((setting, path)) = data.chain(masks).find(|(_, path)| is_mistyped(path)) else {
            return Ok(());
        };
        let problem = format!(
            "{:?} is neither a file nor a URL; begin a URL with its scheme and two slashes, as in s3://bucket",
            paths::show(path)
        );
        Err(Error::of_source(&self.name, setting, problem))
    }

    fn new(source: &SourceSettings, settings: &Settings) -> Result<Self> {
        // This pattern has no `..` on purpose: a new setting must be put into one of these groups.
        let SourceSettings {
            // Checkpoints hold these, and a resume compares them. `schedule.rs` resolves the weight.
            name: _,
            weight: _,
            max_epochs,
            exclude,
            exclude_documents,
            // These choose the tokens. A resume compares the fingerprints of the tokens instead, so that
            // data can be moved or converted.
            path,
            base_dir,
            range,
            holdout,
            format,
            dtype,
            column,
            // These decide how the tokens become samples, and end up in `SampleSettings`. `resolved.rs` resolves
            // the length.
            sample_len: _,
            mask,
            row_len,
            eos_id,
            bos_id,
            layout,
            stride,
            long_documents,
            max_documents,
            document_alignment,
        } = source;
        let (name, defaults) = (source.resolved_name(), &settings.defaults);
        let is_training = settings.split == Split::Train;
        if let Some(epochs) = max_epochs.filter(|epochs| !epochs.is_finite() || *epochs <= 0.0) {
            let problem = format!("is {epochs}; use a finite number above 0, or remove it");
            return Err(Error::of_source(name, "max_epochs", problem));
        }
        let banned_documents = exclude_documents
            .as_ref()
            .map_or(Ok(Vec::new()), |list| list.load(base_dir.as_deref()))
            .map_err(|problem| Error::of_source(name, "exclude_documents", problem))?;

        let mut options = SourceOptions::default();
        options.path = path.clone();
        options.base_dir = base_dir.clone();
        options.range = range.clone();
        // Shards are known by their paths as shown, which hold no secrets.
        options.exclude = exclude.iter().map(|name| redact_urls(name)).collect();
        options.format = format.or(defaults.format);
        // Kept apart, because a file that states its type overrules the default but not the source's own.
        options.dtype = *dtype;
        options.default_dtype = defaults.dtype;
        options.column = column.clone().or_else(|| defaults.column.clone());
        options.mask = if mask.is_empty() { defaults.mask.clone() } else { mask.clone() };
        options.row_len = row_len.or(defaults.row_len);
        options.eos_id = eos_id.or(defaults.eos_id);
        options.bos_id = bos_id.or(defaults.bos_id);
        Ok(Self {
            name: name.to_owned(),
            reader_options: options,
            layout: layout.or(defaults.layout),
            stride: stride.or(defaults.stride).filter(|_| is_training),
            has_own_stride: stride.is_some(),
            document_rules: DocumentRules {
                long_documents: long_documents.or(defaults.long_documents).unwrap_or_default(),
                max_documents: max_documents.or(defaults.max_documents),
                document_alignment: document_alignment.or(defaults.document_alignment),
            },
            holdout: holdout.or(defaults.holdout).filter(|holdout| !holdout.is_zero()),
            max_epochs: max_epochs.filter(|_| is_training),
            banned_documents,
        })
    }
}

fn check_names_and_paths(sources: &[SourceSettings]) -> Result<()> {
    if sources.is_empty() {
        return Err(Error::setting("source", "there is none; add a [[source]] with a path"));
    }
    let mut names = BTreeSet::new();
    for (number, source) in (1..).zip(sources) {
        let name = source.resolved_name();
        if name.is_empty() || (source.name.is_none() && sources.len() > 1) {
            let setting = format!("name of source {number}");
            return Err(Error::setting(setting, "is missing; give each source its own name"));
        }
        if !names.insert(name) {
            let problem = format!("two sources are named {name:?}; give each its own name");
            return Err(Error::setting("name", problem));
        }
        if source.path.is_empty() {
            return Err(Error::of_source(name, "path", "is missing; give a file, folder or glob"));
        }
    }
    Ok(())
}
