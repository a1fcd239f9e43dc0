//! Every format against a plain model, and what is special to single formats.

use std::fs;

use shard_reader::internal::{Boundaries, Documents, Scratch, TokenAccess, fingerprints};
use shard_reader::{Dtype, Format, Io, verify};

use crate::files::{self, Writer};
use crate::support::{Random, Site, ends, gzip, mask, says, tokens, visit, wide};

fn dolma(folder: &std::path::Path, shards: &[Vec<Vec<u16>>]) {
    files::each(folder, "s#.npy", shards, |documents| files::bytes(&documents.concat()));
    files::each(folder, "s#.csv.gz", shards, |documents| {
        let (mut start, mut list) = (0, String::new());
        for document in documents {
            list +=
                &format!("{start},{},\"an id, \"\"on\r\n1,2 lines\",a.json.gz,1\r\n", start + document.len());
            start += document.len();
        }
        gzip(list.as_bytes())
    });
}

/// Every way to write shards that this build can read.
pub fn writers() -> Vec<(&'static str, bool, Writer)> {
    let mut all = files::ALL.to_vec();
    all.push(("dolma", true, dolma));
    all.push(("megatron", true, |folder, shards| files::megatron_in(3, folder, shards)));
    all.push(("jsonl", true, |folder, shards| {
        files::each(folder, "s#.jsonl.gz", shards, |documents| {
            documents
                .iter()
                .flat_map(|ids| gzip(format!("{{\"ids\":{ids:?}}}\n").as_bytes()))
                .chain(gzip(b""))
                .collect()
        });
    }));
    all.push(("npy", false, |folder, shards| {
        files::each(folder, "s#.npy.gz", shards, |documents| {
            let swapped: Vec<u16> = documents.concat().into_iter().map(u16::swap_bytes).collect();
            gzip(&files::npy_bytes(">u2", false, &format!("{},", swapped.len()), &files::bytes(&swapped)))
        });
    }));
    #[cfg(feature = "zstd")]
    all.push(("litdata", true, |folder, shards| {
        files::litdata(folder, shards);
        for path in (0..shards.len()).map(|number| folder.join(format!("s{number}.bin"))) {
            fs::write(&path, zstd::encode_all(&*fs::read(&path).unwrap(), 1).unwrap()).unwrap();
        }
        let index = fs::read_to_string(folder.join("index.json")).unwrap();
        fs::write(folder.join("index.json"), index.replace("null", "\"zstd\"")).unwrap();
    }));
    #[cfg(all(feature = "arrow", feature = "parquet"))]
    {
        all.push(("arrow", true, |folder, shards| crate::arrow_files::arrow_in(7, folder, shards)));
        all.push(("arrow", true, crate::columnar::with_footer));
        all.push(("arrow", true, crate::columnar::compressed));
        all.push(("parquet", true, crate::parquet_files::parquet));
    }
    all
}

#[test]
fn every_format_gives_the_same_tokens_documents_and_fingerprint() {
    let mut random = Random(1);
    let shards = [300, 0, 1, 40].map(|count| random.documents(count));
    let flat = shards.concat().concat();
    let expected_ends: Vec<u64> = shards
        .concat()
        .iter()
        .scan(0, |end, document| Some(*end + document.len() as u64).inspect(|next| *end = *next))
        .collect();
    let mut prints = Vec::new();
    for (name, has_documents, write) in writers() {
        let mut site = Site::new();
        write(&site.data, &shards);
        for io in [Io::Mmap, Io::Read] {
            eprintln!("{name} with io = {io}");
            site.store.io = io;
            let (source, mut scratch) = (site.open(), Scratch::default());
            assert_eq!((source.format().to_string(), source.shards().len()), (name.into(), 4));
            assert_eq!(tokens(&source).unwrap(), wide(&flat));
            assert_eq!(ends(&source), has_documents.then(|| expected_ends.clone()));
            assert_eq!(
                Documents::of(&source).map(Documents::boundaries),
                has_documents.then_some(Boundaries::Index)
            );
            prints.push(
                [0..flat.len() as u64, 70..flat.len() as u64 - 9]
                    .map(|range| fingerprints(&source, range).unwrap()),
            );
            for _ in 0..300 {
                let start = random.below(flat.len());
                let len = 1 + random.below((flat.len() - start).min(700));
                assert_eq!(visit(&source, start as u64, len, &mut scratch).unwrap(), flat[start..][..len]);
                let (range, mut starts) = (start as u64..(start + len) as u64, Vec::new());
                TokenAccess::of(&source).advise(range.clone());
                if has_documents {
                    let mut expected: Vec<u64> =
                        [0].iter().chain(&expected_ends).copied().filter(|end| range.contains(end)).collect();
                    expected.dedup();
                    Documents::of(&source).unwrap().indexed_starts(range, &mut starts, &mut scratch).unwrap();
                    assert_eq!(starts, expected);
                }
            }
        }
        assert_eq!(site.warnings(), [""; 0]);
        assert!(verify(&site.options, &site.store(), Some(50_257)).unwrap().problems.is_empty());
    }
    assert!(prints.iter().all(|print| *print == prints[0]));
}

