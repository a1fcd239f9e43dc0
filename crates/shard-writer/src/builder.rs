//! The public entry point: from a folder and options to a published dataset.

use std::convert::Infallible;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use shard_reader::internal::DefaultMasks;
use shard_reader::manifest::STAGING;

use crate::chat::Chat;
use crate::error::{Error, Result, Writing};
use crate::input::{self, Document, Feed};
use crate::options::{BuildOptions, Existing};
use crate::parts::{finished_parts, part_folder};
use crate::paths::{expand_home, is_url};
use crate::publish::{Publication, check_existing};
use crate::recipe::{Recipe, check_options};
use crate::record::Content;
use crate::report::{Event, Events, Summary};
use crate::rows::{Row, Watcher};
use crate::staging::{Header, Lock, StagedBuild, names_in, stage_tokenizer};
use crate::tokenizer::Tokenizer;
use crate::{pipeline, resume, review};

/// The staging folder of a build that is not in parts.
const WHOLE: &str = "whole";
/// Where sources that cannot be read in place are decoded to.
const CACHE: &str = "cache";

/// One build into one folder.
///
/// A build that is killed, interrupted or out of disk space leaves the folder's dataset as it was.
/// The same call then goes on from the last whole shard, and gives the same bytes.
#[must_use]
pub struct Builder<'a> {
    out: PathBuf,
    options: &'a BuildOptions,
    events: Events<'a>,
}

enum Input<'a> {
    Files(Vec<PathBuf>),
    Rows(Box<dyn Iterator<Item = Result<Row>> + 'a>, &'a Watcher),
}

impl<'a> Builder<'a> {
    /// A build into the folder `out`, which is created if need be. A leading `~` is the home folder.
    pub fn new(out: impl AsRef<Path>, options: &'a BuildOptions) -> Self {
        let out = if out.as_ref().as_os_str().is_empty() { ".".as_ref() } else { out.as_ref() };
        Self { out: expand_home(out), options, events: Events::new() }
    }

    /// Calls `handler` on the calling thread as the build goes. `Break` stops the build with
    /// [`Error::Interrupted`].
    pub fn on_event(mut self, handler: impl FnMut(Event) -> ControlFlow<()> + 'a) -> Self {
        self.events.handler = Box::new(handler);
        self
    }

    /// Builds from files, folders, globs and URLs, in the order given. `-` is stdin.
    pub fn files(mut self, inputs: &[impl AsRef<Path>]) -> Result<Summary> {
        let result =
            self.build(Input::Files(inputs.iter().map(|input| expand_home(input.as_ref())).collect()));
        self.finish(result)
    }

    /// Builds from texts, lists of ids, or records in JSON.
    ///
    /// To go on after a stop, give the same documents from the first: those already stored are
    /// checked against a digest and passed over.
    pub fn documents(self, documents: impl IntoIterator<Item = impl Into<Document>>) -> Result<Summary> {
        self.try_documents(documents.into_iter().map(Ok::<_, Infallible>))
    }

