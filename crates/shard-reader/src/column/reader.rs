//! Reads a column outside the bound on open files, for fingerprints and for scans from front to back.

use std::ops::Range;

use super::{Backing, Column};
use crate::storage::{CacheKind, EntryName, OpenFile, cache_key};
use crate::types::{Error, Result};

/// How many integers a scan handles at a time.
const SCAN_LEN: u64 = 32 << 10;

/// A column with a descriptor of its own. It maps nothing and evicts nothing.
pub(crate) struct ColumnReader<'a> {
    column: &'a Column,
    file: Option<OpenFile>,
}

impl<'a> ColumnReader<'a> {
    pub(super) fn open(column: &'a Column) -> Result<Self> {
        Ok(Self { column, file: column.file().map(|file| file.open()).transpose()? })
    }

    pub(super) fn open_whole(column: &'a Column) -> Result<Self> {
        Ok(Self { column, file: column.file().map(|file| file.open_whole()).transpose()? })
    }

    pub fn read(&self, at: u64, out: &mut [i64]) -> Result<()> {
        self.read_beside(self.column, at, out)
    }

    /// Reads this column, or another in the same file.
    pub fn read_beside(&self, column: &Column, at: u64, out: &mut [i64]) -> Result<()> {
        match (&self.file, &column.backing) {
            (Some(file), _) => return column.read_from(file, at, out),
            (_, Backing::Memory(bytes)) => {
                _ = column.dtype.widen(&(**bytes).as_ref()[column.locate(at).offset as usize..], out)
            }
            (_, Backing::Custom(shard)) => {
                shard.read(at, out).map_err(|cause| Error::Io { path: shard.name().into(), cause })?
            }
            (_, Backing::Hole(path)) => return Err(Error::Excluded { path: path.to_string() }),
            (None, Backing::File(_)) => unreachable!("a reader of a file has it open"),
        }
        Ok(())
    }

    /// Calls `f` with consecutive chunks of `range`, each with its offset.
    pub fn scan(&self, range: Range<u64>, mut f: impl FnMut(u64, &[i64]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0; (range.end - range.start).min(SCAN_LEN) as usize];
        for at in range.clone().step_by(SCAN_LEN as usize) {
            let chunk = &mut buffer[..(range.end - at).min(SCAN_LEN) as usize];
            self.read(at, chunk)?;
            f(at, chunk)?;
        }
        self.file.as_ref().map_or(Ok(()), OpenFile::check_unchanged)
    }

    /// The name of an entry that is made from this column. `None` for a column that is in no file.
    pub fn entry_name(&self, kind: CacheKind) -> Option<EntryName> {
        self.file.as_ref().map(|file| file.entry_name(kind, (self.column.offset, self.column.dtype)))
    }

    /// Changes whenever the column's file does. `None` for a column that is in no file.
    pub fn content_key(&self) -> Option<u128> {
        let column = self.column;
        self.file.as_ref().map(|file| cache_key(file.content_key(), (column.offset, column.dtype)))
    }
}
