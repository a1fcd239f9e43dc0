use std::ops::ControlFlow;

use shard_reader::Dtype;
use shard_writer::{BuildOptions, Builder, Existing, Result, Summary};

use crate::common::{Place, assert_names, options};

fn build(place: &Place, texts: &[&str], existing: Existing) -> Result<Summary> {
    Builder::new(place.at("out"), &options(|o| (o.existing, o.shard_tokens) = (existing, Some(4))))
        .documents(texts.iter().copied())
}

#[test]
fn a_dataset_is_never_overwritten_unasked() {
    let place = Place::new();
    build(&place, &["old"], Existing::Refuse).unwrap();
    let before = place.files("out");
    assert_names(build(&place, &["new"], Existing::Refuse), &["Existing::Append", "Existing::Overwrite"]);
    assert_names(build(&place, &[""], Existing::Overwrite), &["no tokens"]);
    assert_eq!(place.files("out"), before);
}

#[test]
fn overwriting_gives_a_fresh_builds_bytes_and_spares_other_files() {
    let (place, fresh) = (Place::new(), Place::new());
    for place in [&place, &fresh] {
        place.write("out/notes.txt", "mine");
    }
    build(&place, &["a longer, older text"], Existing::Refuse).unwrap();
    place.write("out/tokenfeed.json", "damaged");
    build(&place, &["newer"], Existing::Overwrite).unwrap();
    build(&fresh, &["newer"], Existing::Append).unwrap();
    assert_eq!(place.files("out"), fresh.files("out"));
}

#[test]
fn appending_adds_shards_and_leaves_the_old_ones_alone() {
    let place = Place::new();
    build(&place, &["first"], Existing::Refuse).unwrap();
    let before = place.files("out");
    assert_eq!(build(&place, &["second", "3"], Existing::Append).unwrap().tokens, 9);
    let (after, stored) = (place.files("out"), place.read("out"));
    assert_eq!(
        (stored.texts(), stored.shards),
        (["first", "second", "3"].map(String::from).into(), vec![4, 2, 4, 4, 1])
    );
    assert!(before.iter().all(|(name, bytes)| name == "tokenfeed.json" || after[name] == *bytes));
}

#[test]
fn a_refused_append_names_each_difference_and_no_other() {
    let place = Place::new();
    build(&place, &["first"], Existing::Refuse).unwrap();
    let before = place.files("out");
    let append = |change: fn(&mut BuildOptions)| {
        options(|options| {
            options.existing = Existing::Append;
            change(options);
        })
    };
    let all = Builder::new(place.at("out"), &append(|o| o.row_len = Some(8))).documents([vec![1]]);
    assert_names(all, &["tokenizer is bytes", "u16 in the dataset and i32 now", "row length", "8 now"]);
    let one = Builder::new(place.at("out"), &append(|o| o.out_dtype = Some(Dtype::U32))).documents(["a"]);
    let message = one.unwrap_err().to_string();
    assert!(
        message.contains("u32") && !message.contains("tokenizer") && !message.contains("row"),
        "{message}"
    );
    assert_eq!(place.files("out"), before);
}

#[test]
fn another_tools_shards_are_not_built_over_unasked() {
    let place = Place::new();
    place.write("out/shard-00000.npy", "theirs");
    for existing in [Existing::Refuse, Existing::Append] {
        assert_names(build(&place, &["a"], existing), &["shard-00000.npy", "Existing::Overwrite"]);
    }
}

#[test]
fn a_second_build_in_the_same_folder_is_refused_while_the_first_runs() {
    let (place, options) = (Place::new(), options(|_| ()));
    let meddle = |_| {
        assert_names(build(&place, &["second"], Existing::Overwrite), &["another build is running"]);
        ControlFlow::Continue(())
    };
    Builder::new(place.at("out"), &options).on_event(meddle).documents(["first"]).unwrap();
    assert_eq!(place.read("out").texts(), ["first"]);
}

#[test]
fn after_a_stop_in_the_last_step_a_stream_overwrites_but_is_not_appended_twice() {
    for (existing, expected) in [(Existing::Overwrite, &["second"][..]), (Existing::Append, &["a", "first"])]
    {
        let place = Place::new();
        build(&place, &["a"], Existing::Refuse).unwrap();
        std::fs::create_dir(place.at("out/shard-00001.npy")).unwrap();
        assert_names(build(&place, &["first"], existing), &["shard-00001.npy"]);
        std::fs::remove_dir(place.at("out/shard-00001.npy")).unwrap();
        let again = build(&place, &["second"], existing);
        if existing == Existing::Append {
            assert_names(again, &["now complete", "was not read"]);
        }
        assert_eq!(place.read("out").texts(), expected);
    }
}

#[test]
fn a_damaged_list_of_last_steps_touches_nothing_outside_the_folder() {
    for (field, names) in [("folders", r#"["../../kept"]"#), ("moves", r#"[["../kept/file", "taken"]]"#)] {
        let place = Place::new();
        place.write("kept/file", "kept");
        build(&place, &["a"], Existing::Refuse).unwrap();
        std::fs::create_dir(place.at("out/shard-00001.npy")).unwrap();
        build(&place, &["first"], Existing::Append).unwrap_err();
        std::fs::remove_dir(place.at("out/shard-00001.npy")).unwrap();

        let list = "out/tokenfeed.tmp/publishing.tmp";
        let mut steps: serde_json::Value =
            serde_json::from_slice(&std::fs::read(place.at(list)).unwrap()).unwrap();
        steps[field] = serde_json::from_str(names).unwrap();
        place.write(list, steps.to_string());
        assert_names(build(&place, &["b"], Existing::Append), &["publishing.tmp", "../kept", "not inside"]);
        assert!(place.at("kept/file").exists());
    }
}

#[test]
fn an_error_keeps_its_cause_and_reads_well_when_main_returns_it() {
    use std::error::Error;
    use std::io;

    let place = Place::new();
    let failing = [Ok("text"), Err(io::Error::from(io::ErrorKind::TimedOut))];
    let from_caller = Builder::new(place.at("out"), &options(|_| ())).try_documents(failing).unwrap_err();
    std::os::unix::fs::symlink("loop.npy", place.at("loop.npy")).unwrap();
    let from_reader =
        place.build("loop.npy", "out", &options(|o| o.source.dtype = Some(shard_reader::Dtype::U16)));
    for error in [from_caller, from_reader.unwrap_err()] {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).unwrap();
        assert!(format!("{error:?}").contains(&cause.to_string()), "{error}");
        assert_eq!(format!("{error:?}"), error.to_string());
    }
}
