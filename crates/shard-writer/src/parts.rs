//! Finds the parts of a build, and checks that they can be joined.

use std::path::Path;

use shard_reader::manifest::STAGING;

use crate::error::{Error, Result, list};
use crate::options::Part;
use crate::spelling::Spelling;
use crate::staging::{StagedBuild, names_in};

pub(crate) fn part_folder(part: Part) -> String {
    format!("part-{}-of-{}", part.number(), part.count())
}

/// The work of all parts in order, or why they cannot be joined. `None` if there is no part.
pub(crate) fn finished_parts(out: &Path, spelling: Spelling) -> Result<Option<Vec<StagedBuild>>> {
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
