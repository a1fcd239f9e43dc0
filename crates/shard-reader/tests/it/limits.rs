//! A small compressed file must not expand without bound.

use std::fs;

use crate::files;
use crate::support::{Site, gzip};

#[test]
fn a_shard_that_expands_past_its_declared_size_is_refused_before_its_end() {
    let formats: [(files::Writer, &str); 5] = [
        (files::npy, "s0.npy"),
        (files::llmc, "s0.bin"),
        (files::litpkds, "s0.bin"),
        (files::sidecar, "s0.bin"),
        (files::megatron, "s0.bin"),
    ];
    // The tail is broken, so a decoder that went on to the end would give another error.
    let surplus = [gzip(&vec![0; 4 << 20]), b"\x1f\x8b broken".into()].concat();
    for (write, name) in formats {
        let mut site = Site::new();
        write(&site.data, &[vec![vec![1, 2, 3]]]);
        let (packed, packed_name) = (gzip(&fs::read(site.data.join(name)).unwrap()), format!("{name}.gz"));
        fs::remove_file(site.data.join(name)).unwrap();
        site.write(&packed_name, [&packed[..], &surplus].concat());
        site.pick(&packed_name).refuses(&[&packed_name, "decompresses to more than"]);
        assert!(site.cached().is_empty());
        site.write(&packed_name, packed);
        assert_eq!(site.tokens(), [1, 2, 3]);
    }
}

#[test]
fn a_listed_shard_may_not_expand_past_what_its_index_declares() {
    let formats: [(files::Writer, &str); 2] = [(files::mds, "s0.mds"), (files::litdata, "s0.bin")];
    for (write, name) in formats {
        let site = Site::new();
        write(&site.data, &[vec![vec![1, 2, 3]]]);
        site.write(name, gzip(&[fs::read(site.data.join(name)).unwrap(), vec![0; 4 << 20]].concat()));
        let index = fs::read_to_string(site.data.join("index.json")).unwrap();
        let compressed = format!(r#""zip_data": {{"basename": "{name}", "bytes": 0, "hashes": {{}}}}"#);
        let index = index.replace("\"compression\": null", "\"compression\": \"gz\"");
        site.write(
            "index.json",
            index.replace("\"zip_data\": null", &compressed).replace(
                "\"raw_data\": {\"basename\": \"s0.mds\"",
                "\"raw_data\": {\"basename\": \"absent.mds\"",
            ),
        );
        site.refuses(&[name, "decompresses to more than"]);
    }
}
