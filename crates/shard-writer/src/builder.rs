//! The public entry point: from a folder and options to a published dataset.

use std::convert::Infallible;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use shard_reader::manifest::STAGING;

use crate::error::{Error, Result, Writing, list};
use crate::input::{self, Document, Feed};
use crate::options::{BuildOptions, Existing, Part};
use crate::pipeline;
use crate::publish::{Publication, check_existing};
use crate::recipe::{Recipe, check_options};
use crate::record::Content;
use crate::report::{Event, Events, Summary};
use crate::spelling::Spelling;
use crate::staging::{Header, Lock, ResumePoint, StagedBuild, names_in};
use crate::tokenizer::Tokenizer;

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

impl<'a> Builder<'a> {
    /// A build into the folder `out`, which is created if need be.
    pub fn new(out: impl AsRef<Path>, options: &'a BuildOptions) -> Self {
        let out = if out.as_ref().as_os_str().is_empty() { ".".as_ref() } else { out.as_ref() };
        Self {
            out: out.to_owned(),
            options,
            events: Events { handler: Box::new(|_| ControlFlow::Continue(())), warnings: Default::default() },
        }
    }

    /// Calls `handler` on the calling thread as the build goes. `Break` stops the build with
    /// [`Error::Interrupted`].
    pub fn on_event(mut self, handler: impl FnMut(Event) -> ControlFlow<()> + 'a) -> Self {
        self.events.handler = Box::new(handler);
        self
    }

    /// Builds from files, folders and globs, in the order given. `-` is stdin.
    pub fn files(self, inputs: &[impl AsRef<Path>]) -> Result<Summary> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.as_ref().to_owned()).collect();
        let (out, options) = (self.out.clone(), self.options);
        let cache = out.join(STAGING).join(CACHE);
        self.build(|tokenizer, events| input::open(&inputs, &out, &cache, options, tokenizer, events))
    }

    /// Builds from texts or lists of ids.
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
        let documents =
            documents.into_iter().map(|next| next.map(D::into).map_err(|e| Error::Documents(e.into())));
        self.build(|_, _| input::from_documents(documents))
    }

    /// Publishes the parts in the folder as one dataset, if all are finished. Of the options, only
    /// `existing` counts.
    pub fn join(self) -> Result<Summary> {
        let staging = self.out.join(STAGING);
        let spelling = self.options.spelling;
        let no_parts = || {
            let part = spelling.set("part", "K/N");
            Error::output(&self.out, format!("it holds no parts to join; build them with {part}"))
        };
        if !staging.is_dir() {
            return Err(no_parts());
        }
        let result = Lock::take(&staging).and_then(|_lock| {
            if let Some(publication) =
                Publication::recover(&self.out, spelling)?.filter(|earlier| earlier.is_join)
            {
                return Ok(publication.summary(0));
            }
            let builds = finished_parts(&self.out, spelling)?.ok_or_else(no_parts)?;
            Ok(Publication::run(&self.out, self.options, &builds, true)?.summary(0))
        });
        tidy(&staging);
        result
    }

    /// Takes the lock, builds, and cleans up. `open` is called under the lock, and opens the input.
    fn build<'f>(
        mut self,
        open: impl FnOnce(&Tokenizer, &mut Events<'_>) -> Result<(Content, Feed<'f>)>,
    ) -> Result<Summary> {
        check_options(self.options)?;
        let staging = self.out.join(STAGING);
        let folder = staging.join(self.options.part.map_or(WHOLE.to_owned(), part_folder));
        if !Publication::is_pending(&self.out) {
            check_existing(&self.out, self.options, None)?;
        }
        let is_new = !self.out.exists();
        // A part takes a lock of its own, and leaves the dataset to `join`.
        let result =
            Lock::take(if self.options.part.is_some() { &folder } else { &staging }).and_then(|_lock| {
                let result = self.build_locked(&folder, open);
                if result.is_err() && !Publication::is_pending(&self.out) && holds_no_tokens(&folder) {
                    let _ = fs::remove_dir_all(&folder);
                }
                result
            });
        // Other parts may be about to use the folders.
        if self.options.part.is_none() {
            tidy(&staging);
            if is_new && result.is_err() {
                let _ = fs::remove_dir(&self.out);
            }
        }
        result
    }

    fn build_locked<'f>(
        &mut self,
        folder: &Path,
        open: impl FnOnce(&Tokenizer, &mut Events<'_>) -> Result<(Content, Feed<'f>)>,
    ) -> Result<Summary> {
        let (out, options) = (&self.out, self.options);
        let recovered = match options.part {
            None => Publication::recover(out, options.spelling)?,
            Some(_) if Publication::is_pending(out) => {
                return Err(Error::output(
                    out,
                    "an earlier build was stopped in its last step; run that again first",
                ));
            }
            Some(_) => None,
        };
        let tokenizer = options.tokenizer.clone().unwrap_or_else(Tokenizer::bytes);
        let (content, mut feed) = open(&tokenizer, &mut self.events)?;
        let header = Header { recipe: Recipe::new(options, &content, &tokenizer)?, listing: feed.listing() };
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
            && header.recipe.differences(&earlier.header.recipe, "", "", options.spelling).is_empty()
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

        fs::create_dir_all(folder).writing(folder)?;
        let mut staged = self.earlier_work(folder, header, &mut feed)?;
        let resumed = staged.shards().count() as u64;
        if staged.done.is_none() {
            staged = pipeline::run(staged, &mut feed, &tokenizer, options, &mut self.events)?;
        }
        drop(feed);
        match (options.part, &staged.done) {
            (Some(_), Some(done)) => Ok(Summary::new(
                done.counts,
                staged.shards().count() as u64,
                resumed,
                staged.header.recipe.dtype,
            )),
            _ => Ok(Publication::run(&self.out, options, &[staged], false)?.summary(resumed)),
        }
    }

    /// The shards of an earlier run in `folder` that are still valid. `feed` is moved to where they end.
    fn earlier_work(&mut self, folder: &Path, header: Header, feed: &mut Feed<'_>) -> Result<StagedBuild> {
        let mut staged = StagedBuild { folder: folder.to_owned(), header, records: Vec::new(), done: None };
        let Some(earlier) = StagedBuild::read(folder)? else { return Ok(staged) };
        let had = earlier.shards().count();
        let differences =
            staged.header.recipe.differences(&earlier.header.recipe, "there", "now", self.options.spelling);
        if !differences.is_empty() && had > 0 && self.options.existing != Existing::Overwrite {
            let problem = format!(
                "it holds {had} shards of an unfinished build with other settings: {}; run that as before to \
                 go on with it, or delete {} to start anew ({} does so too)",
                differences.join(", "),
                folder.display(),
                self.options.spelling.set("existing", "overwrite")
            );
            return Err(Error::output(&self.out, problem));
        }
        if differences.is_empty() && earlier.header.listing == staged.header.listing {
            // Without `skip_bad`, work that passed over a bad record has to meet it again.
            let is_allowed = |bad| self.options.skip_bad || bad == 0;
            let same_files = |inputs: Option<u64>| inputs.is_some() && inputs == feed.identity();
            staged.done = earlier.done.filter(|done| same_files(done.inputs) && is_allowed(done.counts.bad));
            staged.records = earlier.records;
            let is_good = |resume_point: &ResumePoint| {
                feed.has_same_files(&resume_point.position) && is_allowed(resume_point.shaper.counts.bad)
            };
            staged
                .records
                .truncate(staged.records.iter().take_while(|record| is_good(&record.resume_point)).count());
        }
        if let Some(last) = staged.records.last().filter(|_| staged.done.is_none())
            && !feed.seek(&last.resume_point.position, folder, &mut self.events)?
        {
            staged.records.clear();
        }
        let kept = staged.shards().count();
        if kept > 0 {
            self.events.note(format!("going on from an earlier run: {kept} shards are already finished"))?;
        } else if had > 0 {
            self.events
                .note(format!("starting anew: the input or settings of {had} earlier shards have changed"))?;
        }
        Ok(staged)
    }
}

