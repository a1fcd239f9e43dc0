//! Settings that cannot be meant, the warnings as values, and secrets in messages.

use tokenfeed::data::{Corpus, verify};
use tokenfeed::report::inspect;
use tokenfeed::{Checkpoint, Config, Loader, Stream, Warning};

use crate::support::{counting, refused, small, with};

fn ramp() -> Config {
    small().path(Vec::from_iter(0..401u16)).build()
}

fn kinds(warnings: &[Warning]) -> Vec<&str> {
    warnings.iter().map(Warning::kind).collect()
}

/// With no `words`, there must be no warning.
#[track_caller]
fn warns(config: &Config, words: &[&str]) {
    let warnings = Stream::open(config).unwrap().warnings();
    let shown: Vec<_> = warnings.iter().map(|warning| format!("{}: {warning}", warning.kind())).collect();
    assert_eq!(shown.len(), usize::from(!words.is_empty()), "{shown:?}");
    assert!(words.iter().all(|word| shown[0].contains(word)), "expected {words:?} in {shown:?}");
}

#[test]
fn a_warning_is_a_value_on_everything_that_opens_data() {
    let config = with(&ramp(), "eos_id=500 layout=documents stride=2");
    let expected = ["stride-unused", "marker-not-found"];
    assert_eq!(kinds(&Stream::open(&config).unwrap().warnings()), expected);
    assert_eq!(kinds(&Loader::open(&config).unwrap().warnings()), expected);
    assert_eq!(kinds(&Corpus::open_all(&config).unwrap()[0].warnings()), expected);
    assert_eq!(kinds(&inspect(&config, true).unwrap().warnings), expected);
}

#[test]
fn a_marker_that_cannot_fit_is_refused_where_it_is_used_and_one_that_never_occurs_gives_a_warning() {
    for key in ["eos_id", "bos_id"] {
        for usage in
            ["layout=best-fit", "layout=documents", "mask_across_documents=true", "extras=segment_ids"]
        {
            let config = |id: u32| with(&ramp(), &format!("{usage} {key}={id}"));
            refused(Stream::open(&config(65_536)), &[key, "65536", "u16"]);
            refused(Stream::open(&with(&config(500), "vocab_size=500")), &[key, "vocab_size 500"]);
            warns(&config(65_535), &["marker-not-found", key, "65535"]);
            warns(&config(400), &[]);
        }
        warns(&with(&ramp(), &format!("{key}=65536")), &[key, "u16"]);
        warns(&with(&ramp(), &format!("{key}=500")), &[]);
    }
}

#[test]
fn a_run_that_has_begun_is_not_refused_for_its_marker() {
    let wide = Config::builder().path(Vec::from_iter(0..401u32)).seq_len(4).batch_size(2).build();
    let keys = "eos_id=70000 mask_across_documents=true";
    let saved = Stream::open(&with(&wide, keys)).unwrap().checkpoint(3).unwrap();
    assert_eq!(
        kinds(&Stream::resume(&with(&ramp(), keys), &saved).unwrap().warnings()),
        ["marker-not-found"]
    );
}

#[test]
fn partitions_that_follow_the_workers_of_several_ranks_give_a_warning() {
    let config = with(&ramp(), "order=partitioned world_size=2 rank=1 workers=3");
    warns(&config, &["partitions-follow-workers", "partitions = 6", "workers"]);
    for keys in ["partitions=6", "order=block", "world_size=1 rank=0"] {
        warns(&with(&config, keys), &[]);
    }
    warns(&with(&ramp(), "order=partitioned world_size=2"), &[]);
    let saved = Stream::open(&config).unwrap().checkpoint(1).unwrap();
    assert_eq!(Stream::resume(&config, &saved).unwrap().warnings(), []);
}

