//! The way in: from a folder and options to a published dataset.

use std::convert::Infallible;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use shard_reader::manifest::STAGING;

use crate::error::{Writing, list};
use crate::input::{self, Content, Feed};
use crate::journal::{Header, Lock, Work};
use crate::plan::{self, Plan};
use crate::publish::{Publication, check_existing, names_in};
use crate::{BuildOptions, Document, Error, Event, Existing, Part, Result, Summary, Tokenizer, pipeline};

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

pub(crate) struct Events<'a>(Box<dyn FnMut(Event) -> ControlFlow<()> + 'a>);

impl Events<'_> {
    pub fn send(&mut self, event: Event) -> Result<()> {
        if (self.0)(event).is_break() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn note(&mut self, note: impl ToString) -> Result<()> {
        self.send(Event::Note(note.to_string()))
    }
}

impl<'a> Builder<'a> {
    /// A build into the folder `out`, which is created if need be.
    pub fn new(out: impl AsRef<Path>, options: &'a BuildOptions) -> Self {
        let out = if out.as_ref().as_os_str().is_empty() { ".".as_ref() } else { out.as_ref() };
        Self { out: out.to_owned(), options, events: Events(Box::new(|_| ControlFlow::Continue(()))) }
    }

    /// Calls `handler` on the calling thread as the build goes. `Break` stops the build with
    /// [`Error::Interrupted`].
    pub fn on_event(mut self, handler: impl FnMut(Event) -> ControlFlow<()> + 'a) -> Self {
        self.events = Events(Box::new(handler));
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
        let no_parts = || Error::output(&self.out, "it holds no parts to join; build them with --part K/N");
        if !staging.is_dir() {
            return Err(no_parts());
        }
        let result = Lock::take(&staging).and_then(|_lock| {
            if let Some(publication) = Publication::recover(&self.out)?.filter(|earlier| earlier.is_join) {
                return Ok(publication.summary(0));
            }
            let works = finished_parts(&self.out)?.ok_or_else(no_parts)?;
            Ok(Publication::run(&self.out, self.options.existing, &works, true)?.summary(0))
        });
        tidy(&staging);
        result
    }

