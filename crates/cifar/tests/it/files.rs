use std::fs;

use tokenfeed_cifar::{Dataset, Split};

use crate::{dataset, folder, pixel, records};

#[test]
fn each_split_holds_its_files_in_order() {
    for (split, first, len) in [(Split::Train, 0, 20), (Split::Test, 100, 7)] {
        let data = dataset(split);
        assert_eq!(data.len(), len);
        for index in 0..len {
            let (image, label) = data.get(index).unwrap();
            assert_eq!(usize::from(label), (first + index) % 10);
            assert!(image.indexed_iter().all(|((c, y, x), &byte)| byte == pixel(first + index, c, y, x)));
        }
        assert!(data.get(len).is_none());
    }
}

#[test]
fn the_folder_that_the_archive_was_unpacked_in_will_do() {
    let outer = tempfile::tempdir().unwrap();
    fs::rename(folder().path(), outer.path().join("cifar-10-batches-bin")).unwrap();
    assert_eq!(Dataset::open(&outer, Split::Train).unwrap().len(), 20);
}

#[test]
fn class_names_come_from_the_file_however_it_was_saved() {
    let folder = folder();
    assert_eq!(Dataset::open(&folder, Split::Test).unwrap().class_names()[9], "truck");
    let names: Vec<_> = (0..10).map(|label| format!("Klasse ü{label}")).collect();
    for (start, between, end) in [("", "\n", "\n\n"), ("\u{feff}", "\r\n", ""), ("", " \r", "\r")] {
        let text = format!("{start}{}{end}", names.join(between));
        fs::write(folder.path().join("batches.meta.txt"), text).unwrap();
        assert_eq!(Dataset::open(&folder, Split::Test).unwrap().class_names(), names);
    }
}

#[test]
fn a_damaged_file_is_named_with_its_fault() {
    let mut mislabelled = records(0..3);
    mislabelled[2 * 3073] = 10;
    for (name, bytes, fault) in [
        ("data_batch_3.bin", records(0..2)[..6000].to_vec(), "has 6000 bytes"),
        ("data_batch_5.bin", Vec::new(), "has 0 bytes"),
        ("data_batch_2.bin", mislabelled, "record 2 has label 10"),
        ("batches.meta.txt", b"cat\ndog\n".to_vec(), "names 2 classes"),
        ("batches.meta.txt", b"\xff\xfec\0".to_vec(), "not UTF-8"),
    ] {
        let folder = folder();
        fs::write(folder.path().join(name), bytes).unwrap();
        let error = Dataset::open(&folder, Split::Train).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(fault), "{error}");
    }
}

#[test]
fn an_unreadable_file_keeps_its_cause_and_reads_well_under_debug() {
    let folder = folder();
    let path = folder.path().join("test_batch.bin");
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink(&path, &path).unwrap();
    let error = Dataset::open(&folder, Split::Test).unwrap_err();
    let cause = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!(format!("{error:?}"), format!("{}: cannot be read: {cause}", path.display()));
}

#[test]
fn what_is_not_the_binary_version_is_refused_with_the_fix() {
    let folder = folder();
    let (file, pickle) = (folder.path().join("test_batch.bin"), folder.path().join("test_batch"));
    let error = |path| Dataset::open(path, Split::Test).unwrap_err().to_string();
    assert!(error(file.as_path()).contains("is not a folder; unpack"));

    fs::File::create(&file).unwrap().set_len(3073 << 20).unwrap();
    assert!(error(folder.path()).contains("past the limit"));
    fs::remove_file(&file).unwrap();
    assert!(error(folder.path()).contains("test_batch.bin: is missing; unpack"));
    fs::write(pickle, b"\x80\x02").unwrap();
    assert!(error(folder.path()).contains("the Python version"));
}