#[test]
fn a_shard_cut_short_is_refused_by_name_in_every_format_that_can_tell() {
    let shards = [20, 20, 20].map(|count| Random(2).documents(count));
    for (name, _, write) in
        writers().into_iter().filter(|(name, ..)| !["raw", "text", "dolma"].contains(name))
    {
        let site = Site::new();
        write(&site.data, &shards);
        let path = site.open().shards()[1].to_string();
        fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_len(fs::metadata(&path).unwrap().len() - 8)
            .unwrap();
        eprintln!("{name}");
        site.refuses(&[&path]);
    }
}

#[test]
fn a_shard_that_an_index_lists_is_missed_when_it_has_gone() {
    for write in [files::megatron, files::datatrove, files::mds, files::litdata] {
        let mut site = Site::new();
        write(&site.data, &[vec![vec![1, 2]], vec![vec![3]], vec![vec![4]]]);
        let path = site.open().shards()[1].to_string();
        fs::remove_file(&path).unwrap();
        site.refuses(&[&path, "no such file"]);
        site.options.exclude = vec![path];
        assert_eq!(site.tokens(), [1, 2, 4]);
    }
}

#[test]
fn single_files_and_globs_are_read_with_their_folder_s_index() {
    for write in [files::megatron, files::datatrove, files::mds, files::litdata, files::sidecar] {
        let mut site = Site::new();
        write(&site.data, &[vec![vec![1, 2]], vec![vec![3], vec![5]], vec![vec![4]]]);
        site.options.default_dtype = None;
        let one = site.open().shards()[1].to_string();
        assert_eq!(site.pick("s[12]*").tokens(), [3, 5, 4]);
        site.options.path = vec![one.clone().into(), one.into()];
        assert_eq!(site.tokens(), [3, 5, 3, 5]);
    }
}

#[test]
fn framed_files_that_lost_their_index_are_never_read_as_raw() {
    let shards = [vec![vec![1, 2], vec![3]]];
    let (chunks, samples) = (Site::new(), Site::new());
    files::litdata(&chunks.data, &shards);
    files::mds(&samples.data, &shards);
    for site in [&chunks, &samples] {
        fs::remove_file(site.data.join("index.json")).unwrap();
    }
    chunks.refuses(&["s0.bin", "index.json"]);
    fs::rename(samples.data.join("s0.mds"), samples.data.join("s0.bin")).unwrap();
    assert_eq!(samples.tokens(), [1, 2, 3]);
}

#[test]
fn a_file_that_lost_its_header_or_index_is_refused_beside_whole_ones() {
    let shards = [vec![vec![1, 2]], vec![vec![3]]];
    for (write, name, words) in [
        (files::npy as Writer, "s2.npy", "no header"),
        (files::llmc, "s2.bin", "no header"),
        (files::megatron, "s2.bin", ".idx"),
    ] {
        let site = Site::new();
        write(&site.data, &shards);
        site.write(name, [0; 1100]);
        site.refuses(&[name, words]);
    }
}

#[test]
fn content_decides_the_format_and_the_format_setting_overrules_it() {
    let mut site = Site::new();
    site.write("a.bin", files::npy_bytes("<u2", false, "2,", &[7, 0, 8, 0]));
    assert_eq!(site.tokens(), [7, 8]);
    site.options.format = Some(Format::Raw);
    assert_eq!(site.tokens().len(), 66);
    site.options.format = Some(Format::Megatron);
    site.refuses(&["a.bin", ".idx"]);
    site.write("b.bin", files::bytes(&[0x8b1f, 8, 5, 6, 7, 8, 9, 10]));
    site.options.format = None;
    assert_eq!(site.pick("b.bin").tokens()[..3], [0x8b1f, 8, 5], "tokens that spell gzip's magic number");
}

#[test]
fn npy_columns_come_back_as_rows_and_other_shapes_are_refused() {
    let mut site = Site::new();
    let data: Vec<u8> = [1, 4, 2, -100, 3, 70_000].into_iter().flat_map(i32::to_be_bytes).collect();
    site.write("a.npy", files::npy_bytes(">i4", true, "2, 3", &data));
    assert_eq!(site.tokens(), [1, 2, 3, 4, -100, 70_000]);
    assert_eq!((site.open().row_len(), site.open().dtype()), (Some(3), Dtype::I32));
    site.options.row_len = Some(2);
    site.refuses(&["a.npy", "row_len is 2", "states 3"]);
    site.options.row_len = None;
    site.write("b.npy", files::npy_bytes("<i4", false, "3, 2", &data));
    site.refuses(&["b.npy", "rows of 2", "rows of 3"]);
    site.write("b.npy", files::npy_bytes("<i4", false, "1, 3, 2", &data));
    site.refuses(&["b.npy", "3 dimensions"]);
    site.write("b.npy", files::npy_bytes("<f4", false, "6,", &data));
    site.refuses(&["b.npy", "floats"]);
}

