//! Finds the files that are missing from a numbered series, such as `shard_00002.bin` between its neighbours.

use std::collections::{BTreeMap, BTreeSet};

use super::extension_of;

/// No more missing files than this are named for one series.
const MAX_NAMED: usize = 1000;

/// A file that a series should have.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    /// The name that it would probably have.
    pub name: String,
    /// Whether every file that the series does have is among those being read.
    pub is_series_read_whole: bool,
}

/// One number in a name, with the text around it.
#[derive(Clone, Copy)]
struct Numbered<'a> {
    prefix: &'a str,
    digits: &'a str,
    number: u64,
    rest: &'a str,
}

/// Each number in `name` that ends a word. The digits in a hash such as `3fa9` do not.
fn numbers_in(name: &str) -> impl Iterator<Item = Numbered<'_>> {
    let is_digit = |at: usize| name.as_bytes()[at].is_ascii_digit();
    (0..name.len()).filter(move |&at| is_digit(at) && (at == 0 || !is_digit(at - 1))).filter_map(|at| {
        let (prefix, tail) = name.split_at(at);
        let (digits, rest) = tail.split_at(tail.bytes().take_while(u8::is_ascii_digit).count());
        let number = digits.parse::<u32>().ok().filter(|_| !rest.starts_with(char::is_alphabetic))?;
        Some(Numbered { prefix, digits, number: number.into(), rest })
    })
}

/// The gaps in every series that has a file among `read`. `all` has every name in their folder.
pub(crate) fn find_gaps<'a>(
    read: impl Iterator<Item = &'a str>,
    all: impl Iterator<Item = &'a str>,
) -> Vec<Gap> {
    // A series is known by the text before its number, and by the extension.
    let mut series: BTreeMap<(&str, String), (Numbered<'_>, BTreeSet<u64>)> = BTreeMap::new();
    for name in read {
        for found in numbers_in(name)
            .filter(|found| !found.prefix.ends_with("-of-") && !found.prefix.ends_with("_of_"))
        {
            series
                .entry((found.prefix, extension_of(name)))
                .or_insert((found, BTreeSet::new()))
                .1
                .insert(found.number);
        }
    }
    // Any file with the right number fills its place, since it is then left out for some other reason.
    let mut present: BTreeMap<&str, BTreeSet<u64>> =
        series.keys().map(|(prefix, _)| (*prefix, BTreeSet::new())).collect();
    for found in all.flat_map(numbers_in) {
        present.get_mut(found.prefix).map(|numbers| numbers.insert(found.number));
    }

    let mut gaps = BTreeMap::new();
    for (example, read) in series.into_values() {
        let present: BTreeSet<u64> = present[example.prefix].union(&read).copied().collect();
        let Numbered { prefix, digits, rest, .. } = example;
        let width = if digits.starts_with('0') { digits.len() } else { 1 };
        let missing = expected(example, &present).filter(|number| !present.contains(number));
        for number in missing.take(MAX_NAMED) {
            let name = format!("{prefix}{number:0width$}{rest}");
            gaps.entry((prefix, number))
                .or_insert(Gap { name, is_series_read_whole: read.len() > 1 && read == present });
        }
    }
    gaps.into_values().collect()
}

/// The numbers that a series should have. Empty if those `present` do not look like a series.
fn expected(example: Numbered<'_>, present: &BTreeSet<u64>) -> std::ops::Range<u64> {
    let (Some(&first), Some(&last)) = (present.first(), present.last()) else { return 0..0 };
    let total = ["-of-", "_of_"].iter().find_map(|of| numbers_in(example.rest.strip_prefix(of)?).next());
    if let Some(total) = total.filter(|total| total.prefix.is_empty()).map(|total| total.number) {
        // Such a set counts from 0 or from 1. Pythia's counts from 0 and includes its total.
        return if first > 0 && last >= total { 1..total + 1 } else { 0..total.max(last) };
    }
    let count = present.len() as u64;
    let is_padded = example.digits.len() > 2 && example.digits.starts_with('0');
    // Numbers such as 000, 100 and 200 are offsets.
    let has_even_steps = count > 2
        && (0..).zip(present).all(|(at, &number)| (number - first) * (count - 1) == at * (last - first));
    let most_missing = if is_padded && !has_even_steps { 4 * count } else { count / 2 };
    // Only a padded series may start far from 1. Years are not padded, and days and months have two digits.
    let starts = [first.min(1)].into_iter().chain(is_padded.then_some(first));
    starts
        .map(|start| start..last)
        .find(|numbers| count > 1 && last + 1 - numbers.start - count <= most_missing)
        .unwrap_or(0..0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_found_in_a_series_and_in_nothing_else() {
        for (names, missing) in [
            ("s0.npy s1.npy s3.npy", "s2.npy"),
            ("s1.npy s2.npy s3.npy", ""),
            ("s2.npy s3.npy s4.npy", "s1.npy"),
            ("shard_00000.bin shard_00003.bin", "shard_00001.bin shard_00002.bin"),
            ("shard_0100.bin shard_0101.bin shard_0103.bin", "shard_0102.bin"),
            ("a-00000-of-00003.jsonl a-00002-of-00003.jsonl", "a-00001-of-00003.jsonl"),
            ("a-00000-of-00002.jsonl", "a-00001-of-00002.jsonl"),
            ("a-00001-of-00002.jsonl a-00002-of-00002.jsonl", ""),
            ("a-00000-of-00001.bin a-00001-of-00001.bin", ""),
            ("a-00000-of-00002-9f3b.parquet a-00001-of-00002-07c1.parquet", ""),
            ("part-0-00000.npy part-0-00001.npy part-1-00000.npy part-2-00000.npy part-2-00001.npy", ""),
            ("chunk-0-0.bin chunk-1-0.bin chunk-3-0.bin", "chunk-2-0.bin"),
            ("val_000000.bin train_000001.bin train_000002.bin", ""),
            ("2019.txt 2020.txt 2022.txt", ""),
            ("CC-2023-06.txt CC-2023-14.txt CC-2023-23.txt", ""),
            ("2024-01-05.txt 2024-01-07.txt", ""),
            ("part-00.txt part-01.txt part-03.txt", "part-02.txt"),
            ("at_000.bin at_004.bin at_008.bin", ""),
            ("s1.bin s2.bin s4.bin s8.bin", ""),
            ("0a.bin 1b.bin 3c.bin", ""),
            ("s7.bin", ""),
        ] {
            let gaps = find_gaps(names.split(' '), names.split(' '));
            assert_eq!(gaps.iter().map(|gap| &*gap.name).collect::<Vec<_>>().join(" "), missing, "{names}");
        }
    }
}