    fn build<'f>(
        mut self,
        open: impl FnOnce(&Tokenizer, &mut Events<'_>) -> Result<(Content, Feed<'f>)>,
    ) -> Result<Summary> {
        plan::check(self.options)?;
        let staging = self.out.join(STAGING);
        let folder = staging.join(self.options.part.map_or(WHOLE.to_owned(), part_folder));
        if !Publication::is_pending(&self.out) {
            check_existing(&self.out, self.options.existing, None)?;
        }
        let is_new = !self.out.exists();
        // A part takes a lock of its own, and leaves the dataset to `join`.
        let result = Lock::take(if self.options.part.is_some() { &folder } else { &staging }).and_then(|_lock| {
            let result = self.build_locked(&folder, open);
            let holds_nothing = || matches!(Work::read(&folder), Ok(work) if work.as_ref().is_none_or(|work| work.shards().all(|record| record.entry.tokens == 0)));
            if result.is_err() && !Publication::is_pending(&self.out) && holds_nothing() {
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
            None => Publication::recover(out)?,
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
        let header = Header { plan: Plan::new(options, &content, &tokenizer)?, listing: feed.listing() };
        if options.part.is_some() && feed.identity().is_none() {
            return Err(Error::option(
                "--part",
                "a stream cannot be shared out; give every part the same files",
            ));
        }
        if let Some(earlier) = recovered
            && !earlier.is_join
            && earlier.inputs == feed.identity()
            // Overwriting with a stream does no harm twice.
            && (earlier.inputs.is_some() || options.existing != Existing::Overwrite)
            && header.plan.differences(&earlier.header.plan, "", "").is_empty()
        {
            // A stream may or may not be the one that was stored, and appending it twice would be silent.
            let problem = "an earlier build was stopped in its last step, and is now complete; this input \
                           was not read, so run again if it is other data";
            return earlier
                .inputs
                .map(|_| earlier.summary(u64::MAX))
                .ok_or_else(|| Error::output(out, problem));
        }
        check_existing(out, options.existing, Some(&header.plan))?;

        fs::create_dir_all(folder).writing(folder)?;
        let mut work = self.earlier_work(folder, header, &mut feed)?;
        let resumed = work.shards().count() as u64;
        if work.done.is_none() {
            work = pipeline::run(work, &mut feed, &tokenizer, options, &mut self.events)?;
        }
        drop(feed);
        match (options.part, &work.done) {
            (Some(_), Some(done)) => {
                Ok(Summary::new(done.counts, work.shards().count() as u64, resumed, work.header.plan.dtype))
            }
            _ => Ok(Publication::run(&self.out, options.existing, &[work], false)?.summary(resumed)),
        }
    }

    /// What of an earlier run in `folder` still holds, with `feed` moved to where that ends.
    fn earlier_work(&mut self, folder: &Path, header: Header, feed: &mut Feed<'_>) -> Result<Work> {
        let mut work = Work { folder: folder.to_owned(), header, records: Vec::new(), done: None };
        let Some(earlier) = Work::read(folder)? else { return Ok(work) };
        let had = earlier.shards().count();
        let differences = work.header.plan.differences(&earlier.header.plan, "there", "now");
        if !differences.is_empty() && had > 0 && self.options.existing != Existing::Overwrite {
            let problem = format!(
                "it holds {had} shards of an unfinished build with other settings: {}; run that as before to \
                 go on with it, or delete {} to start anew (--overwrite does so too)",
                differences.join(", "),
                folder.display()
            );
            return Err(Error::output(&self.out, problem));
        }
        if differences.is_empty() && earlier.header.listing == work.header.listing {
            // Without `skip_bad`, work that passed over a bad record has to meet it again.
            let is_allowed = |bad| self.options.skip_bad || bad == 0;
            let same_files = |inputs: Option<u64>| inputs.is_some() && inputs == feed.identity();
            work.done = earlier.done.filter(|done| same_files(done.inputs) && is_allowed(done.counts.bad));
            work.records = earlier.records;
            let is_good = |mark: &crate::journal::Mark| {
                feed.knows(&mark.position) && is_allowed(mark.shaping.counts.bad)
            };
            work.records.truncate(work.records.iter().take_while(|record| is_good(&record.mark)).count());
        }
        if let Some(last) = work.records.last().filter(|_| work.done.is_none())
            && !feed.seek(&last.mark.position, folder, &mut self.events)?
        {
            work.records.clear();
        }
        let kept = work.shards().count();
        if kept > 0 {
            self.events.note(format!("going on from an earlier run: {kept} shards are already finished"))?;
        } else if had > 0 {
            self.events
                .note(format!("starting anew: the input or settings of {had} earlier shards have changed"))?;
        }
        Ok(work)
    }
}

fn part_folder(part: Part) -> String {
    format!("part-{}-of-{}", part.number(), part.count())
}

/// The work of all parts in order, or why they cannot be joined. `None` if there is no part.
fn finished_parts(out: &Path) -> Result<Option<Vec<Work>>> {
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
    let (mut works, mut missing) = (Vec::<Work>::new(), Vec::new());
    for number in 1..=count {
        match Work::read(&staging.join(part_folder(Part::new(number, count)?)))? {
            Some(work) if work.done.is_some() => works.push(work),
            _ => missing.push(number),
        }
    }
    if !missing.is_empty() {
        return Err(Error::MissingParts { out: out.to_owned(), missing, count });
    }
    for (number, work) in (1..).zip(&works) {
        let (first, here) = (&works[0].header, format!("in part {number}"));
        let mut differences = work.header.plan.differences(&first.plan, "in part 1", &here);
        if work.header.listing != first.listing {
            differences.push(format!("part {number} was given other input files than part 1"));
        }
        if !differences.is_empty() {
            let problem =
                format!("cannot join: {}; build all parts with one command", differences.join(", "));
            return Err(Error::output(out, problem));
        }
    }
    Ok(Some(works))
}

/// Removes the staging folder unless it holds work.
fn tidy(staging: &Path) {
    if names_in(staging).is_ok_and(|names| names.iter().all(|name| name == CACHE)) {
        let _ = fs::remove_dir_all(staging.join(CACHE));
        let _ = fs::remove_dir(staging);
    }
}
