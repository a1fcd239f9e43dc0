//! Looks at the caller's own documents on their way into a build.

use std::cell::{Cell, RefCell};
use std::path::Path;

use shard_reader::internal::{DefaultMasks, FileType};

use crate::error::Result;
use crate::input::Document;
use crate::paths::expand_home;
use crate::report::Events;
use crate::review;
use crate::spelling::Spelling;

/// Texts are taken for paths if this many at the start, or all of them, look like paths.
const PATHS_CHECKED: usize = 16;
const MAX_PATH_BYTES: usize = 4096;

/// A document; the columns that its mask was made of, if nobody named them; and how many records the caller left out
/// just before it.
pub(crate) type Row = (Document, DefaultMasks, u64);

/// What the documents so far have shown.
#[derive(Default)]
pub(crate) struct Watcher {
    /// Those of the first document.
    pub default_masks: Cell<DefaultMasks>,
    count: Cell<usize>,
    /// The first text, while all look like paths.
    first_path: RefCell<Option<String>>,
    dropped_a_mask: Cell<bool>,
}

impl Watcher {
    /// With `drops_optional_masks`, a document goes on as the first release saw it.
    pub fn pass(&self, (document, masks, skipped): Row, drops_optional_masks: bool) -> (Document, u64) {
        let number = self.count.replace(self.count.get() + 1);
        if number == 0 {
            self.default_masks.set(masks);
        }
        if number == 0 || number < PATHS_CHECKED && self.first_path.borrow().is_some() {
            let earlier = self.first_path.take();
            if let Document::Text(text) = &document
                && looks_like_path(text)
            {
                self.first_path.replace(earlier.or_else(|| Some(text.clone())));
            }
        }
        match document {
            Document::Masked { ids, mask } if drops_optional_masks && masks.are_optional() => {
                self.dropped_a_mask.set(self.dropped_a_mask.get() || mask.contains(&0));
                (Document::Ids(ids), skipped)
            }
            document => (document, skipped),
        }
    }

    pub fn warn(&self, spelling: Spelling, events: &mut Events<'_>) -> Result<()> {
        if let Some(path) = self.first_path.take() {
            let function = spelling.name("files");
            events.warn("texts-are-paths", || {
                format!("the texts look like paths, such as {path:?}, and are stored as they are; to read the files, use {function}")
            })?;
        }
        if self.dropped_a_mask.get() {
            review::ignored_masks(self.default_masks.get(), events)
        } else {
            Ok(())
        }
    }
}

/// Whether a text names a file or folder, or is one word with the extension of a data file, as a glob or URL may be.
fn looks_like_path(text: &str) -> bool {
    if text.len() > MAX_PATH_BYTES {
        return false;
    }
    let (path, name) = (expand_home(Path::new(text)), text.split('?').next().unwrap_or_default());
    // A word that is also a folder's name is more likely a word.
    path.is_file()
        || path.is_dir() && text.contains('/') && text.contains(char::is_alphanumeric)
        || !text.contains(char::is_whitespace) && FileType::by_name(name).is_some()
}