#[test]
fn mds_labels_are_the_mask_and_bare_bytes_need_a_type() {
    let mut site = Site::new();
    let columns = r#""column_names": ["input_ids", "labels"], "column_encodings": ["bytes", "ndarray"], "column_sizes": [null, null]"#;
    files::mds_with(&site.data, &[vec![vec![5, 6, 7], vec![8, 9]]], columns, |ids| {
        let labels: Vec<u8> = [-100]
            .into_iter()
            .chain(ids[1..].iter().map(|&id| id.into()))
            .flat_map(i32::to_le_bytes)
            .collect();
        files::mds_sample(&[files::bytes(ids), [vec![33], files::mds_array(ids.len(), &labels)].concat()])
    });
    assert_eq!((site.tokens(), mask(&site.open()).unwrap()), (vec![5, 6, 7, 8, 9], vec![0, 1, 1, 0, 1]));
    site.options.default_dtype = None;
    site.refuses(&["s0.mds", "set dtype"]);
    site.options.dtype = Some(Dtype::U32);
    site.refuses(&["s0.mds", "6 bytes", "dtype"]);
}

#[test]
fn records_of_one_length_read_like_any_others() {
    let tokens = Random(12).tokens(100);
    // The last record may be short, and a longer one breaks the pattern.
    for lengths in [&[10; 10][..], &[30, 30, 30, 10], &[30, 30, 40], &[50, 0, 50], &[0, 50, 50], &[100, 0]] {
        let (site, mut rest) = (Site::new(), &tokens[..]);
        files::mds(
            &site.data,
            &[lengths.iter().map(|&len| rest.split_off(..len).unwrap().to_vec()).collect()],
        );
        let (source, mut scratch) = (site.open(), Scratch::default());
        for (start, end) in
            (0..100).flat_map(|start| (start + 1..=100).step_by(3).map(move |end| (start, end)))
        {
            assert_eq!(visit(&source, start as u64, end - start, &mut scratch).unwrap(), tokens[start..end]);
        }
    }
}

#[test]
fn a_large_mds_shard_reads_the_same_from_its_cached_table() {
    let (site, documents) = (Site::new(), Random(3).documents(20_000));
    files::mds(&site.data, std::slice::from_ref(&documents));
    for _ in 0..2 {
        assert_eq!(site.tokens(), wide(&documents.concat()));
        assert_eq!(site.cached().len(), 1);
    }
}

#[test]
fn verify_names_each_bad_file_and_sees_what_opening_does_not() {
    let site = Site::new();
    files::megatron(&site.data, &vec![vec![vec![1, 2], vec![3], vec![4, 5]]; 5]);
    site.write("s0.bin", [1, 0]);
    site.write("s2.bin", files::bytes(&[1, 2, 3, 900, 5]));
    let mut index = fs::read(site.data.join("s3.idx")).unwrap();
    index[34] = 1;
    site.write("s3.idx", index);
    let report = verify(&site.options, &site.store(), Some(100)).unwrap();
    assert_eq!((report.shards, report.tokens, report.problems.len()), (5, 10, 3));
    let words = [["s0.bin", "2 bytes"], ["s2.bin", "900 at offset 3"], ["s3.idx", "sequence 1"]];
    for (problem, words) in report.problems.into_iter().zip(words) {
        says(Err::<(), _>(problem), &words);
    }
}

#[test]
fn verify_checks_the_checksums_that_mds_records() {
    let site = Site::new();
    files::mds(&site.data, &[vec![vec![1, 2]]]);
    let mut shard = fs::read(site.data.join("s0.mds")).unwrap();
    let hashes = format!(r#""hashes": {{"xxh64": "{:016x}"}}"#, xxhash_rust::xxh64::xxh64(&shard, 0));
    site.write(
        "index.json",
        fs::read_to_string(site.data.join("index.json")).unwrap().replace(r#""hashes": {}"#, &hashes),
    );
    let problems = || verify(&site.options, &site.store(), None).unwrap().problems;
    assert!(problems().is_empty());
    *shard.last_mut().unwrap() ^= 1;
    site.write("s0.mds", shard);
    says(Err::<(), _>(problems().remove(0)), &["s0.mds", "checksum"]);
}

#[test]
fn a_file_that_needs_a_missing_feature_names_it() {
    let needs: [(_, _, &[u8]); 3] = [
        (cfg!(feature = "arrow"), "arrow", b"ARROW1\0\0"),
        (cfg!(feature = "parquet"), "parquet", b"PAR1\x15"),
        (cfg!(feature = "zstd"), "zstd", b"\x28\xb5\x2f\xfd"),
    ];
    for (is_built, feature, start) in needs {
        let site = Site::new();
        site.write("a.bin.zst", start);
        site.refuses(&[
            "a.bin.zst",
            &if is_built { "copy the file again".into() } else { format!("feature `{feature}`") },
        ]);
    }
}
