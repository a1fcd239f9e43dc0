//! The format of the files never shapes the stream.

#[path = "../../crates/shard-reader/tests/it/arrow_files.rs"]
mod arrow_files;
#[path = "../../crates/shard-reader/tests/it/files.rs"]
mod files;
#[path = "../../crates/shard-reader/tests/it/parquet_files.rs"]
mod parquet_files;

use tempfile::TempDir;
use tokenfeed::{Batch, Checkpoint, Config, ConfigBuilder, Dtype, Extra, Io, Layout, Loader, Order};

const EOS: u16 = 999;

/// Shards of documents that each end with [`EOS`]. The other tokens count upward from `first`.
fn corpus(first: u16) -> Vec<Vec<Vec<u16>>> {
    let mut tokens = first..;
    let mut document = |number: usize| tokens.by_ref().take(1 + number * 7 % 23).chain([EOS]).collect();
    [31, 0, 1, 18].iter().map(|&count| (0..count).map(&mut document).collect()).collect()
}

/// The corpus in each format, raw first, with whether that format keeps an index of documents.
fn written(shards: &[Vec<Vec<u16>>]) -> Vec<(&'static str, bool, TempDir)> {
    let columnar: [(_, _, files::Writer); 2] = [
        ("arrow", true, |folder, shards| arrow_files::arrow_in(5, folder, shards)),
        ("parquet", true, parquet_files::parquet),
    ];
    let write = |(name, is_indexed, write): (_, _, files::Writer)| {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), shards);
        (name, is_indexed, folder)
    };
    files::ALL.into_iter().chain(columnar).map(write).collect()
}

fn config(folder: &TempDir) -> ConfigBuilder {
    let data =
        Config::builder().path(folder.path()).cache_dir(folder.path().join(".cache")).dtype(Dtype::U16);
    data.seq_len(16).batch_size(3).epochs(2).world_size(1)
}

fn drain(loader: Loader) -> Vec<[Vec<i64>; 3]> {
    let arrays = |batch: Batch| {
        let positions = batch.position_ids().into_iter().flatten().copied().collect();
        [batch.ids_slice().to_vec(), batch.targets_slice().to_vec(), positions]
    };
    loader.map(|batch| arrays(batch.unwrap())).collect()
}

#[test]
fn the_same_tokens_give_the_same_batches_in_every_format() {
    let formats = written(&corpus(0));
    let shapes = [
        (Layout::Packed, Order::Global),
        (Layout::Packed, Order::Partitioned),
        (Layout::Documents, Order::Sequential),
        (Layout::BestFit, Order::Global),
    ];
    for (layout, order) in shapes {
        let batches = |(_, is_indexed, folder): &(_, bool, TempDir), io| {
            let config = config(folder).layout(layout).order(order).extras([Extra::PositionIds]).io(io);
            let config = if *is_indexed { config } else { config.eos_id(EOS.into()) };
            drain(Loader::open(&config.build()).unwrap())
        };
        let expected = batches(&formats[0], Io::Mmap);
        assert!(expected.len() > 20);
        for format in &formats {
            for io in [Io::Mmap, Io::Read] {
                assert_eq!(batches(format, io), expected, "{} {layout:?} {order:?} {io}", format.0);
            }
        }
    }
}

#[test]
fn a_checkpoint_taken_on_one_format_resumes_on_any_other_with_the_same_shards() {
    let (formats, other_tokens) = (written(&corpus(0)), written(&corpus(1)));
    let open = |folder| Loader::open(&config(folder).build()).unwrap();
    let expected = drain(open(&formats[0].2));
    for (step, (from, _, folder)) in formats.iter().enumerate() {
        let saved: Checkpoint = open(folder).nth(step).unwrap().unwrap().checkpoint();
        for (to, _, folder) in &formats {
            let rest = drain(Loader::resume(&config(folder).build(), &saved).unwrap());
            assert_eq!(rest, expected[step + 1..], "from {from} to {to}");
        }
        let refusal = Loader::resume(&config(&other_tokens[step].2).build(), &saved).err().unwrap();
        assert!(refusal.to_string().contains("s0."), "{refusal}");
    }
}
