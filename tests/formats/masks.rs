//! A property test: the same random records, with masks, give the same targets in every format and sharding, both
//! as they are and after `build`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::types::{Float32Type, Float64Type, Int32Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, ListArray, RecordBatch};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use tokenfeed::build::{BuildOptions, Builder};
use tokenfeed::data::verify;
use tokenfeed::{Config, ConfigBuilder, Dtype, Layout, Loader, Order};

use crate::{files, gzip, tables};

const LONGEST: usize = 6;

fn below(random: &mut ChaCha8Rng, bound: usize) -> usize {
    (random.next_u64() % bound as u64) as usize
}

/// `input_ids` first, then the masks.
type Record = Vec<Vec<i32>>;

struct Data {
    columns: Vec<&'static str>,
    records: Vec<Record>,
    /// For each record, whether each token is trained on. This is the reference.
    trained: Vec<Vec<bool>>,
}

impl Data {
    /// Styles 0 to 2 have a named mask that holds flags, labels, or a mix. The rest have some of the usual masks.
    fn random(random: &mut ChaCha8Rng, style: u64) -> Self {
        let usual = ["labels", "attention_mask", "completion_mask", "assistant_masks", "loss_mask"];
        let (choice, mut columns) = (1 + below(random, 31), vec!["input_ids"]);
        match style {
            0..=2 => columns.push("named"),
            3..=7 => columns.push(usual[style as usize - 3]),
            _ => columns.extend((0..5).filter(|bit| choice >> bit & 1 == 1).map(|bit| usual[bit])),
        }
        let (mut records, mut trained) = (Vec::new(), Vec::new());
        for _ in 0..2 + below(random, 8) {
            // A record's first id shows what a named mask holds. In a mix, a 0 under the id 0 could mean either.
            let id = |at| below(random, 4) as i32 * 300 + if at == 0 || style == 2 { 2 } else { 0 };
            let ids: Vec<_> = (0..LONGEST).map(id).collect();
            let ids = &ids[..2 + below(random, LONGEST - 1)];
            let (mut record, mut flags) = (vec![ids.to_vec()], vec![true; ids.len()]);
            let masks_any = below(random, 3) > 0;
            for &column in &columns[1..] {
                let value = |(at, (&id, flag)): (usize, (&i32, &mut bool))| {
                    let is_on = !masks_any || below(random, 4) > 0 || column == "named" && at == 0;
                    *flag &= is_on;
                    let is_label = column == "labels"
                        || column == "named" && (style == 1 || style == 2 && below(random, 2) == 0);
                    [[0, 1], [-100, id]][usize::from(is_label)][usize::from(is_on)]
                };
                record.push(ids.iter().zip(&mut flags).enumerate().map(value).collect());
            }
            records.push(record);
            trained.push(flags);
        }
        Self { columns, records, trained }
    }

    /// Each record's tokens as targets.
    fn targets(&self) -> Vec<Vec<i64>> {
        let target = |(&id, &is_trained): (&i32, &bool)| if is_trained { id.into() } else { -100 };
        let of_record =
            |(record, flags): (&Record, &Vec<bool>)| record[0].iter().zip(flags).map(target).collect();
        self.records.iter().zip(&self.trained).map(of_record).collect()
    }

    /// Writes `shards` in the format `kind`. The numbers from 5 on stand for the encodings of Arrow and Parquet.
    fn write(&self, kind: usize, shards: &[&[Record]], folder: &Path) {
        let object = |record: &Record| {
            let pairs = self.columns.iter().zip(record).map(|(name, values)| format!("{name:?}: {values:?}"));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        };
        let bytes = |values: &[i32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        if kind == MDS {
            let each = |text: &str| vec![text; self.columns.len()].join(", ");
            let settings = format!(
                r#""column_names": {:?}, "column_encodings": [{}], "column_sizes": [{}]"#,
                self.columns,
                each("\"ndarray:int32\""),
                each("null")
            );
            // The writer is given each record's number in place of its tokens.
            let mut numbers = (0..).map(|number| vec![number]);
            let shards: Vec<_> =
                shards.iter().map(|shard| numbers.by_ref().take(shard.len()).collect()).collect();
            return files::mds_with(folder, &shards, &settings, |number| {
                let arrays = self.records[number[0] as usize]
                    .iter()
                    .map(|values| files::mds_array(values.len(), &bytes(values)));
                files::mds_sample(&arrays.collect::<Vec<_>>())
            });
        }
        for (number, shard) in shards.iter().enumerate() {
            let objects: Vec<_> = shard.iter().map(object).collect();
            let flat = |column: usize| {
                bytes(&shard.iter().flat_map(|record| record[column].clone()).collect::<Vec<_>>())
            };
            let lists = |(column, &name): (usize, &&'static str)| {
                let rows = shard.iter().map(|record| &*record[column]);
                // PyTorch's masks are often floats.
                let lists = match name {
                    "loss_mask" => list_array::<Float32Type>(rows, |value| value as f32),
                    "completion_mask" => list_array::<Float64Type>(rows, f64::from),
                    _ => list_array::<Int32Type>(rows, |value| value),
                };
                (name, lists)
            };
            let (extension, content) = match kind {
                MASK_FILES => {
                    fs::create_dir_all(folder.with_file_name("named")).unwrap();
                    fs::write(folder.with_file_name("named").join(format!("m{number}.bin")), flat(1))
                        .unwrap();
                    ("npy", files::npy_bytes("<i4", false, &format!("{},", flat(0).len() / 4), &flat(0)))
                }
                2 => ("jsonl", objects.join("\n").into()),
                3 => ("jsonl.gz", gzip(objects.join("\r\n").as_bytes())),
                4 => ("json", format!("[{}]", objects.join(",\n")).into()),
                _ => {
                    let table =
                        RecordBatch::try_from_iter(self.columns.iter().enumerate().map(lists)).unwrap();
                    let (format, _, content) = tables::encode(&table, kind - 5);
                    (format, content)
                }
            };
            fs::write(folder.join(format!("s{number}.{extension}")), content).unwrap();
        }
    }
}

fn list_array<'a, T: ArrowPrimitiveType>(
    rows: impl Iterator<Item = &'a [i32]>,
    convert: fn(i32) -> T::Native,
) -> ArrayRef {
    let rows = rows.map(|row| Some(row.iter().map(move |&value| Some(convert(value)))));
    Arc::new(ListArray::from_iter_primitive::<T, _, _>(rows))
}

