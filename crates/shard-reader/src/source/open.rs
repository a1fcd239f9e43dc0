//! From options to a source: list the shards, name them, apply `exclude`, and describe each.

use std::collections::{HashMap, HashSet};

use super::exclude::{self};
use super::masks;
use super::{ShardInfo, Source};
use crate::formats::{self, Candidate, Context, DatasetInfo, Opener};
use crate::listing::Lister;
use crate::os;
use crate::shard::ShardSpec;
use crate::storage::{Location, Store};
use crate::types::{Error, Format, Input, Result, SourceOptions};

enum Origin {
    File(Opener),
    /// Tokens in memory, a user's own shard, or a hole.
    Given(Box<ShardSpec>),
}

/// A shard that is listed and named, but not yet opened.
pub(super) struct Pending {
    pub info: ShardInfo,
    origin: Origin,
    pub mask_file: Option<Location>,
}

/// What a checkpoint recorded about a source. The default is for a new run.
#[derive(Clone, Debug, Default)]
pub struct SavedSource {
    /// Each shard's name and token count. An excluded shard that is among them keeps its place as a hole, and need
    /// not exist any more. Other excluded shards are left out.
    pub shards: Vec<(String, u64)>,
    /// Whether the run began in the first release, which applied no default mask but `labels`. It goes on so, with
    /// a warning if the data has another mask.
    pub applies_only_labels: bool,
    /// Whether a row is one document even if it has `seq_lengths`, as it was in the first release.
    pub keeps_rows_whole: bool,
}

/// A source whose shards are listed and named, but not yet opened.
///
/// A loader lists all its sources, passes them to [`check_excludes`](super::check_excludes), and only then opens
/// them. So a misspelt `exclude` is reported, rather than the damaged shard that it was meant to name. Last, it
/// flushes the store's warnings.
pub struct ListedSource<'a> {
    pub(super) context: Context<'a>,
    pub(super) shards: Vec<Pending>,
    pub(super) dataset: DatasetInfo,
    /// The names in `exclude` that match none of its shards.
    pub(super) unmatched_excludes: Vec<String>,
    /// The first shard that `exclude` removed, and the number of the shard that took its place.
    first_left_out: Option<(String, usize)>,
}

impl Pending {
    pub fn given(name: &str, spec: ShardSpec) -> Self {
        Self::new(name, None, Origin::Given(Box::new(spec)))
    }

    /// A file that the entry number `input` of `path` stands for.
    fn file(Candidate { location, opener }: Candidate, input: usize) -> Self {
        let mut shard = Self::new(&location.name(), Some(location.clone()), Origin::File(opener));
        shard.info.input = input as u32;
        shard
    }

    fn new(name: &str, location: Option<Location>, origin: Origin) -> Self {
        Self {
            info: ShardInfo { name: name.into(), location, input: 0, start: 0, count: 0, is_excluded: false },
            origin,
            mask_file: None,
        }
    }

    /// Keeps the shard's name and its `count` tokens in the source, but never opens it.
    pub fn make_hole(&mut self, count: u64) {
        self.origin = Origin::Given(Box::new(ShardSpec::hole(&self.info.to_string(), count)));
    }

    /// Opens the shard, and applies the settings that every format shares: `row_len` and `mask`.
    pub fn describe(self, context: &Context<'_>) -> Result<(ShardInfo, ShardSpec)> {
        let (mut info, options) = (self.info, context.options);
        let mut spec = match (self.origin, &info.location) {
            (Origin::Given(spec), _) => *spec,
            (Origin::File(opener), Some(location)) => opener.describe(location, context)?,
            (Origin::File(_), None) => unreachable!("a listed file has a location"),
        };
        (info.count, info.is_excluded) = (spec.count, spec.is_hole());
        if spec.is_hole() {
            return Ok((info, spec));
        }
        if spec.format == Format::Memory {
            context.check_dtype(&info, spec.dtype)?;
        }
        if let (Some(given), Some(stated)) = (options.row_len, spec.row_len)
            && given != stated
        {
            let (given, stated) = (given.to_string(), stated.to_string());
            return Err(Error::Disagrees { path: info.to_string(), setting: "row_len", given, stated });
        }
        spec.row_len = spec.row_len.or(options.row_len);
        if let Some(row_len) = spec.row_len.filter(|&row_len| row_len == 0 || spec.count % row_len != 0) {
            let problem = format!(
                "its {} tokens are not whole rows of {row_len}; check row_len, or copy the file again",
                spec.count
            );
            return Err(Error::unusable(&info, problem));
        }
        masks::apply_setting(&info, &mut spec, self.mask_file.as_ref(), context)?;
        Ok((info, spec))
    }
}

