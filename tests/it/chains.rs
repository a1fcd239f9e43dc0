//! Chains of resumes with random changes, against the reference model.

use std::collections::{BTreeMap, BTreeSet};

use tokenfeed::{Checkpoint, Layout, Loader, Skip, Stream, Tail};

use crate::model::run::{Drawn, Run, Stage, Steering, Step};
use crate::model::{Scenario, Shape};
use crate::support::{Random, refused, rows};

/// Gives some `packed` sources a `sample_len` of their own.
fn vary_sample_lens(scenario: &mut Scenario, random: &mut Random) {
    let count = scenario.sources.len();
    for number in 0..count {
        let (source, len) = (&mut scenario.sources[number], random.between(1, 12));
        if source.layout == Layout::Packed && source.range.1 - source.range.0 > len && random.one_in(2) {
            (source.sample_len, source.stride) = (len, len);
            let settings = &mut scenario.config.sources[count - 1 - number];
            (settings.sample_len, settings.stride) = (Some(len), None);
        }
    }
}

fn random_weights(random: &mut Random, count: usize) -> Option<Vec<u64>> {
    let live = random.between(0, count - 1);
    Some((0..count).map(|source| random.between(usize::from(source == live), 9) as u64).collect())
}

fn first_steering(scenario: &Scenario, random: &mut Random) -> Steering {
    let count = scenario.sources.len();
    let mut stages = vec![Stage { from_token: 0, ramp_tokens: 0, weights: scenario.weights.clone() }];
    for number in 0..random.between(0, 3) {
        let earliest = stages[number].from_token + stages[number].ramp_tokens.max(number.min(1));
        let [gap, ramp_tokens] =
            [15, 60].map(|rows| random.between(0, 1) * random.between(0, rows * scenario.seq_len));
        stages.push(Stage {
            from_token: earliest + gap,
            ramp_tokens,
            weights: random_weights(random, count),
        });
    }
    Steering {
        seq_len: scenario.seq_len,
        batch_size: 1,
        world_size: 1,
        global_batch_size: None,
        mask_across: scenario.mask_across,
        epochs: random.pick(&[1, 3, 30, 30]),
        max_tokens: None,
        stages,
        skips: Vec::new(),
        bans: vec![Vec::new(); count],
        max_epochs: vec![None; count],
    }
}

/// Any settings that `run` may go on with.
fn changed(scenario: &Scenario, run: &Run, random: &mut Random, is_resume: bool) -> Steering {
    let (mut next, sources) = (run.steering.clone(), &scenario.sources);
    (next.batch_size, next.world_size) = (random.between(1, 3), random.between(1, 2));
    let step_size = next.batch_size * next.world_size;
    if run.rows_in_update == 0 {
        next.global_batch_size = random.one_in(2).then(|| step_size * random.between(1, 3));
        if is_resume && random.one_in(2) {
            let takes_any = sources
                .iter()
                .all(|source| (source.layout, source.stride) == (Layout::Packed, source.sample_len));
            next.seq_len =
                if takes_any { random.between(1, 25) } else { scenario.seq_len * random.between(1, 4) };
        }
    } else if [run.rows_in_update, next.update_size()].iter().any(|rows| rows % step_size != 0) {
        (next.batch_size, next.world_size) = (run.steering.batch_size, run.steering.world_size);
    }
    next.mask_across ^= random.one_in(4) && sources.iter().all(|source| source.has_boundaries());
    next.epochs += usize::from(random.one_in(3));
    next.max_tokens = random.one_in(4).then(|| run.tokens + random.between(0, 12 * next.seq_len));
    if random.one_in(5) {
        let in_force = next.stages.iter_mut().rfind(|stage| stage.from_token <= run.tokens).unwrap();
        in_force.weights = random_weights(random, sources.len());
    }

    // Skips that were made may be dropped from the config, like those that lie ahead.
    next.skips.retain(|_| !random.one_in(4));
    let at_update = (run.update + usize::from(run.rows_in_update > 0) + random.between(0, 3)) as u64;
    if random.one_in(2) && next.skips.iter().all(|skip| skip.at_update != at_update) {
        next.skips.push(Skip::new(at_update, random.between(1, 2) as u64));
    }
    for (number, source) in sources.iter().enumerate() {
        if source.has_boundaries() && random.one_in(3) {
            let any_document =
                |random: &mut Random| source.document_of(random.between(0, source.tokens.len() - 1));
            next.bans[number] = (0..random.between(0, 4)).map(|_| any_document(random)).collect();
        }
        if random.one_in(4) {
            let tenths_used = 10 * run.slots[number] / run.epoch_slots(number);
            next.max_epochs[number] = (!random.one_in(4)).then(|| tenths_used + random.between(1, 25));
        }
    }
    next
}

