//! Writes the origins of a shard's documents, as [`OriginBlock`]s.

use std::io::Write;
use std::sync::Arc;

use shard_reader::manifest::{OriginBlock, OriginsEntry};

use super::file::ChecksummedFile;
use crate::error::{Result, Writing};
use crate::record::RecordOrigin;

pub(super) struct OriginWriter {
    file: ChecksummedFile,
    block: OriginBlock,
    /// The input file of the block's last document.
    input: Option<Arc<str>>,
    /// Where each finished block ends in the file.
    block_ends: Vec<u64>,
    documents: u64,
}

impl OriginWriter {
    pub fn new(file: ChecksummedFile) -> Self {
        Self { file, block: OriginBlock::default(), input: None, block_ends: Vec::new(), documents: 0 }
    }

    pub fn push(&mut self, RecordOrigin { file, record, fields }: RecordOrigin) -> Result<()> {
        match self.block.files.last_mut() {
            Some((_, run)) if file == self.input => *run += 1,
            _ => {
                self.block.files.push((file.as_deref().map(String::from), 1));
                self.input = file;
            }
        }
        self.block.records.push(record);
        self.block.fields.push(fields);
        self.documents += 1;
        if self.block.records.len() == OriginBlock::DOCUMENTS { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        let (block, buffer) = (&mut self.block, &mut self.file.buffer);
        if block.fields.iter().all(Option::is_none) {
            block.fields.clear();
        }
        let before = buffer.len();
        serde_json::to_writer(&mut *buffer, block).expect("a block has only strings as keys");
        buffer.push(b'\n');
        self.block_ends.push(self.block_ends.last().unwrap_or(&0) + (buffer.len() - before) as u64);
        block.files.clear();
        block.records.clear();
        block.fields.clear();
        self.file.flush_if_full()
    }

    pub fn finish(mut self) -> Result<OriginsEntry> {
        if !self.block.records.is_empty() {
            self.end_block()?;
        }
        self.file.buffer.extend(self.block_ends.iter().flat_map(|end| end.to_le_bytes()));
        self.file.flush().writing(&self.file.path)?;
        let bytes = self.block_ends.last().unwrap_or(&0) + size_of_val(&self.block_ends[..]) as u64;
        self.file.close().map(|(file, checksum)| OriginsEntry {
            file,
            documents: self.documents,
            bytes,
            checksum,
        })
    }
}
