//! Datasets that `tokenfeed build` wrote.
//!
//! The manifest gives every size and fingerprint, so opening a dataset opens no shard. A header is
//! checked when its shard is first read, and checksums only by `verify`.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::{Candidate, Catalog, Context, DatasetInfo, Opener, Role, npy, role};
use crate::column::Column;
use crate::manifest::{
    Hash, INDEX_FOLDER, Manifest, PUBLISHING, STAGING, ShardEntry, ShardFormat, llmc_header,
};
use crate::shard::{
    DocumentIndex, Evidence, FullCheck, Hashes, Mask, MaskColumn, MaskKind, OriginFile, ShardSpec,
    fingerprint_of_bytes,
};
use crate::storage::{DataFile, Folder, Location, Neighbours, OpenFile};
use crate::types::{Dtype, EntryKind, Error, Format, MANIFEST, Result};

/// What the shards of a dataset share.
struct Dataset {
    folder: Folder,
    /// The folder `index`, where ends and masks usually lie. Shards share this one path, to save memory.
    index_folder: Folder,
    format: ShardFormat,
    dtype: Dtype,
    row_len: Option<u64>,
}

/// The folder's dataset, if it has a manifest. A `format` setting reads the shards without it.
pub(super) fn catalog(
    folder: &Folder,
    neighbours: &Neighbours,
    context: &Context<'_>,
) -> Result<Option<Catalog>> {
    let Some(location) = neighbours.find(folder, MANIFEST)? else {
        if neighbours.find(folder, STAGING)?.is_some() && (is_publishing(folder)? || !holds_data(folder)?) {
            return Err(unfinished(folder));
        }
        return Ok(None);
    };
    if context.options.format.is_some_and(|format| format != Format::Tokenfeed) {
        return Ok(None);
    }
    let Manifest { shard_format, dtype, row_len, tokenizer, eos_id, bos_id, shards, .. } =
        Manifest::read(&super::open(&location)?.0)?;
    context.check_dtype(&location, dtype)?;
    let index_folder = folder.join(INDEX_FOLDER).as_folder();
    let dataset =
        Arc::new(Dataset { folder: folder.clone(), index_folder, format: shard_format, dtype, row_len });
    // The locations outlive the openers. If they were allocated between them, the openers' memory could not be reused.
    let locations = Vec::from_iter(shards.iter().map(|shard| folder.join(&shard.file)));
    let candidate = |(shard, location): (ShardEntry, Location)| {
        let dataset = Arc::clone(&dataset);
        let opener =
            Opener::Listed(Box::new(move |location, context| dataset.describe(&shard, location, context)));
        Candidate { location, opener }
    };
    Ok(Some(Catalog {
        shards: shards.into_iter().zip(locations).map(candidate).collect(),
        info: DatasetInfo {
            tokenizer,
            built_in: vec![folder.clone()],
            eos_id,
            bos_id,
            rows_across_shards: None,
        },
    }))
}

/// Refuses to pick files from a folder in which a build has moved only some into place.
pub(crate) fn check_not_publishing(folder: &Folder, neighbours: &Neighbours) -> Result<()> {
    if neighbours.find(folder, STAGING)?.is_some() && is_publishing(folder)? {
        return Err(unfinished(folder));
    }
    Ok(())
}

fn is_publishing(folder: &Folder) -> Result<bool> {
    Ok(folder.join(STAGING).as_folder().join(PUBLISHING).kind()?.is_some())
}

fn holds_data(folder: &Folder) -> Result<bool> {
    let is_data = |name: &std::ffi::OsStr| role(&name.to_string_lossy()) != Role::Clutter;
    Ok(folder.list()?.iter().any(|(name, kind)| *kind == EntryKind::File && is_data(name)))
}

fn unfinished(folder: &Folder) -> Error {
    let problem = "holds an unfinished build; run the same `tokenfeed build` again to finish it \
                   (with --join, if it was built in parts)";
    Error::unusable(folder, problem)
}

impl Dataset {
    fn describe(
        self: Arc<Self>,
        shard: &ShardEntry,
        location: &Location,
        context: &Context<'_>,
    ) -> Result<ShardSpec> {
        let mut files = shard.files(self.format, self.dtype);
        let size = files.next().map_or(0, |(_, size)| size);
        check_size(location, size)?;
        let locate = |name: &str| match name.split_once('/') {
            Some((INDEX_FOLDER, rest)) if !rest.starts_with('/') => self.index_folder.join(rest),
            _ => self.folder.join(name),
        };
        let column = |name: &str, size, dtype| {
            let location = locate(name);
            check_size(&location, size)
                .map(|()| Column::flat(DataFile::unopened(location, size, None), 0, dtype))
        };
        let index = match &shard.index {
            Some(index) => Some(DocumentIndex::stored(
                column(&index.file, index.documents * 8, Dtype::U64)?,
                index.documents,
            )),
            None => None,
        };
        let mask = match &shard.mask {
            Some(mask) => {
                let values = column(&mask.file, shard.tokens, Dtype::U8)?;
                let columns = vec![MaskColumn { values, kind: MaskKind::Flags }];
                Some(Box::new(Mask { columns, fingerprint: Some(mask.fingerprint.0) }))
            }
            None => None,
        };
        let (for_header, count) = (Arc::clone(&self), shard.tokens);
        let check = Box::new(move |file: &OpenFile| for_header.check_header(count, file));
        let full_check = || -> FullCheck {
            let (dataset, shard) = (Arc::clone(&self), shard.clone());
            Box::new(move |_| dataset.full_check(&shard))
        };
        let tokens = DataFile::unopened(location.clone(), size, Some(check));
        let format = match self.format {
            ShardFormat::Npy => Format::Tokenfeed,
            ShardFormat::Megatron => Format::Megatron,
            ShardFormat::Llmc => Format::Llmc,
        };
        Ok(ShardSpec {
            row_len: self.row_len,
            index,
            mask,
            origins: (shard.origins.as_ref())
                .map(|origins| Box::new(OriginFile::Built(locate(&origins.file), origins.documents))),
            fingerprint: Some(shard.fingerprint.0),
            stated: Some(Box::new(self.evidence(shard))),
            full_check: context.is_verifying.then(full_check),
            ..ShardSpec::new(
                format,
                Column::flat(tokens, self.format.header_bytes(), self.dtype),
                shard.tokens,
            )
        })
    }