/// Checks that every rank delivers `expected`, and returns the checkpoint of one of them.
fn run_job(
    scenario: &Scenario,
    run: &Run,
    saved: &Checkpoint,
    expected: &[Step],
    has_ended: bool,
    random: &mut Random,
) -> Checkpoint {
    let Steering { batch_size, world_size, .. } = run.steering;
    let mut checkpoints = Vec::new();
    for rank in 0..world_size {
        let config = run.steering.config(scenario, rank, random.between(0, 2));
        let mut loader = Loader::resume_with_change(&config, saved).unwrap();
        for (number, step) in (saved.step()..).zip(expected) {
            let batch = loader.next().expect("a further step").unwrap();
            assert_eq!(
                (batch.step(), batch.update() as usize, batch.ends_update(), batch.position() as usize),
                (number, step.update, step.ends_update, step.rows[0].position)
            );
            let row = |row: usize| {
                step.rows.get(rank * batch_size + row).map_or(run.padding_row(), |drawn| drawn.row.clone())
            };
            assert_eq!(rows(&batch), Vec::from_iter((0..batch_size).map(row)), "step {number}");
        }
        let checkpoint = loader.checkpoint();
        assert!(!has_ended || loader.next().is_none());
        assert_eq!(
            (checkpoint.position() as usize, checkpoint.update() as usize),
            (run.position, run.update)
        );
        // It remembers every change. An update that the end has cut short moves the skips that lie beyond.
        let (again, stream) = (Stream::resume(&config, &checkpoint).unwrap(), loader.stream());
        let has_moved_skips =
            scenario.tail == Tail::Pad && stream.steps() == Some(loader.step()) && !config.skips.is_empty();
        assert!(again.stream_id() == stream.stream_id() || has_moved_skips);
        checkpoints.push(checkpoint.to_bytes());
    }
    Checkpoint::from_bytes(&checkpoints[random.between(0, world_size - 1)]).unwrap()
}

fn check_plan(scenario: &Scenario, run: &Run, stream: &Stream, steps: &[Step]) {
    let (plan, quick) = (stream.plan_with_scan().unwrap(), stream.plan().unwrap());
    let delivered = || steps.iter().flat_map(|step| &step.rows);
    assert_eq!(
        [plan.steps, plan.samples, plan.tokens],
        [steps.len(), delivered().count(), run.tokens].map(|n| n as u64)
    );
    assert_eq!(plan.skips.len(), steps.iter().filter(|step| !step.skipped.is_empty()).count());
    assert_eq!(plan.pauses.len(), run.paused_at.iter().flatten().count());
    for (number, source) in plan.sources.iter().enumerate() {
        let own = || delivered().filter(|drawn| drawn.source == number).map(|drawn| &drawn.row.targets);
        let trained = own().flatten().filter(|&&target| target != scenario.ignore_index).count() as u64;
        assert_eq!((source.samples, source.tokens), (own().count() as u64, own().flatten().count() as u64));
        assert_eq!(source.epochs, run.slots[number] as f64 / run.epoch_slots(number) as f64);
        assert_eq!(
            (source.trained_tokens, quick.sources[number].trained_tokens.unwrap_or(trained)),
            (Some(trained), trained)
        );
        assert_eq!(
            plan.stages.iter().map(|stage| stage.samples[number] * stage.seq_len).sum::<u64>(),
            source.tokens
        );
    }
}

