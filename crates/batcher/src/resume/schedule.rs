//! Joins the weights that have applied so far to those of the config.

use checkpoint::state::{Mix, Stage};

use super::Resume;
use crate::run::{self, sizes};
use crate::track::Track;
use crate::{Error, Result, weights};

impl Resume<'_> {
    /// The saved mixes up to the resumed position, then what `schedule` asks for.
    pub(super) fn mixes(self, schedule: &[Stage], tracks: &[Track]) -> Result<Vec<Mix>> {
        self.check_reached(schedule, tracks)?;
        let position = self.saved.position;
        let mut mixes: Vec<_> =
            self.saved.mixes.iter().filter(|mix| mix.position < position).cloned().collect();
        let wanted = run::mixes(schedule, tracks);
        let (reached, coming) = wanted.split_at(wanted.partition_point(|mix| mix.position < position));
        if let Some(due) =
            reached.last().filter(|_| coming.first().is_none_or(|next| next.position > position))
            && mixes.last().is_none_or(|in_force| in_force.weights != due.weights)
        {
            mixes.push(Mix { position, weights: due.weights.clone() });
        }
        mixes.extend_from_slice(coming);
        Ok(mixes)
    }

    /// Of the stages that the run has reached, only the weights in force may change.
    fn check_reached(self, schedule: &[Stage], tracks: &[Track]) -> Result<()> {
        let position = self.saved.position;
        // The starting weights always count as reached.
        let reached =
            |stages: &[Stage]| 1 + stages[1..].iter().take_while(|stage| stage.position < position).count();
        let (was, now) =
            (&self.saved.schedule[..reached(&self.saved.schedule)], &schedule[..reached(schedule)]);
        let starts =
            |stages: &[Stage]| -> Vec<u64> { stages[1..].iter().map(|stage| stage.position).collect() };
        if starts(was) != starts(now) {
            return Err(Error::resume(format!(
                "the run is at position {position}, and the phases behind it started at positions {:?} but would now \
                 start at {:?}; set their from_token back, and add or move only phases that lie ahead",
                starts(was),
                starts(now)
            )));
        }

        let (old_sizes, new_sizes) =
            (sizes(&self.saved.sources), sizes(tracks.iter().map(|track| &track.state)));
        // Adding or removing a source has to touch every stage, so only the others are compared.
        let mut shared = new_sizes.clone();
        shared.retain(|name, _| old_sizes.contains_key(name));
        for (i, (old, new)) in was.iter().zip(now).enumerate() {
            if weights::mix(old, &shared) == weights::mix(new, &shared) {
                continue;
            }
            let what =
                if i == 0 { "the sources' weights".to_owned() } else { format!("the weights of phase {i}") };
            let change = format!("{what} were {} and are now {}", show(old), show(new));
            if schedule.get(i + 1).is_some_and(|next| next.position <= position) {
                return Err(Error::resume(format!(
                    "{change}, but phase {} has already replaced them, so the change would do nothing; set them \
                     back, and change the weights of the phase in force",
                    i + 1
                )));
            }
            self.permit(change)?;
        }
        Ok(())
    }
}

fn show(stage: &Stage) -> String {
    stage.weights.as_ref().map_or("unset".to_owned(), |weights| format!("{weights:?}"))
}