const MASK_FILES: usize = 0;
const MDS: usize = 1;
const KINDS: usize = 5 + tables::ENCODINGS;

/// The targets of one epoch, row by row.
fn targets(config: ConfigBuilder) -> tokenfeed::Result<Vec<Vec<i64>>> {
    let config = config.batch_size(1).order(Order::Sequential).epochs(1).workers(0).world_size(1).build();
    Loader::open(&config)?.map(|batch| Ok(batch?.targets_slice().to_vec())).collect()
}

fn check(config: &ConfigBuilder, data: &Data, has_documents: bool) {
    let expected = data.targets();
    assert_eq!(
        targets(config.clone().layout(Layout::Packed).seq_len(1)).unwrap().concat(),
        expected.concat()[1..]
    );
    if has_documents {
        let padded =
            |record: &Vec<i64>| record[1..].iter().copied().chain([-100; LONGEST]).take(LONGEST).collect();
        let rows: Vec<Vec<i64>> = expected.iter().map(padded).collect();
        assert_eq!(targets(config.clone().layout(Layout::Documents).seq_len(LONGEST)).unwrap(), rows);
    }
    assert!(verify(&config.clone().build()).unwrap()[0].1.problems.is_empty());
}

#[test]
fn random_masked_records_give_the_same_targets_everywhere_and_what_verify_passes_is_read() {
    let (mut passed_damage, mut refused_damage) = (0, 0);
    for seed in 0..11 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let data = Data::random(random, seed);
        let is_named = data.columns[1] == "named";
        for kind in (0..KINDS).filter(|&kind| kind != MASK_FILES || is_named) {
            let root = tempfile::tempdir().unwrap();
            let [input, out] = ["in", "out"].map(|name| root.path().join(name));
            let shards: Vec<_> = data.records.chunks(1 + below(random, data.records.len())).collect();
            eprintln!("seed {seed}, kind {kind}, {} shards of {:?}", shards.len(), data.columns);
            fs::create_dir(&input).unwrap();
            data.write(kind, &shards, &input);

            let mask = if kind == MASK_FILES {
                root.path().join("named").display().to_string()
            } else {
                "named".into()
            };
            let base = Config::builder().cache_dir(root.path().join("cache"));
            let (mut config, mut options) = (base.clone().path(&*input), BuildOptions::default());
            if is_named {
                (config, options.source.mask) = (config.mask(&*mask), vec![mask]);
            }
            check(&config, &data, kind != MASK_FILES);

            options.shard_tokens = [None, Some(1), Some(9)][below(random, 3)];
            options.out_dtype = [None, Some(Dtype::I32)][below(random, 2)];
            Builder::new(&out, &options).files(&[&input]).unwrap();
            check(&base.path(&*out), &data, kind != MASK_FILES);

            let mut names: Vec<_> =
                fs::read_dir(&input).unwrap().map(|entry| entry.unwrap().path()).collect();
            names.sort();
            let damaged = &names[below(random, names.len())];
            let mut bytes = fs::read(damaged).unwrap();
            let at = below(random, bytes.len());
            bytes[at] ^= 1 << below(random, 8);
            fs::write(damaged, bytes).unwrap();
            if verify(&config.clone().build()).is_ok_and(|reports| reports[0].1.problems.is_empty()) {
                targets(config.layout(Layout::Packed).seq_len(1)).unwrap();
                passed_damage += 1;
            } else {
                refused_damage += 1;
            }
        }
    }
    assert!(passed_damage > 10 && refused_damage > 10, "{passed_damage} passed, {refused_damage} refused");
}

#[test]
fn a_mask_of_weights_is_refused_with_the_value() {
    let ids = list_array::<Int32Type>([&[5, 6, 7][..]].into_iter(), |value| value);
    let weights = list_array::<Float32Type>([&[0, 1, 2][..]].into_iter(), |value| value as f32 / 2.0);
    let table = RecordBatch::try_from_iter([("input_ids", ids), ("loss_mask", weights)]).unwrap();
    for encoding in 0..tables::ENCODINGS {
        let folder = tempfile::tempdir().unwrap();
        let (format, _, content) = tables::encode(&table, encoding);
        let path = folder.path().join(format!("weighted.{format}"));
        fs::write(&path, content).unwrap();
        let config = Config::builder().cache_dir(folder.path()).path(&*path).seq_len(2);
        let message = targets(config.clone()).unwrap_err().to_string();
        assert!(message.contains("weighted.") && message.contains("0.5"), "{message}");
        assert_eq!(targets(config.mask("none")).unwrap(), [[6, 7]]);
    }
}