fn check_explain(scenario: &Scenario, stream: &Stream, steps: &[Step]) {
    for (number, step) in (0..).zip(steps) {
        for (told, drawn) in stream.explain(number).unwrap().into_iter().zip(&step.rows) {
            let (source, (first, epoch, sample)) = (&scenario.sources[drawn.source], drawn.slots[0]);
            assert_eq!(told.source.as_ref(), Some(&source.name));
            assert_eq!(
                [told.position, told.epoch, told.sample],
                [drawn.position, epoch, sample].map(|n| Some(n as u64))
            );
            if let Some((shard, offset)) = first.id_token.map(|token| source.locate(token)) {
                assert_eq!(
                    (told.shard, told.offset),
                    (Some(format!("{}_{shard}.bin", source.name)), Some(offset as u64))
                );
            }
            let mut ids: Vec<_> = drawn.slots.iter().map(|(slot, ..)| slot.id_token).collect();
            while ids.pop_if(|id| id.is_none()).is_some() {}
            let stored = ids.iter().map(|id| id.map_or(-100, |token| source.tokens[token]));
            assert_eq!(told.tokens.unwrap(), Vec::from_iter(stored));
            let told_documents =
                told.documents.iter().flat_map(|part| vec![part.document.unwrap(); part.tokens]);
            let documents = ids
                .iter()
                .flatten()
                .filter(|_| source.has_boundaries())
                .map(|&token| source.document_of(token));
            assert_eq!(Vec::from_iter(told_documents), Vec::from_iter(documents));
        }
    }
}

fn check_find(scenario: &Scenario, stream: &Stream, steps: &[Step], random: &mut Random) {
    for (number, source) in scenario.sources.iter().enumerate() {
        let samples = scenario.samples(number);
        for token in (0..8).map(|_| random.between(0, source.tokens.len() - 1)) {
            let is_an_id = samples.iter().any(|sample| sample.id_tokens.contains(&token));
            let epochs_with_it = |drawn: &Drawn| {
                let slots = drawn.slots.iter().filter(|_| drawn.source == number);
                let holding = slots.filter(|(slot, ..)| {
                    Some(token) == if is_an_id { slot.id_token } else { slot.target_token }
                });
                let mut epochs = Vec::from_iter(holding.map(|&(_, epoch, _)| epoch));
                epochs.dedup();
                epochs
            };
            let (mut hits, mut skipped) = (Vec::new(), Vec::new());
            for (at, step) in steps.iter().enumerate() {
                for (row, drawn) in step.rows.iter().enumerate() {
                    let hit = |epoch| {
                        [epoch, step.update, at, row / step.batch_size, row % step.batch_size, drawn.position]
                    };
                    hits.extend(epochs_with_it(drawn).into_iter().map(|epoch| hit(epoch).map(|n| n as u64)));
                }
                for drawn in &step.skipped {
                    skipped.extend(
                        epochs_with_it(drawn).into_iter().map(|epoch| [epoch as u64, drawn.position as u64]),
                    );
                }
            }
            // A shard outside the range is not known at all.
            let (shard, offset) = source.locate(token);
            let (shard, offset) = (format!("{}_{shard}.bin", source.name), offset as u64);
            let found = stream.find(&shard, offset).unwrap_or_default().into_iter();
            assert_eq!(
                Vec::from_iter(found.map(|hit| [
                    hit.epoch,
                    hit.update,
                    hit.step,
                    hit.rank,
                    hit.row,
                    hit.position
                ])),
                hits
            );
            let found = stream.find_skipped(&shard, offset).unwrap_or_default().into_iter();
            assert_eq!(Vec::from_iter(found.map(|row| [row.epoch, row.position])), skipped);
        }
    }
}

