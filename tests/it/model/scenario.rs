//! Seeded random data and settings, and the config that gives the loader the same.

use std::sync::Arc;

use tempfile::TempDir;
use tokenfeed::{
    Config, Dtype, Extra, Format, Input, Io, Layout, LongDocuments, Order, Phase, Shard, SourceSettings, Tail,
};

use crate::support::Random;

pub const ORDERS: [Order; 4] = [Order::Global, Order::Sequential, Order::Partitioned, Order::Block];
pub const LAYOUTS: [Layout; 4] = [Layout::Packed, Layout::Rows, Layout::Documents, Layout::BestFit];

/// What a scenario has to have. The rest is random.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub order: Order,
    /// Of the first source.
    pub layout: Layout,
    pub sources: usize,
    /// The most tokens in a shard.
    pub shard_size: usize,
}

pub struct Source {
    pub name: String,
    pub tokens: Vec<i64>,
    pub shard_sizes: Vec<usize>,
    pub range: (usize, usize),
    pub layout: Layout,
    pub sample_len: usize,
    pub stride: usize,
    pub row_len: usize,
    pub long: LongDocuments,
    pub max_documents: Option<usize>,
    pub alignment: Option<usize>,
    pub eos: Option<i64>,
    pub bos: Option<i64>,
    pub ends: Option<Vec<usize>>,
    pub mask: Option<Vec<u8>>,
}

pub struct Scenario {
    /// In order of name.
    pub sources: Vec<Source>,
    pub weights: Option<Vec<u64>>,
    pub phases: Vec<(usize, Vec<u64>)>,
    pub seed: u64,
    pub seq_len: usize,
    pub order: Order,
    pub shuffle_shards: bool,
    pub partitions: usize,
    pub run_length: usize,
    pub block_size: usize,
    pub window_blocks: usize,
    pub epochs: usize,
    pub max_tokens: Option<usize>,
    pub tail: Tail,
    pub pad_id: i64,
    pub ignore_index: i64,
    pub extras: bool,
    pub mask_across: bool,
    /// Without ranks, batch size or workers.
    pub config: Config,
    folder: TempDir,
}

impl Source {
    fn random(
        random: &mut Random,
        name: String,
        layout: Layout,
        scenario: &Scenario,
        shard_size: usize,
    ) -> Self {
        let seq_len = scenario.seq_len;
        let row_len = if layout == Layout::Rows { random.between(2, seq_len + 3) } else { 1 };
        let mut size = |i| {
            if i > 0 && random.one_in(4) {
                random.between(0, 1)
            } else {
                random.between(1, shard_size.div_ceil(row_len))
            }
        };
        let shard_sizes: Vec<_> = (0..6).map(|i| size(i) * row_len).collect();
        let shard_sizes = shard_sizes[..random.between(1, 6)].to_vec();
        let total: usize = shard_sizes.iter().sum();

        // Markers are 0 to 2, so that they are often the pad_id too, and often come in runs.
        let (rarity, has_padding) = (random.pick(&[2, 5, 25]), random.one_in(3));
        let mut token = |_| match (random.one_in(rarity), has_padding && random.one_in(4)) {
            (_, true) => -100,
            (true, _) => random.between(0, 2) as i64,
            _ => random.between(3, 120) as i64,
        };
        let tokens = (0..total).map(&mut token).collect();
        let needs_boundaries = scenario.mask_across
            || (scenario.extras && layout != Layout::Rows)
            || LAYOUTS[2..].contains(&layout);
        // 0: none, 1: eos, 2: bos, 3: both, 4: an index, 5: an index and bos.
        let boundary_kind = random.between(usize::from(needs_boundaries), 5);
        let ends = (boundary_kind >= 4).then(|| {
            let mut ends: Vec<_> =
                (0..total / rarity).map(|_| random.between(0, total)).chain([total]).collect();
            ends.sort();
            ends
        });
        // These follow from other draws, so that they change no other part of a seed's scenario.
        let has_documents = LAYOUTS[2..].contains(&layout);
        let max_documents = (has_documents && !has_padding && total % 5 < 3).then_some(total % 5 + 1);
        let divisors: Vec<_> = (1..=seq_len).filter(|&divisor| seq_len.is_multiple_of(divisor)).collect();
        let alignment = (has_documents && total % 2 == 1).then(|| divisors[(total / 2 + 1) % divisors.len()]);
        let truncates = row_len - 1 > seq_len;
        Self {
            name,
            tokens,
            shard_sizes,
            range: if random.one_in(3) {
                (random.between(0, total / 3), random.between(2 * total / 3, total))
            } else {
                (0, total)
            },
            layout,
            sample_len: seq_len,
            stride: if random.one_in(2) { seq_len } else { random.between(1, seq_len + 3) },
            row_len,
            long: if truncates {
                LongDocuments::Truncate
            } else {
                random.pick(&[
                    LongDocuments::Split,
                    LongDocuments::Split,
                    LongDocuments::Truncate,
                    LongDocuments::Drop,
                ])
            },
            max_documents,
            alignment,
            eos: [1, 3].contains(&boundary_kind).then_some(0),
            bos: [2, 3, 5].contains(&boundary_kind).then_some(1),
            ends,
            mask: random.one_in(3).then(|| (0..total).map(|_| random.between(0, 1) as u8).collect()),
        }
    }

