//! Reads some columns of a Parquet or Arrow file, local or remote, batch by batch.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::reader::{ChunkReader, Length};
use shard_reader::internal::RemoteInput;

use super::file::InputFile;
use super::stream::Counted;
use crate::error::{Error, Result};
use crate::options::InputFormat;
use crate::record::CHUNK_BYTES;

type Failure = Box<dyn std::error::Error>;

/// What closes a whole Arrow stream. One that was cut between batches would still parse.
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
/// How much is fetched past a remote Parquet page, since the next pages of its column lie there.
const READ_AHEAD: u64 = 8 << 20;

/// A file whose schema is known.
pub(super) struct Table {
    name: String,
    size: u64,
    opened: Opened,
}

enum Opened {
    Parquet(Box<ParquetRecordBatchReaderBuilder<TableFile>>),
    /// With the number of bytes read so far.
    Arrow(Box<dyn RecordBatchReader>, Arc<AtomicU64>),
}

/// The batches of a table.
pub(super) struct Batches {
    pub name: String,
    size: u64,
    reader: Box<dyn RecordBatchReader>,
    progress: Progress,
    /// The columns to take from each batch, unless the reader gives only those.
    columns: Option<Vec<usize>>,
}

enum Progress {
    /// By the rows of the table.
    Rows(u64),
    Bytes(Arc<AtomicU64>),
}

impl Table {
    pub fn open(file: &InputFile, format: InputFormat) -> Result<Self> {
        let (name, size) = (file.name(), file.size.unwrap_or(0));
        let opened = catch_panic(&name, || {
            let stored = match &file.remote {
                Some(remote) => TableFile::Remote(remote.clone()),
                None => TableFile::Local(File::open(&file.path)?),
            };
            match format {
                InputFormat::Parquet => {
                    Ok(Opened::Parquet(ParquetRecordBatchReaderBuilder::try_new(stored)?.into()))
                }
                _ => open_arrow(stored.reader(0)?),
            }
        })?;
        Ok(Self { name, size, opened })
    }

    pub fn schema(&self) -> SchemaRef {
        match &self.opened {
            Opened::Parquet(builder) => builder.schema().clone(),
            Opened::Arrow(reader, _) => reader.schema(),
        }
    }

    /// Reads the top-level `columns` with these numbers, which must rise.
    pub fn read(self, columns: Vec<usize>) -> Result<Batches> {
        let Self { name, size, opened } = self;
        let builder = match opened {
            Opened::Arrow(reader, count) => {
                return Ok(Batches {
                    name,
                    size,
                    reader,
                    progress: Progress::Bytes(count),
                    columns: Some(columns),
                });
            }
            Opened::Parquet(builder) => builder,
        };
        let rows = builder.metadata().file_metadata().num_rows().max(1) as u64;
        let bytes = builder.metadata().row_groups().iter().map(|group| group.total_byte_size().max(0) as u64);
        // Rows may be whole books, so a batch is sized by bytes.
        let row_bytes = (bytes.fold(0, u64::saturating_add) / rows).max(1);
        let batch_rows = (CHUNK_BYTES as u64 / row_bytes).clamp(1, 1024) as usize;
        let only = ProjectionMask::roots(builder.parquet_schema(), columns);
        let reader =
            catch_panic(&name, || Ok(builder.with_projection(only).with_batch_size(batch_rows).build()?))?;
        Ok(Batches { name, size, reader: Box::new(reader), progress: Progress::Rows(rows), columns: None })
    }
}

impl Batches {
    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        catch_panic(&self.name, || match (self.reader.next().transpose()?, &self.columns) {
            (Some(batch), Some(columns)) => Ok(Some(batch.project(columns)?)),
            (batch, _) => Ok(batch),
        })
    }

    /// About how much of the file the first `rows_read` rows take.
    pub fn bytes_read(&self, rows_read: u64) -> u64 {
        let bytes = match &self.progress {
            Progress::Rows(rows) => {
                (u128::from(self.size) * u128::from(rows_read) / u128::from(*rows)) as u64
            }
            Progress::Bytes(count) => count.load(Ordering::Relaxed),
        };
        bytes.min(self.size)
    }
}

fn open_arrow(mut file: Box<dyn ReadSeek>) -> Result<Opened, Failure> {
    let (mut first, mut last) = ([0; 6], [0; 8]);
    file.read_exact(&mut first)?;
    file.seek(SeekFrom::End(-8))?;
    file.read_exact(&mut last)?;
    file.rewind()?;
    let count = Arc::default();
    let reader = BufReader::new(Counted { inner: file, count: Arc::clone(&count) });
    if &first == b"ARROW1" {
        Ok(Opened::Arrow(Box::new(FileReader::try_new(reader, None)?), count))
    } else if last == END_OF_STREAM {
        Ok(Opened::Arrow(Box::new(StreamReader::try_new(reader, None)?), count))
    } else {
        Err("it does not end as an Arrow stream does".into())
    }
}

/// The Arrow crates panic on some damaged files, where they return errors for others.
pub(super) fn catch_panic<T>(name: &str, read: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
    let result =
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err("its structure is broken".into()));
    result.map_err(|error| {
        Error::input(name, format!("cannot read it ({error}); if it is damaged, copy it again"))
    })
}

trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

enum TableFile {
    Local(File),
    Remote(RemoteInput),
}

impl TableFile {
    fn reader(&self, offset: u64) -> io::Result<Box<dyn ReadSeek>> {
        match self {
            Self::Local(file) => {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(Box::new(file))
            }
            Self::Remote(file) => Ok(Box::new(file.reader(offset))),
        }
    }
}

impl Length for TableFile {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => file.len(),
            Self::Remote(file) => file.size(),
        }
    }
}

impl ChunkReader for TableFile {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(Box::new(BufReader::new(self.reader(start)?)))
    }

    fn get_bytes(&self, start: u64, len: usize) -> parquet::errors::Result<Bytes> {
        let file = match self {
            Self::Local(file) => return file.get_bytes(start, len),
            Self::Remote(file) => file,
        };
        // A damaged length must not be allocated.
        let mut bytes = vec![0; len.min(file.size().saturating_add(1) as usize)];
        file.advise(start, bytes.len() as u64 + READ_AHEAD);
        file.reader(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