/// A document's rows are those of all its tokens together.
fn check_find_document(scenario: &Scenario, stream: &Stream, random: &mut Random) {
    for source in scenario.sources.iter().filter(|source| source.has_boundaries()) {
        let document = source.document_of(random.between(0, source.tokens.len() - 1));
        let (mut hits, mut skipped) = (BTreeSet::new(), BTreeSet::new());
        for token in (0..source.tokens.len()).filter(|&token| source.document_of(token) == document) {
            let (shard, offset) = source.locate(token);
            let (shard, offset) = (format!("{}_{shard}.bin", source.name), offset as u64);
            hits.extend(
                stream.find(&shard, offset).into_iter().flatten().map(|hit| (hit.position, hit.epoch)),
            );
            skipped.extend(
                stream
                    .find_skipped(&shard, offset)
                    .into_iter()
                    .flatten()
                    .map(|row| (row.position, row.epoch)),
            );
        }
        let found = stream.find_document(Some(&source.name), document).unwrap();
        assert_eq!(
            Vec::from_iter(found.hits.iter().map(|hit| (hit.position, hit.epoch))),
            Vec::from_iter(hits)
        );
        assert_eq!(
            Vec::from_iter(found.skipped.iter().map(|row| (row.position, row.epoch))),
            Vec::from_iter(skipped)
        );
    }
}

#[test]
fn chained_resumes_with_random_changes_lose_and_repeat_nothing_and_every_query_agrees() {
    let mut seen = BTreeMap::<&str, usize>::new();
    for (seed, shape) in (6000..).zip([20, 40, 60, 90].into_iter().flat_map(Shape::all)) {
        println!("seed {seed}, {shape:?}");
        let random = &mut Random::new(seed);
        let mut scenario = Scenario::random(random, shape, 1);
        vary_sample_lens(&mut scenario, random);
        let scenario = &scenario;
        let first = changed(scenario, &Run::new(scenario, first_steering(scenario, random)), random, false);
        let (opened, mut run) = (Stream::open(&first.config(scenario, 0, 0)), Run::new(scenario, first));
        if run.clone().step().is_none() {
            refused(opened, &[]);
            continue;
        }

        let (mut saved, mut steps) = (opened.unwrap().checkpoint(0).unwrap(), Vec::new());
        for job in 0..9 {
            let before = run.steering.clone();
            if job > 0 {
                run.resume(changed(scenario, &run, random, true));
            }
            if run.steering.seq_len != before.seq_len {
                refused(
                    Stream::resume(&run.steering.config(scenario, 0, 0), &saved),
                    &["seq_len", "allow_change"],
                );
            }
            let (limit, first_step) = (random.between(0, 6), steps.len());
            steps.extend((0..limit).map_while(|_| run.step()));
            let new = &steps[first_step..];
            saved = run_job(scenario, &run, &saved, new, new.len() < limit, random);

            let history = tokenfeed::report::history(&saved).unwrap();
            for (what, has_happened) in [
                (
                    "a short row",
                    new.iter()
                        .flat_map(|step| &step.rows)
                        .any(|drawn| drawn.slots.len() < drawn.row.ids.len()),
                ),
                ("a skip", new.iter().any(|step| !step.skipped.is_empty())),
                ("a pause", run.paused_at.iter().any(Option::is_some)),
                ("a stop inside an update", run.rows_in_update > 0),
                ("a new start of a ramp", history.iter().any(|event| event.description.contains("anew"))),
            ] {
                *seen.entry(what).or_default() += usize::from(has_happened);
            }
        }

        run.resume(Steering { max_tokens: Some(run.tokens), ..run.steering.clone() });
        let stream = Stream::resume(&run.steering.config(scenario, 0, 0), &saved).unwrap();
        check_plan(scenario, &run, &stream, &steps);
        check_explain(scenario, &stream, &steps);
        check_find(scenario, &stream, &steps, random);
        check_find_document(scenario, &stream, random);
    }
    assert!(seen.values().all(|&count| count >= 5), "{seen:?}");
}
