//! Files written by the tools themselves, with what each must give. They lie outside the project.

use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};
use shard_reader::{Error, Io, Result, verify};

use crate::support::{Site, ends, mask, says, tokens};

fn digest(values: &[impl ToString]) -> String {
    let text: String = values.iter().map(|value| value.to_string() + "\n").collect();
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn check(folder: &Path, case: &Value, io: Io) -> Result<()> {
    let (mut site, needs) = (Site::new(), &case["needs"]);
    site.pick(case["path"].as_str().unwrap()).store.io = io;
    site.options.base_dir = Some(folder.into());
    site.options.default_dtype = None;
    site.options.dtype = needs["dtype"].as_str().map(|dtype| dtype.parse().unwrap());
    site.options.column = needs["column"].as_str().map(String::from);
    site.options.row_len = needs["row_len"].as_u64();
    let opened = site.try_open();
    if let Err(error @ Error::FeatureNeeded { .. }) = opened {
        return Err(error);
    }
    let report = verify(&site.options, &site.store(), None)?;
    if let Some(name) = case["names"].as_str() {
        says(opened, &[name]);
        assert!(matches!(&report.problems[..], [only] if only.to_string().contains(name)), "{report:?}");
        return Ok(());
    }
    assert!(report.problems.is_empty() && report.tokens == case["tokens"], "{report:?}");
    let source = opened?;
    assert_eq!(source.format().to_string(), case["family"]);
    assert_eq!(source.token_count(), case["tokens"]);
    assert_eq!(digest(&tokens(&source)?), case["sha256"]);
    assert_eq!(source.row_len(), case["row_len"].as_u64());

    let stored = ends(&source);
    assert_eq!(stored.as_ref().map(|ends| ends.len() as u64), case["documents"].as_u64());
    assert_eq!(stored.as_deref().map(digest).as_deref(), case["ends_sha256"].as_str());
    let empty = stored
        .map_or(0, |ends| [&[0], &ends[..]].concat().windows(2).filter(|pair| pair[0] == pair[1]).count());
    assert_eq!(empty as u64, case["empty_documents"].as_u64().unwrap_or(0));
    assert_eq!(source.has_mask().then_some(digest(&mask(&source)?)).as_deref(), case["mask_sha256"].as_str());
    if let Some(documents) = case["marks"]["documents"].as_u64() {
        (site.options.eos_id, site.options.bos_id) =
            (case["marks"]["eos_id"].as_u64(), case["marks"]["bos_id"].as_u64());
        assert_eq!(ends(&site.open()).unwrap().len() as u64, documents);
    }
    Ok(())
}

#[test]
fn every_sample_of_another_tool_gives_its_tokens_or_its_refusal() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/formats");
    let Ok(expected) = std::fs::read(folder.join("expected.json")) else {
        return eprintln!("skipped: {} is absent", folder.display());
    };
    let cases: Vec<Value> = serde_json::from_slice(&expected).unwrap();
    assert!(!cases.is_empty());
    let built = [
        ("arrow", cfg!(feature = "arrow")),
        ("parquet", cfg!(feature = "parquet")),
        ("zstd", cfg!(feature = "zstd")),
    ];
    for case in &cases {
        for io in [Io::Mmap, Io::Read] {
            eprintln!("{} with io = {io}", case["name"]);
            match check(&folder, case, io) {
                Err(Error::FeatureNeeded { feature, .. }) if built.contains(&(feature, false)) => {
                    assert!(case["name"].as_str().unwrap().contains(feature));
                }
                other => other.unwrap(),
            }
        }
    }
}