    /// As [`documents`](Self::documents), from an iterator that may fail. Its first error stops the
    /// build, as [`Error::Documents`].
    pub fn try_documents<D, E>(self, documents: impl IntoIterator<Item = Result<D, E>>) -> Result<Summary>
    where
        D: Into<Document>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.try_rows(
            documents
                .into_iter()
                .map(|next| next.map(|document| (document.into(), DefaultMasks::default(), 0))),
        )
    }

    /// As [`try_documents`](Self::try_documents), with the default columns that each document's mask was made of,
    /// and with the number of records that the caller left out just before it.
    #[doc(hidden)]
    pub fn try_rows<E>(
        mut self,
        rows: impl Iterator<Item = Result<(Document, DefaultMasks, u64), E>>,
    ) -> Result<Summary>
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let (rows, watcher) =
            (rows.map(|next| next.map_err(|e| Error::Documents(e.into()))), Watcher::default());
        let result = self.build(Input::Rows(Box::new(rows), &watcher));
        // There is nothing left for the handler to stop.
        let _ = watcher.warn(self.options.spelling, &mut self.events);
        self.finish(result)
    }

    /// Publishes the parts in the folder as one dataset, if all are finished. Of the options, only
    /// `existing` counts.
    pub fn join(self) -> Result<Summary> {
        self.check_out()?;
        let (out, spelling, staging) = (&self.out, self.options.spelling, self.out.join(STAGING));
        let no_parts = || {
            let part = spelling.set("part", "K/N");
            Error::output(out, format!("it holds no parts to join; build them with {part}"))
        };
        if !staging.is_dir() {
            return Err(no_parts());
        }
        let result = Lock::take(&staging).and_then(|_lock| {
            let recovered = Publication::recover(out, spelling, &self.events.warnings)?;
            if let Some(publication) = recovered.filter(|earlier| earlier.is_join) {
                return Ok(publication.summary(0));
            }
            let builds = finished_parts(out, spelling)?.ok_or_else(no_parts)?;
            Ok(Publication::run(out, self.options, &builds, true, &self.events.warnings)?.summary(0))
        });
        tidy(&staging);
        self.finish(result)
    }

    /// Gives the warnings that still wait, also if the build has failed.
    fn finish(mut self, result: Result<Summary>) -> Result<Summary> {
        // There is nothing left for the handler to stop.
        let _ = self.events.flush();
        result.map(|summary| Summary { warnings: self.events.given, example: self.events.example, ..summary })
    }

    fn check_out(&self) -> Result<()> {
        let problem =
            "it is a URL, and a build writes only to a local folder; build there, and then copy the folder";
        if is_url(&self.out) { Err(Error::option("out", problem)) } else { Ok(()) }
    }

    /// Takes the lock, builds, and cleans up.
    fn build(&mut self, input: Input<'_>) -> Result<Summary> {
        self.check_out()?;
        let options = &self.options.with_token_ids()?;
        check_options(options)?;
        let staging = self.out.join(STAGING);
        let folder = staging.join(options.part.map_or(WHOLE.to_owned(), part_folder));
        if !Publication::is_pending(&self.out) {
            check_existing(&self.out, options, None)?;
        }
        let is_new = !self.out.exists();
        // A part takes a lock of its own, and leaves the dataset to `join`.
        let result = Lock::take(if options.part.is_some() { &folder } else { &staging }).and_then(|_lock| {
            let result = self.build_locked(&folder, input, options);
            if result.is_err() && !Publication::is_pending(&self.out) && holds_no_tokens(&folder) {
                let _ = fs::remove_dir_all(&folder);
            }
            result
        });
        // Other parts may be about to use the folders.
        if options.part.is_none() {
            tidy(&staging);
            if is_new && result.is_err() {
                let _ = fs::remove_dir(&self.out);
            }
        }
        result
    }

    fn build_locked(&mut self, folder: &Path, input: Input<'_>, options: &BuildOptions) -> Result<Summary> {
        let (out, events, spelling) = (&self.out, &mut self.events, options.spelling);
        let recovered = match options.part {
            None => Publication::recover(out, spelling, &events.warnings)?,
            Some(_) if Publication::is_pending(out) => {
                return Err(Error::output(
                    out,
                    "an earlier build was stopped in its last step; run that again first",
                ));
            }
            Some(_) => None,
        };
        let earlier = StagedBuild::read(folder)?;
        let tokenizer = resume::tokenizer(earlier.as_ref(), options, events)?;
        let earlier_date = || resume::chat_date(earlier.as_ref(), recovered.as_ref(), out, options);
        let chat = Chat::new(options, &tokenizer, &earlier_date)?;
        let with_first_masks = resume::with_first_masks(earlier.as_ref(), options);
        let stopped = earlier.as_ref().zip(with_first_masks.as_ref());
        let is_rows = matches!(input, Input::Rows(..));
        let (content, mut feed) = input.open(out, options, &tokenizer, stopped, events)?;
        events.flush()?;
        let mut header =
            Header { recipe: Recipe::new(options, &content, &tokenizer)?, listing: feed.listing() };
        header.recipe.chat = chat.as_ref().map(|chat| chat.entry.clone());
        if options.part.is_some() && feed.identity().is_none() {
            return Err(Error::option(
                "part",
                "a stream cannot be shared out; give every part the same files",
            ));
        }
        // The publication that was just finished may be that of this very command.
        if let Some(earlier) = recovered
            && !earlier.is_join
            && earlier.inputs == feed.identity()
            // Overwriting with a stream does no harm twice.
            && (earlier.inputs.is_some() || options.existing != Existing::Overwrite)
            && header.recipe.differences(&earlier.header.recipe, "", "", spelling).is_empty()
        {
            // A stream may or may not be the one that was stored, and appending it twice would be silent.
            let problem = "an earlier build was stopped in its last step, and is now complete; this input \
                           was not read, so run again if it is other data";
            return earlier
                .inputs
                .map(|_| earlier.summary(u64::MAX))
                .ok_or_else(|| Error::output(out, problem));
        }
        check_existing(out, options, Some(&header.recipe))?;
        if !content.holds_ids {
            review::tokenizer_files(&tokenizer, &header.recipe, options, events)?;
        }
        if let Some(chat) = &chat {
            review::chat_template(chat, options, events)?;
        }

        fs::create_dir_all(folder).writing(folder)?;
        let mut staged = StagedBuild { folder: folder.to_owned(), header, records: Vec::new(), done: None };
        if let Some(earlier) = earlier {
            resume::keep_earlier_work(&mut staged, earlier, &mut feed, out, options, events)?;
        }
        if options.part.is_none_or(|part| part.number() == 1) {
            stage_tokenizer(folder, tokenizer.files().or(content.tokenizer_files.as_ref()))?;
        }
        if is_rows && content.is_masked {
            review::default_masks(&staged.header.recipe, spelling, events)?;
        }
        let resumed = staged.shards().count() as u64;
        if staged.done.is_none() {
            staged = pipeline::run(staged, &mut feed, &tokenizer, chat.as_ref(), options, events)?;
        }
        drop(feed);
        let (recipe, counts) =
            (&staged.header.recipe, staged.done.as_ref().map(|done| done.counts).unwrap_or_default());
        review::findings(counts.findings, &tokenizer, recipe, options, events)?;
        review::special_tokens(counts, options, events)?;
        if options.part.is_some() {
            return Ok(recipe.summary(counts, staged.shards().count() as u64, resumed));
        }
        Ok(Publication::run(out, options, &[staged], false, &events.warnings)?.summary(resumed))
    }
}

