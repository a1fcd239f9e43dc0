//! Parses settings, and makes a batch with them. Their paths are replaced by tokens in memory.
//!
//! The first byte of an input says what the rest is: 0 for a TOML file, 1 for lines of `key=value`, 2 for a
//! JSON object of overrides, 3 for a whole config in JSON, and 4 for a file of banned documents.

use tokenfeed::{Config, DocumentList, Stream, TokenRange};

use crate::checkpoint::tokens;
use crate::{Target, folder};

const MIXTURE: &str = r#"seq_len = 4
batch_size = 2
seed = "18_446_744_073_709_551_615"
order = "block"
block_size = 3
window_blocks = 2
max_tokens = 3e3
global_batch_size = 4
eos_id = 7
cache_dir = "~/cache"
cache_size = "1.5 GiB"
decoded_cache_size = 1e9
extras = ["position_ids", "cu_seqlens", "labels"]
[[source]]
name = "web"
path = ["a/*.bin", "b"]
weight = 0.7
range = "..99.5%"
stride = 3
holdout = "10%"
max_epochs = 2.5
[[source]]
name = "code"
path = "c"
weight = 3e-1
layout = "best-fit"
sample_len = 2
exclude_documents = [0, 2]
long_documents = "truncate"
max_documents = 2
document_alignment = 2
[[phase]]
from_token = 40
ramp_tokens = 900
weights = { web = 1, code = 2.5 }
[[skip]]
at_update = 9
updates = 3
"#;

const ROWS: &str =
    "row_len = 5\r\ntail = 'pad'\r\nepochs = 2\r\nio = 'read'\r\n[source]\r\npath = 'a'\r\ndtype = 'uint16'";

const FLAGS: &str = "path=a/{1,2}.bin, b\nseq_len=1e1\norder=partitioned\npartitions=3\nrun_length=2\nrank=1\n\
    world_size=2\nshuffle_shards=false\nrange=1_0..75%\nmask=none\nformat=raw\nignore_index=-1\npad_id=3\n\
    vocab_size=13\nbos_id=1\nmask_across_documents=true\nextras=segment_ids,loss_mask\ncache_size=500MB\nworkers=3";

const JSON: &str = r#"{"seq_len": 3, "source": [{"path": "a", "layout": "documents", "eos_id": 7}], "dtype": "u16",
    "phase": [{"from_token": 9, "weights": {"data": 1}}]}"#;

pub fn target() -> Target {
    let seeds = [
        (0, MIXTURE.into()),
        (0, ROWS.into()),
        (0, folder::utf16(ROWS, u16::to_le_bytes)),
        (1, FLAGS.into()),
        (2, JSON.into()),
        (3, JSON.into()),
        (1, "path=a\nseq_len=3\nsplit=validation\nholdout=20\neos_id=7\nextras=source_ids\nexclude_documents=1,3".into()),
        (4, "\u{feff}1\r\n\r\n3\n".into()),
    ];
    // `Config::set` checks whether a relative path exists, so work in an empty folder.
    std::env::set_current_dir(folder::empty("config")).unwrap();
    Target {
        seeds: seeds.map(|(kind, bytes)| [vec![kind], bytes].concat()).into(),
        run: Box::new(|input| {
            input.split_first().and_then(|(kind, bytes)| parse(*kind, bytes)).is_some_and(open)
        }),
    }
}

fn parse(kind: u8, bytes: &[u8]) -> Option<Config> {
    let mut config = Config::default();
    match kind % 5 {
        0 => {
            folder::write(&folder::at("config"), "run.toml", bytes);
            config = Config::load(folder::at("config/run.toml")).ok()?;
        }
        1 => {
            for (key, value) in str::from_utf8(bytes).ok()?.lines().filter_map(|line| line.split_once('=')) {
                let is_list = Config::keys().any(|known| known.name == key && known.is_list);
                if is_list && (value.starts_with('/') || value.contains("..")) {
                    return None;
                }
                config.set(key, value).ok()?;
            }
        }
        2 => config.update(&mut serde_json::Deserializer::from_slice(bytes)).ok()?,
        3 => config = serde_json::from_slice(bytes).ok()?,
        _ => {
            folder::write(&folder::at("config"), "banned.txt", bytes);
            config = Config::builder().path("a").seq_len(4).eos_id(7).build();
            config.sources[0].exclude_documents = Some(folder::at("config/banned.txt").into());
            return Some(config);
        }
    }
    // An input must not choose a file to read.
    for source in &mut config.sources {
        source.exclude_documents.take_if(|list| matches!(list, DocumentList::File(_)));
    }
    Some(config)
}

fn open(mut config: Config) -> bool {
    (config.cache_dir, config.defaults.mask) = (Some(folder::at("cache")), Vec::new());
    for source in &mut config.sources {
        assert_eq!(source.range.to_string().parse::<TokenRange>().unwrap(), source.range);
        source.path = (0..source.path.len().min(4)).map(|part| tokens(60, part as u16).into()).collect();
        (source.base_dir, source.mask) = (None, Vec::new());
    }
    let Ok(stream) = Stream::open(&config) else { return false };
    let (rows, seq_len) = stream.shape();
    let last = stream.steps().map_or(1 << 9, |steps| steps - 1);
    let resumed = Stream::resume(&config, &stream.checkpoint(last).unwrap()).unwrap();
    let _ = stream.plan();
    // A large batch rightly takes much memory, which the fuzzer would report as a fault.
    rows * seq_len <= 4096
        && stream.batch(last).is_ok_and(|batch| batch.ids() == resumed.batch(last).unwrap().ids())
}
