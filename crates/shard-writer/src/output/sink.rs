//! Decides where shards end, and hands each finished one to the journal.

mod headers;
mod shard;
mod syncer;

use std::path::Path;

use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};
pub(crate) use shard::Token;
use shard::{Misfit, ShardFiles};
pub(crate) use syncer::{Task, run_syncer};

use crate::journal::{Mark, Record};
use crate::plan::Plan;
use crate::{Error, Result};

/// Where in the shards a build is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Filling {
    shard: u64,
    tokens: u64,
    /// Whether anything, if only an empty document, is in this shard.
    started: bool,
    in_document: bool,
    /// A source's shard ended inside a document that must stay whole.
    edge_pending: bool,
}

pub(crate) struct Sink<'a> {
    pub state: Filling,
    /// The chunk being stored, which a shard that ends now goes on from.
    pub mark: Mark,
    pub input: String,
    plan: &'a Plan,
    folder: &'a Path,
    /// Shards that an earlier run finished. Their tokens are counted, and not written again.
    finished: u64,
    files: Option<ShardFiles<'a>>,
    syncer: Sender<Task>,
}

impl<'a> Sink<'a> {
    pub fn new(plan: &'a Plan, folder: &'a Path, mark: Mark, finished: u64, syncer: Sender<Task>) -> Self {
        Self { state: mark.filling, mark, input: String::new(), plan, folder, finished, files: None, syncer }
    }

    /// Stores tokens. An empty `mask` stands for ones.
    pub fn push<T: Token>(&mut self, mut tokens: &[T], mut mask: &[u8]) -> Result<()> {
        while !tokens.is_empty() {
            // A full shard stays open until more comes, so a document that ends with it ends in it.
            let may_end = !(self.plan.whole_documents && self.state.in_document);
            if may_end && self.state.tokens >= self.plan.shard_tokens {
                self.close()?;
            }
            let room =
                if self.plan.whole_documents { u64::MAX } else { self.plan.shard_tokens - self.state.tokens };
            let count = room.min(tokens.len() as u64) as usize;
            let flags = mask.get(..count).unwrap_or_default();
            if let Some(files) = self.files()?
                && let Err(Misfit(token)) = files.push(&tokens[..count], flags)?
            {
                return Err(self.plan.does_not_fit(&self.input, token));
            }
            (tokens, mask) = (&tokens[count..], &mask[flags.len()..]);
            self.state.tokens += count as u64;
            self.state.in_document = true;
        }
        Ok(())
    }

    pub fn end_document(&mut self) -> Result<()> {
        let end = self.state.tokens;
        if let Some(files) = self.files()? {
            files.end_document(end)?;
        }
        self.state.in_document = false;
        if self.state.edge_pending { self.close() } else { Ok(()) }
    }

    /// Ends the shard here, as the source's does.
    pub fn edge(&mut self) -> Result<()> {
        self.state.edge_pending = true;
        if self.plan.whole_documents && self.state.in_document { Ok(()) } else { self.close() }
    }

    /// Ends the last shard, and returns its record if there is one.
    pub fn finish(mut self) -> Result<Option<Record>> {
        if !self.state.started {
            return Ok(None);
        }
        self.seal()
    }

    fn files(&mut self) -> Result<Option<&mut ShardFiles<'a>>> {
        self.state.started = true;
        if self.files.is_none() && self.state.shard >= self.finished {
            self.files =
                Some(ShardFiles::create(self.plan, self.folder, self.state.shard, self.syncer.clone())?);
        }
        Ok(self.files.as_mut())
    }

    fn seal(&mut self) -> Result<Option<Record>> {
        self.files()?;
        let Some(files) = self.files.take() else { return Ok(None) };
        let entry = files.finish(self.state.tokens)?;
        Ok(Some(Record { entry, mark: self.mark }))
    }

    fn close(&mut self) -> Result<()> {
        if let Some(record) = self.seal()? {
            // The syncer is gone only after an error of its own, which is the one that is reported.
            self.syncer.send(Task::Record(Box::new(record))).map_err(|_| Error::Interrupted)?;
        }
        self.state = Filling {
            shard: self.state.shard + 1,
            in_document: self.state.in_document,
            ..Filling::default()
        };
        Ok(())
    }
}
