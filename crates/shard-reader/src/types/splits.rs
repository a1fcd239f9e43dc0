//! Notices training and evaluation data side by side, by the words in their names.

/// A glob for each split, if `names` hold `train` beside `val`, `valid`, `validation` or `test`.
///
/// For `train_0.bin`, `train_1.bin` and `val.bin` it gives `train*.bin` and `val*.bin`.
pub fn mixed_splits(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Vec<String>> {
    const SPLITS: [&str; 5] = ["train", "val", "valid", "validation", "test"];
    // For each split, its word as it is spelt and the first name that has it.
    let mut found: [Option<(String, String)>; 5] = Default::default();
    let mut in_every_name = [true; 5];
    for name in names {
        let name = name.as_ref();
        for (split, known) in SPLITS.iter().enumerate() {
            match name.split(|c: char| !c.is_alphabetic()).find(|word| word.eq_ignore_ascii_case(known)) {
                Some(word) => _ = found[split].get_or_insert_with(|| (word.into(), name.to_string())),
                None => in_every_name[split] = false,
            }
        }
    }
    // A word in every name, as in `test_corpus_train_0.bin`, tells no file from another.
    for (split, _) in found.iter_mut().zip(in_every_name).filter(|(_, everywhere)| *everywhere) {
        *split = None;
    }
    let glob = |(word, name): &(String, String)| {
        let (before, after) = name.split_once(word.as_str()).unwrap_or_default();
        let extension = after.rfind('.').map_or("", |dot| &after[dot..]);
        let before = if before.is_empty() { "" } else { "*" };
        // `val*` would also match `validation`.
        match after
            .chars()
            .next()
            .filter(|_| found.iter().flatten().any(|(other, _)| other != word && other.starts_with(word)))
        {
            Some(_) if after == extension => format!("{before}{word}{extension}"),
            Some(next) => format!("{before}{word}{next}*{extension}"),
            None => format!("{before}{word}*{extension}"),
        }
    };
    (found[0].is_some() && found[1..].iter().any(Option::is_some))
        .then(|| found.iter().flatten().map(glob).collect())
}

/// A name that looks like evaluation data, if others look like training data.
///
/// This knows more words than [`mixed_splits`]. They are less certain, so they are worth only a warning.
pub fn doubtful_split<N: AsRef<str>>(names: &[N]) -> Option<&str> {
    let has = |name: &str, words: &str| {
        name.split(|c: char| !c.is_alphabetic())
            .any(|word| words.split(' ').any(|known| word.eq_ignore_ascii_case(known)))
    };
    let is_evaluation = |name: &&str| {
        has(name, "val valid validation test dev devel eval evaluation testing heldout holdout")
    };
    let mut names = names.iter().map(AsRef::as_ref);
    let has_training = names.clone().any(|name| has(name, "train training") && !is_evaluation(&name));
    names.find(is_evaluation).filter(|_| has_training)
}
