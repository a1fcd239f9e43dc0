//! The shuffle under statistical tests, which a Fisher-Yates shuffle has to pass beside it.
//!
//! Every seed is fixed, and every bound is five standard deviations.

use std::collections::HashMap;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use tokenfeed::pool::Shuffle;

/// The order of `len` items under a seed, in an epoch.
type Shuffler = fn(u64, u64, u64) -> Vec<u64>;

const BOTH: [Shuffler; 2] = [
    |len, seed, epoch| {
        let mut shuffle = Shuffle::new(len, seed).unwrap();
        (epoch * len..(epoch + 1) * len).map(|position| shuffle.at(position)).collect()
    },
    |len, seed, epoch| {
        let mut items: Vec<_> = (0..len).collect();
        crate::model::order::fisher_yates(&mut items, &mut ChaCha8Rng::seed_from_u64(seed << 8 | epoch));
        items
    },
];

/// Whether chi-squared finds `values` spread evenly over `cells` cells.
fn is_even(values: impl Iterator<Item = u64>, cells: u64) -> bool {
    let mut counts = vec![0.0; cells as usize];
    values.for_each(|value| counts[value as usize] += 1.0);
    let (expected, freedom) = (counts.iter().sum::<f64>() / cells as f64, cells as f64 - 1.0);
    let chi_squared: f64 = counts.iter().map(|count| (count - expected).powi(2) / expected).sum();
    (chi_squared - freedom).abs() < 5.0 * (2.0 * freedom).sqrt()
}

#[test]
fn the_test_of_evenness_can_fail() {
    assert!(!is_even((0..100_000).map(|i| i % 1000), 1024));
    assert!(!is_even((0..102_400).map(|i| i % 1024), 1024));
}

#[test]
fn it_is_the_loaders_global_order() {
    let config = crate::support::small().path((0..1001u16).collect::<Vec<_>>()).seq_len(1).seed(5).build();
    let ids = crate::support::first_ids(&mut tokenfeed::Loader::open(&config).unwrap(), 1000);
    assert!(ids.iter().map(|&id| id as u64).eq([BOTH[0](1000, 5, 0), BOTH[0](1000, 5, 1)].concat()));
}

#[test]
fn all_permutations_of_2_to_6_samples_are_equally_likely_over_seeds() {
    for (shuffler, len) in BOTH.into_iter().flat_map(|shuffler| (2..=6).map(move |len| (shuffler, len))) {
        let permutations: u64 = (1..=len).product();
        let mut numbers = HashMap::new();
        let number = |seed| {
            let next = numbers.len() as u64;
            *numbers.entry(shuffler(len, seed, 0)).or_insert(next)
        };
        assert!(is_even((0..2000.max(20 * permutations)).map(number), permutations), "{len} samples");
        assert_eq!(numbers.len() as u64, permutations);
    }
}

#[test]
fn half_the_permutations_of_1024_samples_are_odd_and_every_position_is_equally_likely() {
    for shuffler in BOTH {
        let orders: Vec<_> = (0..1000).map(|seed| shuffler(1024, seed, 0)).collect();
        let parity = |order: &Vec<u64>| {
            let (mut order, mut swaps) = (order.clone(), 0);
            for i in 0..order.len() {
                while order[i] != i as u64 {
                    let to = order[i] as usize;
                    order.swap(i, to);
                    swaps += 1;
                }
            }
            swaps % 2
        };
        assert!(orders.iter().map(parity).sum::<u64>().abs_diff(500) < 80);
        assert!(is_even(
            orders.iter().flat_map(|order| (0..16).map(|i| 64 * i + order[i as usize] / 16)),
            1024
        ));
        // A weak network leaves a trace between indexes in one row, or one column, of its grid.
        for gap in [1, 32] {
            let steps = orders.iter().flat_map(|order| {
                (gap..1024).step_by(3).map(move |i| (1023 + order[i] - order[i - gap]) % 1024)
            });
            assert!(is_even(steps, 1023), "gap {gap}");
        }
    }
}

#[test]
fn at_a_million_samples_neighbours_epochs_and_seeds_are_unrelated() {
    const LEN: u64 = 1_000_000;
    for shuffler in BOTH {
        let (order, next_epoch, next_seed) = (shuffler(LEN, 0, 0), shuffler(LEN, 0, 1), shuffler(LEN, 1, 0));
        let in_file_order: Vec<_> = (0..LEN).collect();
        let pairs = [
            (&order, &order[1..]),
            (&order, &order[1024..]),
            (&order, &in_file_order),
            (&order, &next_epoch),
            (&order, &next_seed),
            (&next_epoch, &next_seed),
        ];
        for (i, (a, b)) in pairs.into_iter().enumerate() {
            let cells = |digit: fn(u64) -> u64| a.iter().zip(b).map(move |(&a, &b)| 64 * digit(a) + digit(b));
            assert!(is_even(cells(|sample| sample * 64 / LEN), 4096), "high digits of pair {i}");
            assert!(is_even(cells(|sample| sample % 64), 4096), "low digits of pair {i}");
        }
    }
}
