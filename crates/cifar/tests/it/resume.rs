use std::fs;

use tokenfeed_cifar::{Checkpoint, Dataset, Loader, Options, Split};

use crate::{dataset, drain, folder, records, training};

fn after(data: &Dataset, options: &Options, steps: usize) -> Checkpoint {
    let mut loader = Loader::open(data, options).unwrap();
    let last = loader.by_ref().take(steps).last().map(|batch| batch.unwrap().checkpoint());
    assert!(last.is_none_or(|last| last == loader.checkpoint()));
    loader.checkpoint()
}

#[test]
fn resuming_at_any_step_yields_the_rest_with_any_workers_and_batch_size() {
    let (data, options) = (dataset(Split::Train), training(6, |_| ()));
    let expected = drain(Loader::open(&data, &options).unwrap());
    assert_eq!(expected.len(), 40);
    for step in 0..=7 {
        let saved = Checkpoint::from_bytes(&after(&data, &options, step).to_bytes()).unwrap();
        let options = training(step + 1, |options| options.workers = step % 4);
        let loader = Loader::resume(&data, &options, &saved).unwrap();
        assert_eq!(loader.step(), step as u64);
        assert!(drain(loader) == expected[(step * 6).min(40)..], "resumed at step {step}");
    }
}

#[test]
fn the_ranks_together_get_what_one_would() {
    let data = dataset(Split::Train);
    let saved = after(&data, &training(3, |_| ()), 1);
    let expected = drain(Loader::resume(&data, &training(6, |_| ()), &saved).unwrap());
    for rank in 0..3 {
        let options = training(2, |options| (options.rank, options.world_size) = (rank, 3));
        let loader = Loader::resume(&data, &options, &saved).unwrap();
        assert_eq!(loader.steps(), Some(8));
        let share = expected.chunks(2).skip(rank).step_by(3).flatten();
        assert!(drain(loader).iter().eq(share), "rank {rank}");
    }
}

#[test]
fn more_epochs_go_on_from_the_last_image_delivered() {
    let data = dataset(Split::Train);
    let longer = training(6, |options| options.epochs = Some(3));
    let expected = drain(Loader::open(&data, &longer).unwrap());
    for (drop_last, delivered) in [(true, 36), (false, 40)] {
        let saved = after(&data, &training(6, |options| options.drop_last = drop_last), 99);
        assert!(drain(Loader::resume(&data, &longer, &saved).unwrap()) == expected[delivered..]);
    }
    let past_the_end = after(&data, &longer, 9);
    let shorter = Loader::resume(&data, &training(6, |_| ()), &past_the_end).unwrap();
    assert_eq!(shorter.checkpoint(), past_the_end);
    assert_eq!(shorter.count(), 0);
}

#[test]
fn seeking_far_ahead_equals_skipping_there() {
    let data = dataset(Split::Train);
    let open = || Loader::open(&data, &Options::training(2)).unwrap();
    let mut loader = open();
    loader.seek(1 << 40).unwrap();
    let batch = loader.next().unwrap().unwrap();
    assert_eq!(batch.images(), open().nth(1 << 40).unwrap().unwrap().images());
    assert_eq!(batch.checkpoint().position(), (1 << 41) + 2);

    let mut resumed = Loader::resume(&data, &Options::training(3), &batch.checkpoint()).unwrap();
    assert!(resumed.seek(0).is_err() && resumed.seek(u64::MAX).is_err());
}

#[test]
fn other_options_are_refused_with_both_values() {
    let data = dataset(Split::Train);
    let saved = after(&data, &training(4, |_| ()), 2);
    for (options, message) in [
        (training(4, |options| options.seed = 9), "seed was 0 and is now 9"),
        (training(4, |options| options.shuffle = false), "shuffle was true and is now false"),
        (training(4, |options| options.flip = false), "flip was true"),
        (training(4, |options| options.crop_padding = 2), "crop_padding was 4 and is now 2"),
        (training(4, |options| options.normalize = false), "normalize was true"),
    ] {
        let error = Loader::resume(&data, &options, &saved).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn other_data_is_refused_and_a_moved_folder_is_not() {
    let options = training(4, |_| ());
    let saved = after(&dataset(Split::Train), &options, 2);
    let folder = folder();
    let resume = |split| Loader::resume(&Dataset::open(&folder, split).unwrap(), &options, &saved);
    assert!(resume(Split::Train).is_ok());
    assert!(resume(Split::Test).unwrap_err().to_string().contains("made on 20 images"));

    let mut edited = records(8..12);
    edited[5000] ^= 1;
    fs::write(folder.path().join("data_batch_3.bin"), edited).unwrap();
    assert!(resume(Split::Train).unwrap_err().to_string().contains("the same files"));
}

#[test]
fn a_checkpoint_keeps_its_bytes_and_any_damage_is_noticed() {
    let saved = after(&dataset(Split::Train), &training(4, |options| options.seed = 7), 2);
    let bytes = saved.to_bytes();
    let words: Vec<_> = bytes[8..].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    assert_eq!(&bytes[..8], b"\x89TFCIFR1");
    assert_eq!(words, [2, 8, 20, 6201421642793927955, 7, 1, 1, 4, 1, 2787592756461914472]);
    assert_eq!(serde_json::from_value::<Checkpoint>(serde_json::json!(saved)).unwrap(), saved);

    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        assert!(Checkpoint::from_bytes(&damaged).is_err() && Checkpoint::from_bytes(&bytes[..at]).is_err());
    }
}
