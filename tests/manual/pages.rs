//! Checks on the text of every Markdown file.

use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> Vec<PathBuf> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = [".", "docs", "fuzz", "tests/fixtures"].map(|folder| repository.join(folder));
    let paths =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// A page's text outside its fenced code blocks, and each block with its language on the first line.
fn prose_and_blocks(page: &Path) -> (String, Vec<String>) {
    let text = fs::read_to_string(page).unwrap();
    let pieces = || text.split("\n```");
    (pieces().step_by(2).collect(), pieces().skip(1).step_by(2).map(String::from).collect())
}

/// The anchors that GitHub gives a page's headings: `## Steps, ranks and the end` is `steps-ranks-and-the-end`.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    prose_and_blocks(page).0.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_heading_that_exist() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        let (prose, _) = prose_and_blocks(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').map_or((link, None), |(file, rest)| (file, Some(rest)));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || anchor.is_some_and(|anchor| !anchors(&target).contains(&anchor.into())) {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 0 && broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn every_toml_block_is_a_valid_config() {
    let (folder, mut checked) = (tempfile::tempdir().unwrap(), 0);
    let path = folder.path().join("example.toml");
    for page in pages() {
        for config in prose_and_blocks(&page).1.iter().filter_map(|block| block.strip_prefix("toml\n")) {
            fs::write(&path, config).unwrap();
            tokenfeed::Config::load(&path).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            checked += 1;
        }
    }
    assert!(checked > 0);
}

/// The text of every Rust file in and below `folder`, up to its unit tests.
fn sources(folder: &Path) -> Vec<String> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        None if path.is_dir() => sources(&path),
        Some(extension) if extension == "rs" => {
            vec![fs::read_to_string(path).unwrap().split("mod tests {").next().unwrap().to_owned()]
        }
        _ => Vec::new(),
    };
    paths.flat_map(read).collect()
}

#[test]
fn every_kind_of_warning_is_listed() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let page = fs::read_to_string(repository.join("docs/warnings.md")).unwrap();
    let code = sources(&repository.join("crates")).concat();
    let calls =
        ["warnings.add(", ".warn(", ".give_once("].into_iter().flat_map(|call| code.split(call).skip(1));
    let kinds = calls.filter_map(|rest| Some(rest.trim_start().strip_prefix('"')?.split_once('"')?.0));
    let (listed, missing): (Vec<_>, Vec<_>) = kinds.partition(|kind| page.contains(&format!("`{kind}`")));
    assert!(!listed.is_empty() && missing.is_empty(), "not in docs/warnings.md: {missing:?}");
}
