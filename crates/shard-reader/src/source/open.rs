//! From options to a source: list, name, exclude, describe, and check that the shards belong together.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{ShardInfo, Source};
use crate::formats::{self, Context, Facts, Plan};
use crate::listing::{Lister, ends_with};
use crate::mask::{self, Mask, MaskKind};
use crate::runs::Runs;
use crate::spec::ShardSpec;
use crate::storage::Location;
use crate::{Dtype, Error, Format, Input, Result, SourceOptions, Store, names, work};

/// Far past any corpus, and small enough that offsets in bytes cannot overflow.
const MAX_TOKENS: u64 = 1 << 60;

enum Origin {
    File(Plan),
    Given(Box<ShardSpec>),
}

/// A shard that is listed and named, but not yet opened.
pub(super) struct Pending {
    pub info: ShardInfo,
    origin: Origin,
    mask_file: Option<Location>,
}

impl Pending {
    fn given(name: &str, spec: ShardSpec) -> Self {
        Self::new(name, None, Origin::Given(Box::new(spec)))
    }

    fn new(name: &str, location: Option<Location>, origin: Origin) -> Self {
        Self {
            info: ShardInfo { name: name.into(), location, input: 0, start: 0, count: 0, is_excluded: false },
            origin,
            mask_file: None,
        }
    }