impl<'a> Input<'a> {
    /// `stopped` is a build that the first release began, with [`resume::with_first_masks`].
    fn open(
        self,
        out: &Path,
        options: &'a BuildOptions,
        tokenizer: &Tokenizer,
        stopped: Option<(&StagedBuild, &'a BuildOptions)>,
        events: &mut Events<'_>,
    ) -> Result<(Content, Feed<'a>)> {
        match self {
            Self::Files(paths) => {
                let cache = out.join(STAGING).join(CACHE);
                let (content, feed) = input::open(&paths, out, &cache, options, tokenizer, events)?;
                // A mask is part of the identity of token files, so with a new one they seem to be other files.
                if let Some((stopped, as_then)) = stopped
                    && !content.default_masks.without(DefaultMasks::LABELS).is_empty()
                    && feed.identity().is_some()
                    && !resume::began_with(stopped, &feed)
                    && let Ok(opened) = input::open(&paths, out, &cache, as_then, tokenizer, events)
                    && resume::began_with(stopped, &opened.1)
                {
                    review::ignored_masks(content.default_masks, events)?;
                    return Ok(opened);
                }
                Ok((content, feed))
            }
            Self::Rows(rows, watcher) => {
                // A mask is part of the digest by which a stopped build knows its documents.
                let drops_masks = stopped.is_some_and(|(stopped, _)| resume::was_of_bare_ids(stopped));
                let (content, feed) =
                    input::from_documents(rows.map(move |row| Ok(watcher.pass(row?, drops_masks))), options)?;
                Ok((
                    Content {
                        default_masks: content.default_masks.with(watcher.default_masks.get()),
                        ..content
                    },
                    feed,
                ))
            }
        }
    }
}

/// Whether a build's folder is sure to hold nothing worth keeping.
fn holds_no_tokens(folder: &Path) -> bool {
    StagedBuild::read(folder)
        .is_ok_and(|staged| staged.iter().flat_map(StagedBuild::shards).all(|shard| shard.entry.tokens == 0))
}

/// Removes the staging folder unless it holds work.
fn tidy(staging: &Path) {
    if names_in(staging).is_ok_and(|names| names.iter().all(|name| name == CACHE)) {
        let _ = fs::remove_dir_all(staging.join(CACHE));
        let _ = fs::remove_dir(staging);
    }
}