#[test]
fn a_small_source_that_ends_the_run_is_named() {
    let mixture = |sources: &[(&str, u16, f64)], keys| {
        let add = |config: tokenfeed::ConfigBuilder, &(name, tokens, weight): &(&str, u16, f64)| {
            config.weighted(name, Vec::from_iter(0..tokens), weight)
        };
        with(&sources.iter().fold(small(), add).build(), keys)
    };
    let uneven = [("large", 4001, 1.0), ("tiny", 41, 1.0)];
    warns(&mixture(&uneven, "epochs=1"), &["small-source-ends-run", "\"tiny\" ends the run"]);
    warns(&mixture(&uneven, "epochs=3 max_tokens=1e6"), &["\"tiny\" ends the run"]);
    warns(&mixture(&uneven, "epochs=3 max_tokens=80"), &[]);
    warns(&mixture(&uneven, "max_tokens=1e6"), &[]);
    warns(&mixture(&[("large", 4001, 100.0), ("tiny", 41, 1.0)], "epochs=1"), &[]);
    warns(&mixture(&[("paused", 4001, 0.0), ("tiny", 41, 1.0)], "epochs=1"), &[]);
    warns(&mixture(&[("a", 401, 8.0), ("b", 401, 1.0), ("c", 401, 1.0)], "epochs=1"), &[]);
}

#[test]
fn a_percent_range_that_exclude_has_moved_gives_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let config = small().path(counting(folder.path(), 0, &[100; 4])).build();
    warns(&with(&config, "range=75%.. exclude=shard_3.bin"), &["range-moved", "75%..", "shard_3.bin"]);
    warns(&with(&config, "range=75%.."), &[]);
    warns(&with(&config, "range=..200 exclude=shard_3.bin"), &[]);
}

#[test]
fn verify_passes_no_config_that_the_loader_refuses() {
    for keys in [
        "layout=documents",
        "extras=position_ids",
        "layout=best-fit eos_id=70000",
        "seq_len=401",
        "rank=1",
        "layout=rows",
        "max_tokens=1",
    ] {
        let config = with(&ramp(), keys);
        let refusal = Loader::open(&config).unwrap_err().to_string();
        let [(_, report)] = &verify(&config).unwrap()[..] else { panic!() };
        assert!(report.problems[0].to_string().contains(&refusal), "{keys}: {report:?}");
    }
    assert!(verify(&Config::new(vec![1u16])).unwrap()[0].1.problems.is_empty());
}

#[test]
fn no_error_and_no_debug_output_holds_the_secrets_of_a_url() {
    // Nothing here opens the URL.
    let url = "http://me:PASS@127.0.0.1:1/a.npy?a=1,2&sig=SECRET";
    let folder = tempfile::tempdir().unwrap();
    let mut shown = Vec::new();
    for key in Config::keys() {
        let mut config = ramp();
        let result = config.set(key.name, url);
        shown.push(format!("{result:?} {config:?} {:#?}", config.sources));
    }
    let pathlib_url = url.replace("://", ":/");
    for (key, value) in
        [("exclude", url), ("path", &format!("\"{url}")), ("path", &pathlib_url), ("mask", &pathlib_url)]
    {
        let mut config = ramp();
        config.set(key, value).unwrap();
        shown.push(Stream::open(&config).unwrap_err().to_string());
    }
    for text in
        [format!("path = \"{url}"), format!("path = [\"s3://b/x\",\"{url}\" 1]"), format!("\"{url}\" = 1")]
    {
        std::fs::write(folder.path().join("a.toml"), text).unwrap();
        shown.push(Config::load(folder.path().join("a.toml")).unwrap_err().to_string());
    }
    for path in [url, &pathlib_url] {
        shown.push(Config::load(path).unwrap_err().to_string());
        shown.push(Checkpoint::load(path).unwrap_err().to_string());
        shown.push(Loader::open(&ramp()).unwrap().checkpoint().save(path).unwrap_err().to_string());
    }
    for text in shown {
        assert!(!text.contains("PASS") && !text.contains("SECRET"), "{text}");
    }
}
