//! The points of a plan that its table and its chart call out: ramps, pauses, skips and changes of length.

use tokenfeed::report::Plan;

use crate::output::count;

pub struct Mark {
    /// The tokens delivered by then.
    pub token: u64,
    pub text: String,
}

/// In order of their tokens.
pub fn of(plan: &Plan) -> Vec<Mark> {
    let mut marks = Vec::new();
    let mut add = |token, text| marks.push(Mark { token, text });
    // A ramp that has started anew has several stages.
    for stages in plan.stages.chunk_by(|a, b| a.ramp.is_some() == b.ramp.is_some()) {
        if stages[0].ramp.is_some() {
            add(
                stages[0].from_token,
                format!("a ramp, until token {}", count(stages[stages.len() - 1].to_token)),
            );
        }
    }
    for [before, after] in plan.stages.array_windows().filter(|[a, b]| a.seq_len != b.seq_len) {
        add(after.from_token, format!("seq_len goes from {} to {}", before.seq_len, after.seq_len));
    }
    for pause in &plan.pauses {
        add(pause.at_token, format!("max_epochs pauses {}", pause.source));
    }
    for skip in &plan.skips {
        add(skip.at_token, format!("{} updates are skipped at update {}", skip.updates, skip.at_update));
    }
    marks.sort_by_key(|mark| mark.token);
    marks
}