    pub fn describe(self, context: &Context<'_>) -> Result<(ShardInfo, ShardSpec)> {
        let (mut info, options) = (self.info, context.options);
        let mut spec = match (self.origin, &info.location) {
            (Origin::Given(spec), _) => *spec,
            (Origin::File(plan), Some(location)) => plan.describe(location, context)?,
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
        if let Some(location) = &self.mask_file {
            let values = formats::mask_file(location, spec.count, context)?;
            if values.count != spec.count {
                let problem = format!(
                    "has {} mask values for the {} tokens of {info}; a mask needs one for each token",
                    values.count, spec.count
                );
                return Err(Error::unusable(location, problem));
            }
            spec.mask = Some(Mask::boxed(values.tokens, MaskKind::Unknown));
        } else if options.mask == ["none"] {
            spec.mask = None;
        } else if let (Some(column), None, 1..) = (options.mask.first(), &spec.mask, spec.count) {
            let problem =
                format!("mask is {column:?}, but there is no such column or file; correct mask or remove it");
            return Err(Error::unusable(&info, problem));
        }
        Ok((info, spec))
    }
}

/// Lists and names the shards, leaving out the excluded ones or turning them into holes.
pub(super) fn list(context: &Context<'_>) -> Result<(Vec<Pending>, Facts)> {
    let options = context.options;
    if options.path.is_empty() {
        return Err(Error::setting("path", "no data is given; name a file, folder or glob"));
    }
    if options.row_len == Some(0) {
        return Err(Error::setting("row_len", "is 0; give the number of tokens in a row"));
    }
    let (mut lister, mut shards) = (Lister::new(context), Vec::new());
    for (number, input) in options.path.iter().enumerate() {
        match input {
            Input::Path(path) => shards.extend(lister.list(path)?.into_iter().map(|found| {
                let mut shard = Pending::new(
                    &found.location.name(),
                    Some(found.location.clone()),
                    Origin::File(found.plan),
                );
                shard.info.input = number as u32;
                shard
            })),
            Input::Memory(tokens) => {
                let name = if options.path.len() == 1 { "memory".into() } else { format!("memory_{number}") };
                shards.push(Pending::given(&name, ShardSpec::memory(tokens)));
            }
            Input::Shard(shard) => shards.push(Pending::given(shard.name(), ShardSpec::custom(shard))),
        }
    }
    let mut facts = join_facts(&lister.facts, options)?;
    let masks = mask_files(context)?;
    // Masks may lie in the shards' own folder.
    let is_mask: HashSet<&Location> = masks.iter().collect();
    shards.retain(|shard| shard.info.location.as_ref().is_none_or(|location| !is_mask.contains(location)));
    lengthen_shared_names(&mut shards);
    Ok((exclude(shards, masks, options, &mut facts)?, facts))
}

fn join_facts(all: &[Facts], options: &SourceOptions) -> Result<Facts> {
    let mut tokenizers = all.iter().filter_map(|facts| facts.tokenizer.as_ref());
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
    Ok(Facts {
        unmatched: Vec::new(),
        tokenizer: tokenizer.cloned(),
        eos_id: options.eos_id.or(all.iter().find_map(|facts| facts.eos_id)),
        bos_id: options.bos_id.or(all.iter().find_map(|facts| facts.bos_id)),
    })
}

fn mask_files(context: &Context<'_>) -> Result<Vec<Location>> {
    let mut files = Vec::new();
    if context.names_mask_files() {
        for path in &context.options.mask {
            files.extend(Lister::new(context).list(Path::new(path))?.into_iter().map(|found| found.location));
        }
    }
    Ok(files)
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

fn exclude(
    listed: Vec<Pending>,
    masks: Vec<Location>,
    options: &SourceOptions,
    facts: &mut Facts,
) -> Result<Vec<Pending>> {
    let known: HashMap<&str, u64> = options.known.iter().map(|(name, count)| (&**name, *count)).collect();
    let mut unmatched: Vec<&String> = options.exclude.iter().collect();
    let (listed_count, mut shards) = (listed.len(), Vec::with_capacity(listed.len()));
    // For each shard that stays, its place among those listed.
    let mut places = Vec::new();
    for (place, mut shard) in listed.into_iter().enumerate() {
        let path = if options.exclude.is_empty() { String::new() } else { shard.info.to_string() };
        unmatched.retain(|suffix| !ends_with(&path, suffix));
        if options.exclude.iter().any(|suffix| ends_with(&path, suffix)) {
            let Some(&count) = known.get(&*shard.info.name) else { continue };
            shard.origin = Origin::Given(Box::new(ShardSpec::hole(&path, count)));
        }
        places.push(Some(place));
        shards.push(shard);
    }
    if known.is_empty() {
        if let Some(name) = unmatched.iter().find(|name| !options.shared_excludes.contains(name)) {
            let problem = format!("no shard is named {name:?}; correct the name or remove it");
            return Err(Error::setting("exclude", problem));
        }
        facts.unmatched = unmatched.iter().map(|&name| name.clone()).collect();
    }
    let mut gone = 0;
    for (name, count) in options.known.iter().filter(|_| !unmatched.is_empty()) {
        let is_excluded = unmatched.iter().any(|suffix| ends_with(name, suffix) || ends_with(suffix, name));
        if is_excluded && shards.iter().all(|shard| *shard.info.name != **name) {
            let at = shards
                .iter()
                .position(|shard| names::natural(&shard.info.name, name).is_gt())
                .unwrap_or(shards.len());
            shards.insert(at, Pending::given(name, ShardSpec::hole(name, *count)));
            places.insert(at, None);
            gone += 1;
        }
    }
    if shards.is_empty() {
        let setting = if options.exclude.is_empty() { "mask" } else { "exclude" };
        return Err(Error::setting(setting, "names every shard, so none is left to read"));
    }
    if masks.is_empty() {
        return Ok(shards);
    }
    // The mask of a deleted shard may have gone with it, or not.
    if masks.len() == listed_count {
        for (shard, place) in shards.iter_mut().zip(places) {
            shard.mask_file = place.map(|place| masks[place].clone());
        }
    } else if masks.len() == shards.len() && shards.len() == listed_count + gone {
        shards.iter_mut().zip(masks).for_each(|(shard, mask)| shard.mask_file = Some(mask));
    } else {
        let problem = format!(
            "names {} files for {listed_count} shards; give one for each, in the same order",
            masks.len()
        );
        return Err(Error::setting("mask", problem));
    }
    Ok(shards)
}

/// Refuses a file that lacks what the others of its folder or glob have: a header, or a mask.
fn check_alike(shards: &[ShardInfo], specs: &[ShardSpec]) -> Result<()> {
    let files = || shards.iter().zip(specs).filter(|(info, spec)| info.location.is_some() && !spec.is_hole());
    let is_bare = |spec: &ShardSpec| matches!(spec.format, Format::Raw | Format::Dolma);
    let kind = |info: &ShardInfo| (info.input, names::extension(&info.name));
    let headed = files().filter(|(_, spec)| matches!(spec.format, Format::Npy | Format::Llmc));
    let headed: HashMap<_, _> = headed.map(|(info, _)| (kind(info), info)).collect();
    let masked: HashMap<_, _> =
        files().filter(|(_, spec)| spec.mask.is_some()).map(|(info, _)| (info.input, info)).collect();
    for (info, spec) in files() {
        if is_bare(spec)
            && let Some(other) = headed.get(&kind(info))
        {
            return Err(Error::damaged(info, format!("has no header, unlike {}", other.name)));
        } else if let (None, 1.., Some(other)) = (&spec.mask, spec.count, masked.get(&info.input))
            && spec.format != Format::Tokenfeed
        {
            let problem =
                format!("has no mask, unlike {}; copy its mask too, or set mask = \"none\"", other.name);
            return Err(Error::unusable(info, problem));
        }
    }
    Ok(())
}

impl Source {
    /// Lists the shards and checks each one's header and size, in parallel when they are many. It decodes
    /// those that cannot be read in place into the cache, and keeps no file open.
    ///
    /// Files must not change while the source lives. Under [`Io::Read`](crate::Io::Read) a change is an
    /// error at the next read. A mapped file is only looked at now and then, so truncating one can kill the
    /// process with `SIGBUS`, and rewriting one in place can deliver new tokens before the error.
    pub fn open(options: &SourceOptions, store: &Store) -> Result<Self> {
        let context = Context::new(options, store);
        let (pending, facts) = list(&context)?;
        let total = pending.len();
        let mut described = (Vec::with_capacity(total), Vec::with_capacity(total));
        work::try_extend(&mut described, pending, store.threads(), |number, shard| {
            context.progress.report(|| format!("opening shard {} of {total}", number + 1));
            shard.describe(&context)
        })?;
        let (shards, specs) = described;
        let source = Self::join(shards, specs, facts, store)?;
        let source = Self { range: options.range.resolve(source.count)?, ..source };
        tracing::debug!(?source, "opened a source");
        Ok(source)
    }

    /// Joins described shards, having checked that they belong together.
    pub(super) fn join(
        mut shards: Vec<ShardInfo>,
        mut specs: Vec<ShardSpec>,
        facts: Facts,
        store: &Store,
    ) -> Result<Self> {
        let mut count = 0u64;
        for shard in &mut shards {
            shard.start = count;
            count = count.saturating_add(shard.count);
            if count > MAX_TOKENS {
                return Err(Error::unusable(
                    shard,
                    format!("takes the source past the limit of {MAX_TOKENS} tokens"),
                ));
            }
        }
        check_alike(&shards, &specs)?;
        mask::settle(&mut specs)?;
        let present = || shards.iter().zip(&specs).filter(|(_, spec)| !spec.is_hole());
        let filled = || present().filter(|(_, spec)| spec.count > 0);
        let first = filled().next().or(present().next());
        if let Some((first_info, first)) = first
            && let Some((info, other)) = filled().find(|(_, spec)| spec.row_len != first.row_len)
        {
            let rows =
                |spec: &ShardSpec| spec.row_len.map_or("no rows".into(), |len| format!("rows of {len}"));
            let problem = format!(
                "holds {}, but {first_info} holds {}; make them separate sources",
                rows(other),
                rows(first)
            );
            return Err(Error::unusable(info, problem));
        }
        let dtypes = filled().chain(first).map(|(_, spec)| spec.dtype);
        Ok(Self {
            runs: Runs::new(Runs::table(shards.iter().map(|shard| shard.count).zip(0..))),
            files: store.pool.register(filled().map(|(_, spec)| spec.file_count()).sum()),
            store: store.clone(),
            count,
            range: 0..count,
            format: first.map_or(Format::Raw, |(_, spec)| spec.format),
            dtype: dtypes.max_by_key(|dtype| dtype.size()).unwrap_or(Dtype::U16),
            row_len: first.and_then(|(_, spec)| spec.row_len),
            facts,
            is_indexed: first.is_some() && filled().chain(first).all(|(_, spec)| spec.index.is_some()),
            has_mask: filled().any(|(_, spec)| spec.mask.is_some()),
            specs,
            shards,
        })
    }
}
