//! Warns when `exclude` moves a `range` that is given in percent.

use super::ListedSource;

impl ListedSource<'_> {
    /// For a source that starts its run. Its excluded shards are left out, so percents count only the others, and a
    /// range that was meant to be held out may then reach into what another run has trained on.
    pub fn warn_if_range_has_moved(&self, name: &str) {
        let options = self.context.options;
        let range = options.range.to_string();
        let is_percent = |bound: &str| bound.ends_with('%') && !matches!(bound, "0%" | "100%");
        if let Some(excluded) = options.exclude.iter().find(|name| !self.unmatched_excludes.contains(name))
            && range.split("..").any(is_percent)
        {
            let message = format!(
                "range \"{range}\" of source {name:?} has moved, since its percents do not count {excluded}, which \
                 exclude leaves out; it may overlap a range of a run that has other shards, so give range in tokens"
            );
            self.context.warn("range-moved", message);
        }
    }
}
