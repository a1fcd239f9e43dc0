//! Decides where shards end, and hands each finished one to the journal.

use std::path::Path;

use crossbeam_channel::Sender;

use super::shard::{DoesNotFit, ShardFiles};

use super::{Task, Token};
use crate::error::{Error, Result};
use crate::recipe::Recipe;
use crate::record::RecordOrigin;
use crate::staging::{FinishedShard, ResumePoint, ShardCursor};

/// Takes tokens and document ends, and fills one shard after the other.
pub(crate) struct Sink<'a> {
    pub state: ShardCursor,
    /// The start of the chunk being stored. If a shard ends now, a later run goes on from there.
    pub resume_point: ResumePoint,
    /// The name of the input being stored, for errors.
    pub input: String,
    /// That of the document being stored.
    pub origin: RecordOrigin,
    recipe: &'a Recipe,
    folder: &'a Path,
    /// Shards that an earlier run finished. Their tokens are counted, and not written again.
    finished: u64,
    files: Option<ShardFiles<'a>>,
    syncer: Sender<Task>,
}

impl<'a> Sink<'a> {
    pub fn new(
        recipe: &'a Recipe,
        folder: &'a Path,
        resume_point: ResumePoint,
        finished: u64,
        syncer: Sender<Task>,
    ) -> Self {
        Self {
            state: resume_point.shard,
            resume_point,
            input: String::new(),
            origin: RecordOrigin::default(),
            recipe,
            folder,
            finished,
            files: None,
            syncer,
        }
    }

    /// Stores tokens. An empty `mask` stands for ones.
    pub fn push<T: Token>(&mut self, mut tokens: &[T], mut mask: &[u8]) -> Result<()> {
        while !tokens.is_empty() {
            // A full shard stays open until more comes, so a document that ends with it ends in it.
            let may_end = !(self.recipe.whole_documents && self.state.in_document);
            if may_end && self.state.tokens >= self.recipe.shard_tokens {
                self.close()?;
            }
            let room = if self.recipe.whole_documents {
                u64::MAX
            } else {
                self.recipe.shard_tokens - self.state.tokens
            };
            let count = room.min(tokens.len() as u64) as usize;
            let flags = mask.get(..count).unwrap_or_default();
            if let Some(files) = self.files()?
                && let Err(DoesNotFit(token)) = files.push(&tokens[..count], flags)?
            {
                return Err(self.recipe.does_not_fit(&self.input, token));
            }
            (tokens, mask) = (&tokens[count..], &mask[flags.len()..]);
            self.state.tokens += count as u64;
            self.state.in_document = true;
        }
        Ok(())
    }

    pub fn end_document(&mut self) -> Result<()> {
        let (end, origin) = (self.state.tokens, std::mem::take(&mut self.origin));
        if let Some(files) = self.files()? {
            files.end_document(end, origin)?;
        }
        self.state.in_document = false;
        if self.state.ends_with_document { self.close() } else { Ok(()) }
    }

    /// Ends the shard here, because a shard of the input ends here.
    pub fn end_shard(&mut self) -> Result<()> {
        self.state.ends_with_document = true;
        if self.recipe.whole_documents && self.state.in_document { Ok(()) } else { self.close() }
    }

    /// Ends the last shard, and returns its record if there is one.
    pub fn finish(mut self) -> Result<Option<FinishedShard>> {
        if !self.state.started {
            return Ok(None);
        }
        self.seal()
    }

    /// The current shard's files. `None` while passing over shards that an earlier run finished.
    fn files(&mut self) -> Result<Option<&mut ShardFiles<'a>>> {
        self.state.started = true;
        if self.files.is_none() && self.state.shard >= self.finished {
            self.files =
                Some(ShardFiles::create(self.recipe, self.folder, self.state.shard, self.syncer.clone())?);
        }
        Ok(self.files.as_mut())
    }

    /// Finishes the files of the current shard.
    fn seal(&mut self) -> Result<Option<FinishedShard>> {
        self.files()?;
        let Some(files) = self.files.take() else { return Ok(None) };
        let entry = files.finish(self.state.tokens, &self.origin)?;
        Ok(Some(FinishedShard { entry, resume_point: self.resume_point }))
    }

    /// Finishes the current shard, records it in the journal, and moves on to the next.
    fn close(&mut self) -> Result<()> {
        if let Some(record) = self.seal()? {
            // The syncer is gone only after an error of its own, which is the one that is reported.
            self.syncer.send(Task::Journal(Box::new(record))).map_err(|_| Error::Interrupted)?;
        }
        self.state = ShardCursor {
            shard: self.state.shard + 1,
            in_document: self.state.in_document,
            ..ShardCursor::default()
        };
        Ok(())
    }
}
