use std::collections::HashMap;
use std::fs;

use candle_core::{Device, Tensor, safetensors};
use tokenfeed::{Checkpoint, Config, Stream};
use tokenfeed_candle::{load, save};

fn state(name: &str, step: u64) -> (HashMap<String, Tensor>, Checkpoint) {
    let stream = Stream::open(&Config::builder().path(vec![1u8; 99]).seq_len(4).build()).unwrap();
    let weight = Tensor::new(&[step as f32], &Device::Cpu).unwrap();
    (HashMap::from([(name.to_owned(), weight)]), stream.checkpoint(step).unwrap())
}

#[test]
fn a_save_replaces_the_last_and_clears_what_a_crash_left() {
    let folder = tempfile::tempdir().unwrap();
    let (path, staging) = (folder.path().join("run"), folder.path().join(".run.saving"));
    for step in [3, 4] {
        fs::create_dir(&staging).unwrap();
        fs::write(staging.join("half"), b"written").unwrap();
        let (tensors, checkpoint) = state("weight", step);
        save(&path, &tensors, &checkpoint).unwrap();

        let (tensors, loaded) = load(&path, &Device::Cpu).unwrap();
        assert_eq!(Vec::from_iter(tensors.keys()), ["weight"]);
        assert_eq!(tensors["weight"].to_vec1::<f32>().unwrap(), [step as f32]);
        assert_eq!(loaded.to_bytes(), checkpoint.to_bytes());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

        let plain = safetensors::load(&path, &Device::Cpu).unwrap();
        assert_eq!(plain["tokenfeed.checkpoint"].to_vec1::<u8>().unwrap(), checkpoint.to_bytes());
    }
}

#[test]
fn a_save_follows_a_link_and_gives_the_usual_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let (real, link) = (folder.path().join("real"), folder.path().join("link"));
    fs::write(&real, b"old").unwrap();
    let usual = fs::metadata(&real).unwrap().permissions();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let (tensors, checkpoint) = state("weight", 5);
    save(&link, &tensors, &checkpoint).unwrap();
    assert_eq!(load(&real, &Device::Cpu).unwrap().1.step(), 5);
    assert_eq!(fs::metadata(&real).unwrap().permissions(), usual);
}

#[test]
fn a_refused_save_names_the_file_and_keeps_the_old_state() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let (tensors, checkpoint) = state("weight", 1);
    save(&path, &tensors, &checkpoint).unwrap();
    for (target, name, message) in [
        (path.clone(), "tokenfeed.checkpoint", "rename that tensor"),
        (folder.path().to_owned(), "weight", "not a regular file"),
        (folder.path().join("absent/run"), "weight", "cannot save"),
    ] {
        let (tensors, checkpoint) = state(name, 2);
        let error = save(&target, &tensors, &checkpoint).unwrap_err().to_string();
        assert!(error.contains(target.to_str().unwrap()) && error.contains(message), "{error}");
    }
    assert_eq!(load(&path, &Device::Cpu).unwrap().1.step(), 1);
}

#[test]
fn a_file_that_is_cut_short_or_holds_only_weights_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let error = || load(&path, &Device::Cpu).unwrap_err().to_string();
    let (tensors, checkpoint) = state("weight", 1);
    safetensors::save(&tensors, &path).unwrap();
    assert!(error().contains("run: cannot load: it holds no loader state"), "{}", error());

    save(&path, &tensors, &checkpoint).unwrap();
    fs::write(&path, fs::read(&path).unwrap().split_last().unwrap().1).unwrap();
    assert!(error().contains("run: cannot load"), "{}", error());
}

#[test]
fn a_file_of_the_first_release_loads_and_continues_its_stream() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/65c3eda");
    let (tensors, checkpoint) = load(format!("{fixtures}/candle/run.safetensors"), &Device::Cpu).unwrap();
    assert_eq!(tensors["weight"].to_vec1::<f32>().unwrap(), [0.5, -2.0]);
    let config =
        Config::builder().path(format!("{fixtures}/data/documents")).seq_len(4).batch_size(2).seed(7);
    let stream = Stream::resume(&config.build(), &checkpoint).unwrap();
    let batch = stream.batch(stream.start_step()).unwrap();
    assert_eq!((batch.step(), batch.ids_slice()), (5, &[3201, 3202, 3203, 3204, 3126, 3127, 3128, 3129][..]));
}

#[test]
fn a_state_past_a_step_that_read_an_overwritten_file_is_not_saved() {
    let folder = tempfile::tempdir().unwrap();
    let (data, path) = (folder.path().join("tokens.bin"), folder.path().join("run"));
    fs::write(&data, Vec::from_iter(0..99)).unwrap();
    let config = Config::builder().path(&data).dtype(tokenfeed::Dtype::U8).seq_len(4).build();
    let batch = Stream::open(&config).unwrap().batch(0).unwrap();
    fs::write(&data, [0; 100]).unwrap();
    let message = save(&path, &HashMap::new(), &batch.checkpoint()).unwrap_err().to_string();
    assert!(message.contains("tokens.bin") && !path.exists(), "{message}");
}