    fn evidence(&self, shard: &ShardEntry) -> Evidence {
        let hashes = |sample: Option<Hash>, checksum: Hash, encoding| Hashes {
            sample: sample.map_or(0, |sample| sample.0),
            checksum: checksum.0,
            encoding,
        };
        let (mask, index) = (shard.mask.as_ref(), shard.index.as_ref());
        Evidence {
            tokens: hashes(shard.wide_fingerprint, shard.checksum, self.dtype.width()),
            mask: mask.map(|mask| hashes(mask.wide_fingerprint, mask.checksum, 1)).unwrap_or_default(),
            boundaries: index.map(|index| hashes(None, index.checksum, index.documents)).unwrap_or_default(),
        }
    }

    fn check_header(&self, count: u64, file: &OpenFile) -> Result<()> {
        let offset = self.format.header_bytes();
        let agrees = match self.format {
            ShardFormat::Megatron => true,
            ShardFormat::Npy => {
                let header = npy::Header::read(file, &file.head(offset)?)?;
                (header.dtype, header.offset, header.count, header.row_len)
                    == (self.dtype, offset, count, self.row_len)
                    && !header.is_big_endian
                    && !header.is_fortran
            }
            ShardFormat::Llmc => file.head(12)? == bytemuck::bytes_of(&llmc_header(self.dtype, count)),
        };
        if agrees {
            Ok(())
        } else {
            Err(Error::damaged(file, format!("its header differs from what {MANIFEST} states")))
        }
    }

    fn full_check(&self, shard: &ShardEntry) -> Result<()> {
        let checksums = [
            Some((&shard.file, self.format.header_bytes(), shard.checksum)),
            shard.index.as_ref().map(|index| (&index.file, 0, index.checksum)),
            shard.mask.as_ref().map(|mask| (&mask.file, 0, mask.checksum)),
            shard.megatron_index.as_ref().map(|index| (&index.file, 0, index.checksum)),
            shard.origins.as_ref().map(|origins| (&origins.file, 0, origins.checksum)),
        ];
        let mut bad = Vec::new();
        for (name, offset, stated) in checksums.into_iter().flatten() {
            let file = self.folder.join(name).open()?;
            if checksum(&file, offset)? != stated {
                bad.push(file.to_string());
            }
        }
        if bad.is_empty() {
            return self.check_wide_fingerprints(shard);
        }
        Err(Error::damaged(bad.join(" and "), format!("its checksum differs from the one in {MANIFEST}")))
    }

    fn check_wide_fingerprints(&self, shard: &ShardEntry) -> Result<()> {
        let tokens = (&shard.file, self.format.header_bytes(), Some(self.dtype), shard.wide_fingerprint);
        let mask = shard.mask.as_ref().map(|mask| (&mask.file, 0, None, mask.wide_fingerprint));
        for (name, start, dtype, stated) in [tokens].into_iter().chain(mask) {
            let file = self.folder.join(name).open()?;
            let read = |at, out: &mut [u8]| file.read_at(start + at, out).map_err(std::io::Error::other);
            let [_, found] =
                fingerprint_of_bytes(dtype, shard.tokens, read).map_err(|cause| Error::io(&file, cause))?;
            if stated.is_some_and(|stated| stated.0 != found) {
                return Err(Error::damaged(
                    &file,
                    format!("its fingerprint differs from the one in {MANIFEST}"),
                ));
            }
        }
        Ok(())
    }
}

/// Where it costs no request, a file that is missing or resized is found before the first batch.
fn check_size(location: &Location, size: u64) -> Result<()> {
    match location.local_size()? {
        Some(found) if found != size => {
            Err(Error::damaged(location, format!("has {found} bytes, but {MANIFEST} states {size}")))
        }
        _ => Ok(()),
    }
}

fn checksum(file: &OpenFile, offset: u64) -> Result<Hash> {
    let (mut reader, mut hash) = (BufReader::with_capacity(1 << 20, file.reader(offset)), Xxh3::new());
    loop {
        let bytes = reader.fill_buf().map_err(|cause| Error::io(file, cause))?;
        if bytes.is_empty() {
            return Ok(Hash(hash.digest()));
        }
        hash.update(bytes);
        let read = bytes.len();
        reader.consume(read);
    }
}
