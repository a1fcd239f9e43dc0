//! Text and JSON Lines, as people really save them.

use crate::support::{Random, Site, ends, gzip, mask};

/// The same text as editors and tools store it.
fn savings(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let mut all = vec![
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
        gzip(marked.as_bytes()),
    ];
    all.extend(
        [
            text,
            text.trim_end(),
            &text.replace('\n', "\r"),
            &text.replace('\n', "\n\n \t\n"),
            &marked,
            &text.replace('\n', "\n\u{feff}"),
        ]
        .map(Vec::from),
    );
    #[cfg(feature = "zstd")]
    all.push(zstd::encode_all(text.as_bytes(), 1).unwrap());
    all
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    for bytes in savings("1, 22\t333\n-100,007 70000\n") {
        let site = Site::new();
        site.write("a.txt", bytes);
        assert_eq!(site.tokens(), [1, 22, 333, -100, 7, 70_000]);
    }
}

#[test]
fn json_lines_read_the_same_however_they_were_saved() {
    let text = "{\"text\": \"\\\"input_ids\\\": [9] NaN 🙂\", \"score\": NaN, \"input_ids\": [1, 2], \"labels\": [-100, 2]}\n\
                {\"labels\": [], \"input_ids\": []}\n{\"meta\": {\"input_ids\": [9]}, \"input_ids\": [70000], \"labels\": [70000]}\n";
    for (bytes, name) in savings(text).into_iter().zip(["a.jsonl", "a.json", "a.txt"].into_iter().cycle()) {
        let site = Site::new();
        site.write(name, bytes);
        assert_eq!((site.tokens(), ends(&site.open())), (vec![1, 2, 70_000], Some(vec![2, 2, 3])));
        assert_eq!(mask(&site.open()).unwrap(), [0, 1, 1]);
    }
}

#[test]
#[cfg(feature = "zstd")]
fn zstandard_with_a_long_window_is_read() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(28).unwrap();
    std::io::Write::write_all(&mut encoder, b"{\"input_ids\": [1, 2, 3]}\n").unwrap();
    let site = Site::new();
    site.write("a.jsonl.zst", encoder.finish().unwrap());
    assert_eq!(site.tokens(), [1, 2, 3]);
}

#[test]
fn numbers_of_every_length_survive_chunk_edges_and_widening() {
    let mut random = Random(10);
    let digits = |at: usize| [4, 9, 18][at / 40_000];
    let tokens: Vec<i64> = (0..120_000)
        .map(|at| {
            (random.below(10usize.pow(digits(at))) / 10usize.pow(random.below(digits(at) as usize) as u32))
                as i64
        })
        .collect();
    let site = Site::new();
    site.write(
        "a.txt",
        tokens
            .iter()
            .map(|token| format!("{token}{}", [" ", ", ", "\r\n"][random.below(3)]))
            .collect::<String>(),
    );
    assert!(site.tokens() == tokens);
}

#[test]
fn a_word_in_text_is_refused_with_its_line() {
    let site = Site::new();
    for word in ["the", "1.5", "12a", "-", "1-2", "1;2", "9999999999999999999", &"7".repeat(300_000)] {
        site.write("a.txt", format!("{}3 {word} 4\n", "1 2\r\n".repeat(60_000)));
        site.refuses(&["a.txt", "line 60001", &format!("\"{word:.40}\"")]);
    }
    assert!(site.cached().is_empty());
}

#[test]
fn labels_that_are_bad_on_the_first_line_are_refused_rather_than_ignored() {
    let mut site = Site::new();
    for labels in ["[NaN]", "[null]", "[1.0]", "[\"n/a\"]", "null"] {
        site.write(
            "a.jsonl",
            format!(
                "{{\"input_ids\": [1], \"labels\": {labels}}}\n{{\"input_ids\": [2], \"labels\": [-100]}}"
            ),
        );
        site.options.mask.clear();
        site.refuses(&["a.jsonl", "\"labels\"", "mask = \"none\""]);
        site.options.mask.push("none".into());
        assert_eq!(site.tokens(), [1, 2]);
    }
}

#[test]
fn a_bad_json_line_is_refused_with_its_number() {
    let site = Site::new();
    let lines = [
        ("{\"input_ids\": [1, 2", "EOF"),
        ("{\"input_ids\": [1.5]}", "1.5"),
        ("{\"input_ids\": null}", "null"),
        ("{\"ids\": [1]}", "has no \"input_ids\""),
        ("[1, 2]", "an object"),
        ("{\"input_ids\": [1]} {\"input_ids\": [2]}", "trailing"),
        ("{\"input_ids\": [1], \"labels\": [1]}", "earlier lines do not"),
    ];
    for (line, cause) in lines {
        site.write("a.jsonl", format!("{{\"input_ids\": [1]}}\r\n\r\n{line}\r\n"));
        site.refuses(&["a.jsonl", "line 3", cause]);
    }
    site.write("a.jsonl", "{\"text\": \"words\"}");
    site.refuses(&["a.jsonl", "\"text\"", "tokenfeed build"]);
}