    pub fn starts_document(&self, token: usize) -> bool {
        match (&self.ends, self.eos, self.bos) {
            _ if token == 0 => true,
            (Some(ends), ..) => ends.binary_search(&token).is_ok(),
            (_, Some(eos), _) => self.tokens[token - 1] == eos && self.tokens[token] != eos,
            (_, _, bos) => Some(self.tokens[token]) == bos,
        }
    }

    /// The slots that `len` tokens of one document take.
    pub fn padded(&self, len: usize) -> usize {
        len.next_multiple_of(self.alignment.unwrap_or(1))
    }

    pub fn has_boundaries(&self) -> bool {
        self.ends.is_some() || self.eos.is_some() || self.bos.is_some()
    }

    /// Empty documents are counted too.
    pub fn document_of(&self, token: usize) -> u64 {
        match &self.ends {
            Some(ends) => ends.iter().filter(|&&end| end <= token).count() as u64,
            None => (1..=token).filter(|&token| self.starts_document(token)).count() as u64,
        }
    }

    pub fn locate(&self, mut token: usize) -> (usize, usize) {
        let mut shard = 0;
        while token >= self.shard_sizes[shard] {
            (token, shard) = (token - self.shard_sizes[shard], shard + 1);
        }
        (shard, token)
    }

    /// Stores it in raw files of some type or, where those cannot hold it, in shards of our own kind.
    fn store(&self, random: &mut Random, folder: &std::path::Path) -> SourceSettings {
        let mut settings = SourceSettings::default();
        let is_signed = self.tokens.contains(&-100);
        let dtype = random.pick(
            &[Dtype::I32, Dtype::I64, Dtype::U8, Dtype::U16, Dtype::U32][..if is_signed { 2 } else { 5 }],
        );
        let folder = folder.join(&self.name);
        std::fs::create_dir_all(&folder).unwrap();
        let mut start = 0;
        for (i, size) in self.shard_sizes.iter().enumerate() {
            let (name, end) = (format!("{}_{i}.bin", self.name), start + size);
            if self.ends.is_some() || self.mask.is_some() {
                let is_here = |end_offset: &&usize| (i == 0 || **end_offset > start) && **end_offset <= end;
                settings.path.push(Input::Shard(Arc::new(OwnShard {
                    name,
                    tokens: self.tokens[start..end].to_vec(),
                    ends: self.ends.as_ref().map(|ends| {
                        ends.iter().filter(is_here).map(|end_offset| (end_offset - start) as u64).collect()
                    }),
                    mask: self.mask.as_ref().map(|mask| mask[start..end].to_vec()),
                })));
            } else {
                let bytes = self.tokens[start..end]
                    .iter()
                    .flat_map(|token| token.to_le_bytes().into_iter().take(dtype.size()));
                std::fs::write(folder.join(name), bytes.collect::<Vec<_>>()).unwrap();
                (settings.path, settings.dtype, settings.format) =
                    (vec![folder.clone().into()], Some(dtype), Some(Format::Raw));
            }
            start = end;
        }
        settings.name = Some(self.name.clone());
        settings.range = format!("{}..{}", self.range.0, self.range.1).parse().unwrap();
        settings.layout = Some(self.layout);
        settings.stride = (self.layout == Layout::Packed).then_some(self.stride as u64);
        settings.row_len = (self.layout == Layout::Rows).then_some(self.row_len as u64);
        settings.long_documents = Some(self.long);
        (settings.max_documents, settings.document_alignment) = (self.max_documents, self.alignment);
        (settings.eos_id, settings.bos_id) = (self.eos.map(|id| id as u64), self.bos.map(|id| id as u64));
        settings
    }
}

struct OwnShard {
    name: String,
    tokens: Vec<i64>,
    ends: Option<Vec<u64>>,
    mask: Option<Vec<u8>>,
}

impl Shard for OwnShard {
    fn name(&self) -> &str {
        &self.name
    }

    fn token_count(&self) -> u64 {
        self.tokens.len() as u64
    }

    fn read(&self, offset: u64, out: &mut [i64]) -> std::io::Result<()> {
        out.copy_from_slice(&self.tokens[offset as usize..][..out.len()]);
        Ok(())
    }

    fn document_ends(&self) -> Option<&[u64]> {
        self.ends.as_deref()
    }

    fn has_mask(&self) -> bool {
        self.mask.is_some()
    }

