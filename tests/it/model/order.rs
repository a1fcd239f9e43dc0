//! The model's shuffles, orders and mixture.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use tokenfeed::Order;

use super::{Sample, Scenario};

fn keys(seed: u64, name: &str, epoch: usize, purpose: u64) -> ChaCha8Rng {
    let words = [seed, xxhash_rust::xxh3::xxh3_64(name.as_bytes()), epoch as u64, purpose];
    ChaCha8Rng::from_seed(bytemuck::cast(words))
}

fn stir(value: u64, key: u64) -> u64 {
    let x = value.wrapping_add(key).wrapping_mul(0x9E3779B97F4A7C15);
    (x ^ (x >> 32)).wrapping_mul(0xD6E8FEB86659FD93)
}

pub fn fisher_yates<T>(items: &mut [T], keys: &mut ChaCha8Rng) {
    for i in (1..items.len()).rev() {
        items.swap(i, ((u128::from(keys.next_u64()) * (i as u128 + 1)) >> 64) as usize);
    }
}

fn shuffled<T: Clone>(items: &[T], mut keys: ChaCha8Rng) -> Vec<T> {
    let len = items.len() as u64;
    if len <= 256 {
        let mut items = items.to_vec();
        fisher_yates(&mut items, &mut keys);
        return items;
    }
    let width = 1 << (len - 1).ilog2().div_ceil(2);
    let height = len.div_ceil(width);
    let keys: Vec<_> = (0..6).map(|_| (keys.next_u64(), keys.next_u64())).collect();
    let pass = |index: &u64| {
        let (mut row, mut column) = (index / width, index % width);
        for &(first, second) in &keys {
            row = (row + (((stir(column, first) >> 32) * height) >> 32)) % height;
            column = (column + (stir(row, second) >> 32)) % width;
        }
        Some(row * width + column)
    };
    let walk = |index| std::iter::successors(pass(&index), pass).find(|&value| value < len).unwrap();
    (0..len).map(|index| items[walk(index) as usize].clone()).collect()
}

/// The samples of one epoch, in the order of its positions.
pub fn epoch(scenario: &Scenario, name: &str, samples: &[Sample], epoch: usize) -> Vec<usize> {
    let keys = |purpose| keys(scenario.seed, name, epoch, purpose);
    let all: Vec<usize> = (0..samples.len()).collect();
    let groups: Vec<&[usize]> = match scenario.order {
        Order::Sequential => return all,
        Order::Global => return shuffled(&all, keys(0)),
        Order::Partitioned => {
            let shards: Vec<_> = all.chunk_by(|&a, &b| samples[a].shard == samples[b].shard).collect();
            if scenario.shuffle_shards { shuffled(&shards, keys(1)) } else { shards }
        }
        _ => shuffled(&all.chunks(scenario.block_size).collect::<Vec<_>>(), keys(2)),
    };
    let list: Vec<(usize, usize)> = groups
        .iter()
        .enumerate()
        .flat_map(|(rank, group)| group.iter().map(move |&sample| (rank, sample)))
        .collect();

    let positions = epoch * all.len()..(epoch + 1) * all.len();
    let partition = |position: usize| position / scenario.run_length % scenario.partitions;
    let (mut partitions, mut index) = (Vec::new(), 0);
    for number in 0..scenario.partitions {
        let own =
            &list[index..][..positions.clone().filter(|&position| partition(position) == number).count()];
        let window_of = |entry: &(usize, usize)| (entry.0 - own[0].0) / scenario.window_blocks;
        let mut read = Vec::new();
        for window in own.chunk_by(|a, b| window_of(a) == window_of(b)) {
            let is_mixed = scenario.order == Order::Block;
            read.extend(if is_mixed {
                shuffled(window, keys((1 << 63) + index as u64))
            } else {
                window.to_vec()
            });
            index += window.len();
        }
        partitions.push(read.into_iter());
    }
    positions.map(|position| partitions[partition(position)].next().unwrap().1).collect()
}

/// Plays the mixture one position after another.
#[derive(Clone)]
pub enum Mixer {
    Source(usize),
    Split { share: u128, key: u64, seen: u128, turns: u64, sides: Box<[Mixer; 2]> },
}

impl Mixer {
    /// `weights` are in order of name.
    pub fn new(seed: u64, start: usize, weights: &[u64], purpose: u64) -> Self {
        let mut keys = keys(seed, "", start, purpose);
        let positive = weights.iter().enumerate().filter(|(_, weight)| **weight > 0);
        let mut trees: Vec<_> =
            positive.map(|(source, &weight)| (u128::from(weight), Self::Source(source))).collect();
        while trees.len() > 1 {
            trees.sort_by_key(|tree| tree.0);
            let (light, heavy) = (trees.remove(0), trees.remove(0));
            let (total, sides) = (light.0 + heavy.0, Box::new([light.1, heavy.1]));
            trees.push((
                total,
                Self::Split {
                    share: (light.0 << 64).div_ceil(total),
                    key: keys.next_u64(),
                    seen: 0,
                    turns: 0,
                    sides,
                },
            ));
        }
        trees.remove(0).1
    }

    pub fn next(&mut self) -> usize {
        match self {
            Self::Source(source) => *source,
            Self::Split { share, key, seen, turns, sides } => {
                *seen += 1;
                let next_turn = (u128::from(*turns) << 64) + u128::from(stir(*turns, *key).max(1 << 48));
                let is_due = next_turn < *seen * *share;
                *turns += u64::from(is_due);
                sides[usize::from(!is_due)].next()
            }
        }
    }
}
