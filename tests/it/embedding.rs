//! What a Rust trainer does with the library's types: storing a config, sharing a run between threads, and transforms.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokenfeed::{Config, Dtype, Extra, Layout, Loader, Order, Phase, Skip, SourceSettings, Stream};

use crate::support::{counting, refused, rows, small, take, with};

fn through_json(config: &Config) -> Config {
    serde_json::from_str(&serde_json::to_string(config).unwrap()).unwrap()
}

#[test]
fn a_config_comes_back_equal_from_json_with_any_key_set() {
    let base = Config::builder().path("data").phase(Phase::new(5, [("data", 0.1)]).ramp_tokens(u64::MAX));
    let base = base.skip(Skip::new(3, 4)).eos_id(7).build();
    let values =
        ["18446744073709551615", "-7", "true", "validation", "block", "pad", "labels", "read", "1%..2.5%"];
    let values = values.into_iter().chain(["npy", "u16", "best-fit", "drop"]);
    for key in Config::keys() {
        let mut changed = values.clone().filter_map(|value| {
            let mut config = base.clone();
            config.set(key.name, value).ok().filter(|()| config != base).map(|()| config)
        });
        let first = changed.next().unwrap_or_else(|| panic!("no value changes {}", key.name));
        changed.chain([first]).for_each(|config| assert_eq!(through_json(&config), config));
    }
    let plain = serde_json::to_value(Config::builder().path("a").seq_len(4).rank(0).build()).unwrap();
    assert_eq!(plain, json!({"seq_len": 4, "rank": 0, "source": [{"path": ["a"]}]}));
    refused(serde_json::to_string(&Config::new(vec![1u16])), &["path", "in memory"]);
}

#[test]
fn a_loaded_config_still_finds_its_data_after_it_was_stored() {
    let folder = tempfile::tempdir().unwrap();
    counting(&folder.path().join("data"), 0, &[50]);
    let file = folder.path().join("run.toml");
    std::fs::write(&file, "seq_len = 4\n[[source]]\npath = 'data'\ndtype = 'u16'").unwrap();
    let config = Config::load(file).unwrap();
    assert_eq!(through_json(&config), config);
    assert_eq!(
        Stream::open(&through_json(&config)).unwrap().stream_id(),
        Stream::open(&config).unwrap().stream_id()
    );
}

#[test]
fn null_leaves_a_key_unset() {
    let keys =
        json!({"seed": u64::MAX, "epochs": null, "phase": null, "source": [{"path": "a", "weight": null}]});
    assert_eq!(
        serde_json::from_value::<Config>(keys).unwrap(),
        Config::builder().path("a").seed(u64::MAX).build()
    );
    refused(serde_json::from_value::<Config>(json!({"extras": [null]})), &["null"]);
}

#[test]
fn a_source_takes_any_kind_of_path_or_list_and_has_setters() {
    let (text, owned) = ("a".to_owned(), vec![PathBuf::from("a"), PathBuf::from("b")]);
    assert_eq!(Config::new(&text), Config::new("a"));
    let expected = with(&Config::default(), "path=a,b");
    for config in
        [Config::new(["a", "b"]), Config::new(&owned), Config::new(vec![Path::new("a"), Path::new("b")])]
    {
        assert_eq!(config, expected);
    }
    let source =
        SourceSettings::new(&owned[..]).name("web").weight(0.5).dtype(Dtype::U16).mask("none").exclude(["b"]);
    let expected = with(&expected, "name=web weight=0.5 dtype=u16 mask=none exclude=b");
    assert_eq!(Config::builder().source(source).build(), expected);
}

#[test]
fn threads_that_share_one_stream_get_the_batches_of_separate_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        small().path(counting(folder.path(), 0, &[300, 200])).world_size(3).order(Order::Block).build();
    let stream = Stream::resume(&config, &Stream::open(&config).unwrap().checkpoint(5).unwrap()).unwrap();
    std::thread::scope(|scope| {
        for rank in 0..3 {
            let (stream, config) = (&stream, &config);
            scope.spawn(move || {
                let mut shared = Loader::from_stream(stream.for_rank(rank).unwrap()).unwrap();
                let mut alone = Loader::open(&with(config, &format!("rank={rank}"))).unwrap();
                alone.seek(5).unwrap();
                assert_eq!(take(&mut shared, 40), take(&mut alone, 40));
                assert_eq!(shared.checkpoint().to_bytes(), alone.checkpoint().to_bytes());
                // Another thread may look at a loader.
                std::thread::scope(|scope| assert_eq!(scope.spawn(|| shared.step()).join().unwrap(), 45));
            });
        }
    });
    refused(stream.for_rank(3), &["rank", "world_size is 3"]);
}

#[test]
fn a_transform_sees_the_shape_and_the_documents_without_their_padding() {
    let config =
        small().path(vec![1u16, 2, 9, 3, 9, 4, 9]).eos_id(9).layout(Layout::BestFit).order(Order::Sequential);
    let config = config.document_alignment(2).ignore_index(-1);
    let open = |config: Config| {
        let loader = Loader::open(&config).unwrap().with_transform(|batch| {
            assert_eq!((batch.shape(), batch.documents(1)?), ((2, 4), vec![0..2, 2..4]));
            let (ignored, first) = (batch.ignore_index(), batch.documents(0)?.remove(0));
            batch.arrays_mut().1[[0, first.end - 2]] = ignored;
            Ok(())
        });
        loader.unwrap().next().unwrap()
    };
    assert_eq!(
        rows(&open(config.clone().extras([Extra::CuSeqlens]).build()).unwrap())[0].targets,
        [2, -1, -1, -1]
    );
    refused(open(config.build()), &["extras", "position_ids"]);
}