    fn read_mask(&self, offset: u64, out: &mut [u8]) -> std::io::Result<()> {
        out.copy_from_slice(&self.mask.as_ref().unwrap()[offset as usize..][..out.len()]);
        Ok(())
    }
}

impl Scenario {
    /// Each source has a sample, and the run lasts `epochs` unless `max_tokens` ends it sooner.
    pub fn random(random: &mut Random, shape: Shape, epochs: usize) -> Self {
        let mut scenario = Self {
            sources: Vec::new(),
            weights: None,
            phases: Vec::new(),
            seed: random.between(0, usize::MAX - 1) as u64,
            seq_len: if shape.shard_size > 200 && random.one_in(2) {
                random.between(30, 70)
            } else {
                random.between(1, 9)
            },
            order: shape.order,
            shuffle_shards: !random.one_in(4),
            partitions: random.between(1, 5),
            run_length: random.between(1, 4),
            block_size: if random.one_in(5) { 100 } else { random.between(1, 5) },
            window_blocks: random.between(1, 4),
            epochs,
            max_tokens: None,
            tail: random.pick(&[Tail::Drop, Tail::Pad]),
            pad_id: random.pick(&[0, 0, 1, 7]),
            ignore_index: random.pick(&[-100, -1]),
            extras: random.one_in(2),
            mask_across: random.one_in(3),
            config: Config::default(),
            folder: tempfile::tempdir().unwrap(),
        };
        while scenario.sources.len() < shape.sources {
            let i = scenario.sources.len();
            let layout = if i == 0 { shape.layout } else { random.pick(&LAYOUTS) };
            let source = Source::random(random, format!("s{i}"), layout, &scenario, shape.shard_size);
            scenario.sources.push(source);
            if scenario.samples(i).is_empty() {
                scenario.sources.pop();
            }
        }
        if shape.sources > 1 {
            let weights = |random: &mut Random| {
                let live = random.between(0, shape.sources - 1);
                (0..shape.sources)
                    .map(|i| random.between(usize::from(i == live), 9) as u64)
                    .collect::<Vec<_>>()
            };
            scenario.weights = (!random.one_in(3)).then(|| weights(random));
            for _ in 0..random.between(0, 3) {
                let after = scenario.phases.last().map_or(0, |phase| phase.0 + 1);
                scenario.phases.push((after + random.between(0, 12 * scenario.seq_len), weights(random)));
            }
        }
        scenario.max_tokens =
            random.one_in(5).then(|| random.between(scenario.seq_len, 60 * scenario.seq_len));
        scenario.config = scenario.store(random);
        scenario
    }

    fn store(&self, random: &mut Random) -> Config {
        let mut builder = Config::builder()
            .seed(self.seed)
            .seq_len(self.seq_len)
            .order(self.order)
            .shuffle_shards(self.shuffle_shards)
            .partitions(self.partitions as u64)
            .run_length(self.run_length as u64)
            .block_size(self.block_size as u64)
            .window_blocks(self.window_blocks as u64)
            .epochs(self.epochs as u64)
            .tail(self.tail)
            .pad_id(self.pad_id as u64)
            .ignore_index(self.ignore_index)
            .mask_across_documents(self.mask_across)
            .io(random.pick(&[Io::Auto, Io::Mmap, Io::Read]))
            .max_open_shards(random.pick(&[1, 2, 100]))
            .cache_dir(self.folder.path().join("cache"));
        // The sources are listed in reverse and their weights divided by ten. Neither may change the stream.
        for (i, source) in self.sources.iter().enumerate().rev() {
            let mut settings = source.store(random, self.folder.path());
            settings.weight = self.weights.as_ref().map(|weights| weights[i] as f64 / 10.0);
            builder = builder.source(settings);
        }
        for (token, weights) in &self.phases {
            let weights =
                self.sources.iter().zip(weights).map(|(source, &weight)| (&source.name, weight as f64));
            builder = builder.phase(Phase::new(*token as u64, weights));
        }
        if self.extras {
            builder = builder.extras([
                Extra::PositionIds,
                Extra::SegmentIds,
                Extra::CuSeqlens,
                Extra::LossMask,
                Extra::Labels,
            ]);
        }
        let mut config = builder.build();
        config.max_tokens = self.max_tokens.map(|tokens| tokens as u64);
        config
    }

    pub fn config_for(&self, batch_size: usize, rank: usize, world_size: usize, workers: usize) -> Config {
        let mut config = self.config.clone();
        (config.batch_size, config.rank, config.world_size, config.workers) =
            (Some(batch_size), rank, Some(world_size), Some(workers));
        config
    }
}

impl Shape {
    /// Every order with every layout, alone and in a mixture.
    pub fn all(shard_size: usize) -> impl Iterator<Item = Self> {
        let with = move |order, layout| [1, 3].map(|sources| Self { order, layout, sources, shard_size });
        ORDERS
            .into_iter()
            .flat_map(move |order| LAYOUTS.into_iter().flat_map(move |layout| with(order, layout)))
    }
}
