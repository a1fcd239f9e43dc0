//! Files of other kinds, whose headers must not pass for tokens.

use shard_reader::Format;

use crate::files;
use crate::support::{Site, gzip, wide};

/// A tar archive of one file.
fn tar(content: &[u8]) -> Vec<u8> {
    let mut header = [0; 512];
    let size = format!("{:011o}", content.len());
    for (at, field) in [(0, "a.bin"), (100, "0000644"), (124, &size), (148, "        0"), (257, "ustar")] {
        header[at..][..field.len()].copy_from_slice(field.as_bytes());
    }
    let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
    header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    [&header, content, &vec![0; 1536 - content.len()]].concat()
}

fn containers() -> Vec<(&'static str, Vec<u8>)> {
    let tensors = br#"{"ids":{"dtype":"U16","shape":[2],"data_offsets":[0,4]}}"#;
    vec![
        ("tar", tar(&[1, 0, 2, 0])),
        ("zip", [&b"PK\x03\x04\x14\0\0\0\0\0"[..], &[0; 16], b"\x06\0\0\0id.npy\x01\0\x02\0"].concat()),
        ("xz", b"\xFD7zXZ\0\0\x04\xE6\xD6\xB4\x46\x02\0\x21\x01".into()),
        ("bzip2", b"BZh91AY&SY\xC1\xC0\x80\xE2\0\0".into()),
        ("lz4", b"\x04\x22\x4D\x18\x64\x40\xA7\0".into()),
        ("7z", b"7z\xBC\xAF\x27\x1C\0\x04".into()),
        ("HDF5", b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08\0".into()),
        ("WARC", b"WARC/1.0\r\nWARC-Type: conversion\r\n\r\nalpha".into()),
        ("safetensors", [&(tensors.len() as u64).to_le_bytes()[..], tensors, &[1, 0, 2, 0]].concat()),
    ]
}

#[test]
fn a_known_container_is_refused_by_its_kind_under_any_name_unless_raw_insists() {
    for (kind, bytes) in containers() {
        for (name, stored) in [("a.bin", bytes.clone()), ("a", bytes.clone()), ("a.gz", gzip(&bytes))] {
            let mut site = Site::new();
            site.write(name, stored);
            site.pick(name).refuses(&[name, kind, "format = \"raw\""]);
            site.options.format = Some(Format::Raw);
            assert_eq!(site.tokens().len(), bytes.len() / 2, "{kind}");
        }
    }
}

#[test]
fn a_kind_with_no_signature_is_refused_by_its_extension() {
    for (name, kind) in [("a.pbin", "Modalities"), ("a.pt", "PyTorch"), ("a.tfrecord", "TFRecord")] {
        let mut site = Site::new();
        site.write(name, [4, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2, 0]);
        site.pick(name).refuses(&[name, kind]);
    }
}

#[test]
fn tokens_that_only_begin_like_a_container_are_read() {
    let rest = files::bytes(&(0..600).map(|at| 30_000 + 7 * at).collect::<Vec<_>>());
    for start in [&b"PK\x03\x04"[..], b"\xFD7zXZ\0", b"BZh9", b"\x89HDF\r\n\x1a\n", b"WARC/1", b"LITPKDS\0"] {
        let (site, bytes) = (Site::new(), [start, &rest].concat());
        site.write("a.bin", &bytes);
        let expected: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)).collect();
        assert_eq!(site.tokens(), wide(&expected));
    }
}
