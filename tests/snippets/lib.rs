//! Pastes the manual's Rust examples into tests, straight from the Markdown files.
//!
//! A doctest would need its setup on the page, as `# ` lines that a Markdown viewer shows. With this macro the
//! page holds only the example, and the test holds the model, the data and the assertions.

use std::path::Path;

use proc_macro::TokenStream;

/// `snippet!("docs/burn.md", 2 of 3);` expands to the statements of that page's second `rust` code block.
///
/// The block sees the variables that are in scope, and the code after it sees the block's variables. It does
/// not compile unless the page has exactly three such blocks, so that a new example is not left untested.
#[proc_macro]
pub fn snippet(input: TokenStream) -> TokenStream {
    let code = expand(input).unwrap_or_else(|problem| format!("compile_error!({problem:?});"));
    code.parse().expect("the example has balanced brackets and quotes")
}

fn expand(input: TokenStream) -> Result<String, String> {
    const USAGE: &str = r#"write it as snippet!("docs/page.md", 1 of 2)"#;
    let words: Vec<String> = input.into_iter().map(|token| token.to_string()).collect();
    let [page, _comma, number, _of, count] = &words[..] else { return Err(USAGE.into()) };
    let (Ok(number @ 1..), Ok(count)) = (number.parse::<usize>(), count.parse::<usize>()) else {
        return Err(USAGE.into());
    };

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page.trim_matches('"'));
    let text = std::fs::read_to_string(&path).map_err(|cause| format!("cannot read {page}: {cause}"))?;
    let blocks: Vec<&str> =
        text.split("\n```rust\n").skip(1).filter_map(|rest| Some(rest.split_once("\n```")?.0)).collect();
    if blocks.len() != count {
        return Err(format!("{page} has {} Rust examples, and its tests expect {count}", blocks.len()));
    }
    let block = blocks.get(number - 1).ok_or(USAGE)?;
    // `include_str!` makes cargo compile the test again whenever the page changes.
    Ok(format!("const _: &str = include_str!({path:?});\n{block}\n"))
}
