//! Opens a folder of shards, and checks that all ways to read it agree.
//!
//! An input is a byte that picks a seed's file names, a byte of options, and the contents of those files.

use shard_reader::internal::{Boundaries, Documents, OriginReader, Scratch, TokenAccess, fingerprints};
use shard_reader::{Dtype, Format, Io, Result, Source, SourceOptions, verify};
use xxhash_rust::xxh3::xxh3_64;

use crate::Target;
use crate::folder::{self, Files, SEPARATOR};

/// The files that name other files.
const CATALOGS: [&str; 3] = ["tokenfeed.json", "index.json", "state.json"];

pub struct Seed {
    pub files: Files,
    pub change: fn(&mut SourceOptions),
}

impl From<Files> for Seed {
    fn from(files: Files) -> Self {
        Self { files, change: |_| () }
    }
}

pub fn target(seeds: Vec<Seed>) -> Target {
    let input = |(number, seed): (u8, &Seed)| {
        let parts: Vec<_> = seed.files.iter().map(|(_, bytes)| &bytes[..]).collect();
        [vec![number, 0], parts.join(SEPARATOR)].concat()
    };
    Target {
        seeds: (0..).zip(&seeds).map(input).collect(),
        run: Box::new(move |input| match input {
            [number, flags, parts @ ..] => run(&seeds[*number as usize % seeds.len()], *flags, parts),
            _ => false,
        }),
    }
}

fn run(seed: &Seed, flags: u8, parts: &[u8]) -> bool {
    let (data, _) = (folder::empty("data"), folder::empty("cache"));
    let parts = folder::split(parts, SEPARATOR);
    for ((name, _), part) in seed.files.iter().zip(&parts) {
        let bytes =
            if name == CATALOGS[0] { with_checksums(part, seed, &parts) } else { folder::stretch(part) };
        if CATALOGS.contains(&&**name) && folder::may_leave(&bytes) || folder::is_bomb(&bytes) {
            return false;
        }
        folder::write(&data, name, bytes);
    }
    let mut options = folder::source(&data);
    options.default_dtype = [Some(Dtype::U16), Some(Dtype::U8), Some(Dtype::I32), None][flags as usize & 3];
    options.eos_id = (flags & 4 != 0).then_some(7);
    options.bos_id = (flags & 8 != 0).then_some(1);
    options.row_len = (flags & 16 != 0).then_some(3);
    (seed.change)(&mut options);
    // One open file means one thread, which is quicker.
    let store =
        folder::store(if flags & 32 == 0 { Io::Mmap } else { Io::Read }, (flags & 64 == 0).then_some(1));

    let read = Source::open(&options, &store).and_then(|source| {
        let tokens = read_all(&source)?;
        if let (Format::Text, [text]) = (source.format(), &parts[..]) {
            check_numbers(&folder::stretch(text), &tokens);
        }
        Ok(tokens.len() as u64)
    });
    let report = verify(&options, &store, None).ok().filter(|report| report.problems.is_empty());
    let Some(report) = report else { return false };
    match read {
        Ok(tokens) => assert_eq!(report.tokens, tokens),
        Err(error) => panic!("verify missed this: {error}"),
    }
    true
}

/// The manifest with the checksums of the seed's files replaced by those of `parts`.
fn with_checksums(manifest: &[u8], seed: &Seed, parts: &[&[u8]]) -> Vec<u8> {
    let mut manifest = manifest.to_vec();
    for ((_, old), new) in seed.files.iter().zip(parts).filter(|((_, old), new)| old != *new) {
        for header in [0, 128, 1024].into_iter().filter(|&header| header <= old.len().min(new.len())) {
            let hash = |bytes: &[u8]| format!("{:016x}", xxh3_64(&bytes[header..])).into_bytes();
            manifest = folder::split(&manifest, &hash(old)).join(&hash(new)[..]);
        }
    }
    manifest
}

/// Text must give what the standard library finds in it.
fn check_numbers(text: &[u8], tokens: &[i64]) {
    if let Some(text) = str::from_utf8(text).ok().filter(|text| text.is_ascii() && !text.contains('\0')) {
        let words = text.split([' ', '\t', ',', '\r', '\n']).filter(|word| !word.is_empty());
        assert!(words.map(|word| word.parse::<i64>().unwrap()).eq(tokens.iter().copied()));
    }
}

/// Every token. Each way to read is tried whether or not another fails.
pub fn read_all(source: &Source) -> Result<Vec<i64>> {
    let count = source.token_count();
    assert_eq!(source.shards().iter().map(|shard| shard.token_count()).sum::<u64>(), count);
    assert!(source.row_len().is_none_or(|row_len| count.is_multiple_of(row_len)));
    TokenAccess::of(source).advise(0..count);
    let others =
        [check_mask(source), check_documents(source), fingerprints(source, count / 3..count).map(drop)];
    // Only a question about a document reads its origin, so a damaged one need not stop a run.
    let mut origins = OriginReader::default();
    (0..count).step_by(count as usize / 7 + 1).for_each(|token| _ = origins.at(source, token));
    let tokens = tokens(source)?;
    others.into_iter().collect::<Result<()>>().map(|()| tokens)
}

fn tokens(source: &Source) -> Result<Vec<i64>> {
    // Filled differently, so that a place which is never written shows.
    let (mut whole, mut part) = (vec![0; source.token_count() as usize], [-1; 5]);
    source.read(0, &mut whole)?;
    for (start, expected) in (0..).step_by(5).zip(whole.chunks(5)).step_by(whole.len() / 100 + 1) {
        source.read(start, &mut part[..expected.len()])?;
        assert_eq!(&part[..expected.len()], expected);
        part.fill(-1);
    }
    Ok(whole)
}

fn check_mask(source: &Source) -> Result<()> {
    let mut flags = vec![9; source.token_count() as usize];
    TokenAccess::of(source).read_mask(0, &mut flags, &mut Scratch::default())?;
    assert!(flags.into_iter().max() <= Some(1));
    Ok(())
}

/// The ends rise to the last token, and a search finds the same ones as a scan.
pub fn check_documents(source: &Source) -> Result<()> {
    let (count, ends) = (source.token_count(), Documents::of(source).map(Documents::ends).transpose());
    let (mut found, mut scratch, step) = (Vec::new(), Scratch::default(), count / 7 + 1);
    if Documents::of(source).map(Documents::boundaries) == Some(Boundaries::Index) {
        for start in (0..count).step_by(step as usize) {
            Documents::of(source).unwrap().indexed_starts(start..start + step, &mut found, &mut scratch)?;
        }
    }
    let Some(ends) = ends? else { return Ok(()) };
    assert!(ends.is_sorted() && ends.last().unwrap_or(&0) == &count);
    if Documents::of(source).map(Documents::boundaries) == Some(Boundaries::Index) {
        let mut starts: Vec<u64> = [0].iter().chain(&*ends).copied().filter(|&start| start < count).collect();
        starts.dedup();
        assert_eq!(found, starts);
    }
    Ok(())
}