/// Whether a build's folder is sure to hold nothing worth keeping.
fn holds_no_tokens(folder: &Path) -> bool {
    StagedBuild::read(folder)
        .is_ok_and(|staged| staged.iter().flat_map(StagedBuild::shards).all(|shard| shard.entry.tokens == 0))
}

fn part_folder(part: Part) -> String {
    format!("part-{}-of-{}", part.number(), part.count())
}

/// The work of all parts in order, or why they cannot be joined. `None` if there is no part.
fn finished_parts(out: &Path, spelling: Spelling) -> Result<Option<Vec<StagedBuild>>> {
    let staging = out.join(STAGING);
    let parse = |name: String| name.strip_prefix("part-")?.replace("-of-", "/").parse::<Part>().ok();
    let counts: std::collections::BTreeSet<_> =
        names_in(&staging)?.into_iter().filter_map(parse).map(Part::count).collect();
    let Some(&count) = counts.first() else { return Ok(None) };
    if counts.len() > 1 {
        let problem =
            format!("it holds parts of builds in {} parts; delete the folders of all but one", list(counts));
        return Err(Error::output(&staging, problem));
    }
    let (mut builds, mut missing) = (Vec::<StagedBuild>::new(), Vec::new());
    for number in 1..=count {
        match StagedBuild::read(&staging.join(part_folder(Part::new(number, count)?)))? {
            Some(staged) if staged.done.is_some() => builds.push(staged),
            _ => missing.push(number),
        }
    }
    if !missing.is_empty() {
        return Err(Error::MissingParts { out: out.to_owned(), missing, count });
    }
    for (number, staged) in (1..).zip(&builds) {
        let (first, here) = (&builds[0].header, format!("in part {number}"));
        let mut differences = staged.header.recipe.differences(&first.recipe, "in part 1", &here, spelling);
        if staged.header.listing != first.listing {
            differences.push(format!("part {number} was given other input files than part 1"));
        }
        if !differences.is_empty() {
            let problem =
                format!("cannot join: {}; build all parts with one command", differences.join(", "));
            return Err(Error::output(out, problem));
        }
    }
    Ok(Some(builds))
}

/// Removes the staging folder unless it holds work.
fn tidy(staging: &Path) {
    if names_in(staging).is_ok_and(|names| names.iter().all(|name| name == CACHE)) {
        let _ = fs::remove_dir_all(staging.join(CACHE));
        let _ = fs::remove_dir(staging);
    }
}