impl<'a> ListedSource<'a> {
    /// Lists and names the shards.
    pub fn new(options: &'a SourceOptions, saved: &SavedSource, store: &'a Store) -> Result<Self> {
        let context = Context {
            applies_only_labels: saved.applies_only_labels,
            keeps_rows_whole: saved.keeps_rows_whole,
            ..Context::new(options, store)
        };
        if options.path.is_empty() {
            return Err(Error::setting("path", "no data is given; name a file, folder or glob"));
        }
        if options.row_len == Some(0) {
            return Err(Error::setting("row_len", "is 0; give the number of tokens in a row"));
        }
        let mut lister = Lister::new(&context);
        let (mut files, mut file_counts) = (Vec::new(), Vec::new());
        for input in &options.path {
            let listed = if let Input::Path(path) = input { lister.list(path)? } else { Vec::new() };
            file_counts.push(listed.len());
            files.extend(listed);
        }
        let masks = masks::list_files(&context)?;
        lister.check(&files, &masks);
        lister.datasets.extend(formats::group_pieces(&mut files, &context)?);
        let dataset = join_dataset_info(&lister.datasets, options)?;

        let (mut shards, mut files) = (Vec::with_capacity(files.len()), files.into_iter());
        for (number, (input, file_count)) in options.path.iter().zip(file_counts).enumerate() {
            match input {
                Input::Path(_) => {
                    shards.extend(files.by_ref().take(file_count).map(|file| Pending::file(file, number)))
                }
                Input::Memory(tokens) => {
                    let name =
                        if options.path.len() == 1 { "memory".into() } else { format!("memory_{number}") };
                    shards.push(Pending::given(&name, ShardSpec::memory(tokens)));
                }
                Input::Shard(shard) => shards.push(Pending::given(shard.name(), ShardSpec::custom(shard))),
            }
        }
        drop(files);
        // Masks may lie in the shards' own folder.
        let is_mask: HashSet<&Location> = masks.iter().collect();
        shards
            .retain(|shard| shard.info.location.as_ref().is_none_or(|location| !is_mask.contains(location)));
        lengthen_shared_names(&mut shards);
        let exclude::Outcome { shards, unmatched_excludes, first_left_out } =
            exclude::apply(shards, masks, &options.exclude, &saved.shards)?;
        // A run that has begun has had this warning.
        let first_left_out = first_left_out.filter(|_| saved.shards.is_empty());
        Ok(Self { context, shards, dataset, unmatched_excludes, first_left_out })
    }

    /// Opens the shards, as [`Source::open`] does.
    pub fn open(self) -> Result<Source> {
        let Self { context, shards, dataset, first_left_out, .. } = self;
        let total = shards.len();
        let mut described = (Vec::with_capacity(total), Vec::with_capacity(total));
        os::try_parallel_extend(&mut described, shards, context.store.threads(), |number, shard| {
            context.progress.report(|| format!("opening shard {} of {total}", number + 1));
            shard.describe(&context)
        })?;
        let (shards, specs) = described;
        let mut source = Source::join(shards, specs, dataset, context.store)?;
        source.range_setting = context.options.range.clone();
        source.range = context.options.range.resolve(source.count)?;
        if let Some((name, next)) = first_left_out {
            let range = &context.options.range;
            if range.moves_without(source.shards.get(next).map_or(source.count, ShardInfo::start)) {
                let message = format!(
                    "range \"{range}\" has moved, because it counts only the tokens that remain without the excluded {name}; \
                     give every config that splits this data the same exclude, or the splits will overlap"
                );
                context.warn("range-moved", message);
            }
        }
        context.store.cache.keep_within_bound();
        masks::report(&source, &context);
        tracing::debug!(?source, "opened a source");
        Ok(source)
    }
}

/// What the datasets of one source say together. The options overrule their special tokens.
fn join_dataset_info(all: &[DatasetInfo], options: &SourceOptions) -> Result<DatasetInfo> {
    let mut tokenizers = all.iter().filter_map(|info| info.tokenizer.as_ref());
    let tokenizer = tokenizers.next();
    if let Some((first, other)) =
        tokenizer.and_then(|first| Some((first, tokenizers.find(|other| other.digest != first.digest)?)))
    {
        let problem = format!(
            "joins datasets of different tokenizers, {} and {}; build them with one",
            first.name, other.name
        );
        return Err(Error::setting("path", problem));
    }
    Ok(DatasetInfo {
        tokenizer: tokenizer.cloned(),
        built_in: all.iter().flat_map(|info| info.built_in.clone()).collect(),
        rows_across_shards: all.iter().find_map(|info| info.rows_across_shards),
        eos_id: options.eos_id.or(all.iter().find_map(|info| info.eos_id)),
        bos_id: options.bos_id.or(all.iter().find_map(|info| info.bos_id)),
    })
}

/// Where two files share a name, names every file by its path below their common folder.
fn lengthen_shared_names(shards: &mut [Pending]) {
    let mut seen = HashMap::new();
    let mut files =
        shards.iter().filter_map(|shard| Some((&*shard.info.name, shard.info.location.as_ref()?)));
    if !files.any(|(name, location)| seen.insert(name, location).is_some_and(|other| other != location)) {
        return;
    }
    let mut files: Vec<_> = shards.iter_mut().filter(|shard| shard.info.location.is_some()).collect();
    let paths: Vec<String> = files.iter().map(|shard| shard.info.to_string()).collect();
    let shared = |path: &String| path.bytes().zip(paths[0].bytes()).take_while(|(a, b)| a == b).count();
    let shared = &paths[0].as_bytes()[..paths.iter().map(shared).min().unwrap_or(0)];
    let common = shared.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    for (shard, path) in files.iter_mut().zip(&paths) {
        shard.info.name = path[common..].into();
    }
}

impl Source {
    /// Lists the shards and checks each one's header and size, in parallel when they are many. It decodes
    /// those that cannot be read in place into the cache, and keeps no file open.
    ///
    /// Files must not change while the source lives. Under [`Io::Read`](crate::Io::Read) a change is an
    /// error at the next read. A mapped file is only looked at now and then, so truncating one can kill the
    /// process with `SIGBUS`, and rewriting one in place can deliver new tokens before the error.
    pub fn open(options: &SourceOptions, store: &Store) -> Result<Self> {
        Self::open_as(options, &SavedSource::default(), store)
    }

    /// The same, for a caller that has to read the data as an earlier release did.
    #[doc(hidden)]
    pub fn open_as(options: &SourceOptions, saved: &SavedSource, store: &Store) -> Result<Self> {
        let listed = ListedSource::new(options, saved, store)?;
        exclude::check_excludes(std::slice::from_ref(&listed))?;
        listed.open().inspect(|_| store.warnings.flush())
    }
}
